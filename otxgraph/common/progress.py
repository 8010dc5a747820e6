"""Reporting how far a job has come."""

from collections.abc import Callable

# Called with the current stage and the fraction done.
Progress = Callable[[str, float], None]


def silent(stage: str, done: float) -> None:
    """The default progress callback."""


def within(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a part of a job."""
    return lambda stage, done: progress(stage, start + (end - start) * done)
