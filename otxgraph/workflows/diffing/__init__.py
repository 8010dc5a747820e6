"""The parts of ``diff``."""
