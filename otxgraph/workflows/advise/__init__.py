"""The steps of ``advise``, which ``run`` puts in order."""
