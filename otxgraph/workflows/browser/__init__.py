"""The parts of ``web``."""
