"""The algorithms of ``check``. They run nothing themselves: a :class:`PartRunner` does."""
