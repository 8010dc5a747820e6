"""The missed fusions in a capture of ``explain`` or ``compare``."""

import numpy as np

from otxgraph.capture.records import Capture, distinct
from otxgraph.fusions import survey
from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.fusions.editor import Editor
from otxgraph.runtime.runner import ModelRunner

_QUICK_S = 6.0


def record_misses(runner: ModelRunner, capture: Capture) -> None:
    """Add the misses to a measured capture. Whatever goes wrong costs only a warning."""
    try:
        findings = Diagnosis(Editor(runner, capture.levels[-1].name)).run(_QUICK_S)
        level, graph = distinct(capture.levels)[-1]
        rows = [
            profile.device_us
            or np.subtract(profile.host_us, each.overhead_us * np.array(profile.calls))
            for each in capture.replicates
            if (profile := each.profiles.get(level.name))
        ]
        times = np.median(rows, axis=0).tolist() if rows else []
        survey.rank(findings, graph, dict(zip(graph.by_name, times, strict=False)))
    except Exception as error:  # A measurement of a minute is worth more than this part of it.
        runner.warnings.append(
            f"The search for missed fusions failed ({error!r}); `otxgraph advise` shows more."
        )
    else:
        capture.missed = [finding.miss for finding in findings]
