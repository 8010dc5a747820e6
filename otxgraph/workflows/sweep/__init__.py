"""The steps of ``sweep``, which ``run`` puts in order."""
