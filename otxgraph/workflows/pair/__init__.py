"""Two configurations against each other, for ``explain``, ``compare`` and ``diff``."""
