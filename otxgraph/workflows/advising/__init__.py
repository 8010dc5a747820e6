"""The parts of ``advise``."""
