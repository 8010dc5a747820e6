"""The parts of ``check``."""
