"""The steps of ``trace``, which ``run`` puts in order."""
