"""The steps of ``explain``, which ``run`` puts in order."""
