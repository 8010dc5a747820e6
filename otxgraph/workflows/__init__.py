"""Whole jobs. The only code that joins runtime and analysis."""
