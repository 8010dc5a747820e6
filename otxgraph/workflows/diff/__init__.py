"""The steps of ``diff``, which ``run`` puts in order."""
