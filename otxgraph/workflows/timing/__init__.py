"""Timing and profiling sessions, for any job that measures."""
