"""The steps of ``check``, which ``run`` puts in order."""
