"""Pages. ``html`` is the report of ``explain``, and most of the others are its parts."""
