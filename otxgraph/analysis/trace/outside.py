"""The part of a profile's inferences that no node accounts for."""

import numpy as np

from otxgraph.analysis.trace.rows import OutsideCause, OutsideNodes
from otxgraph.profiles.events import Recording

_PROFILER_US = 15  # The most that writing one node's event was seen to take, with ORT 1.32.


def outside_nodes(recording: Recording) -> OutsideNodes | None:
    """Nodes may run side by side, so this is not the inferences' time less the nodes' sum."""
    nodes = [node for node in recording.nodes if node.run is not None and node.calls]
    running_us = _covered_us(recording.runs) if nodes else 0
    if not running_us:
        return None
    spans = [(node.start_us, node.start_us + node.duration_us) for node in nodes]
    outside_us = max(running_us - _covered_us(spans), 0.0)
    cause: OutsideCause = "unknown"
    if recording.is_asynchronous:
        cause = "device"
    elif outside_us <= _PROFILER_US * len(nodes):
        cause = "profiler"
    elif len({(node.run, node.thread) for node in nodes}) > len({node.run for node in nodes}):
        cause = "threads"
    return OutsideNodes(round(outside_us, 3), outside_us / running_us, cause)


def _covered_us(spans: list[tuple[float, float]]) -> float:
    """The length of the union of some spans."""
    starts, ends = np.array(sorted(spans), float).T
    reached = np.maximum.accumulate(ends)
    return float(reached[-1] - starts[0] - np.maximum(starts[1:] - reached[:-1], 0).sum())
