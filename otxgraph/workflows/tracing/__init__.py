"""The parts of ``trace``."""
