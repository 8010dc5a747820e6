"""The steps of ``compare``, which ``run`` puts in order."""
