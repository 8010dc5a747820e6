"""Reducing a profiled session's events to what a capture keeps."""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np
from onnx import TensorProto

from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import CPU, Execution, Kernel, Profile
from otxgraph.model.convert import dtype_name
from otxgraph.model.graph import Graph
from otxgraph.profiles.events import Recording
from otxgraph.profiles.node_table import node_table

_FEWEST_PAUSES = 20


def summarize(
    recording: Recording,
    positions: Sequence[int | None],
    size: int,
    host_runs: Sequence[int],
    device_runs: Sequence[int],
) -> Profile:
    """Typical figures per node and inference.

    Args:
        positions: The graph position of each node event, or None.
        size: The number of nodes in the graph.
        host_runs: The runs to take host times from.
        device_runs: The runs to take device times from; none if there is no source of them.
    """
    on_host = node_table(recording, positions, host_runs, range(size))
    *host_us, unmapped_us = typical(on_host.host_us).round(3).tolist()
    profile = Profile(host_us, typical(on_host.calls).round(3)[:-1].tolist(), unmapped_us)
    if device_runs:
        on_device = node_table(recording, positions, device_runs, range(size))
        *profile.device_us, profile.unattributed_us = typical(on_device.device_us).round(3).tolist()
        profile.launches = typical(on_device.launches).round(3)[:-1].tolist()
        profile.dropped = recording.dropped + sum(e.duration_us is None for e in recording.device)
    return profile


def pause_us(recording: Recording, runs: Sequence[int]) -> float | None:
    """The typical pause between one node and the next. None if there are too few to tell."""
    pauses: dict[int | None, list[float]] = {run: [] for run in runs}
    for first, second in pairwise(recording.nodes):
        if first.run in pauses and (first.run, first.parent) == (second.run, second.parent):
            pauses[first.run].append(max(second.start_us - first.start_us - first.duration_us, 0))
    if min(map(len, pauses.values())) < _FEWEST_PAUSES:
        return None
    # Means, since each is a whole number of microseconds; without the interrupted ones.
    means = [np.mean(sorted(run)[: -len(run) // 10]) for run in pauses.values()]
    return round(float(typical(means)), 3) or None


def execution_of(
    recording: Recording, positions: Sequence[int | None], graph: Graph, run: int, provider: str
) -> Execution:
    """One run's order of nodes and kernels."""
    names = [None if position is None else graph.nodes[position].name for position in positions]
    ran = {n: e for n, e in zip(names, recording.nodes, strict=True) if n and e.run == run}
    kernels = [
        Kernel(e.name, e.kind, None if e.owner is None else names[e.owner], e.duration_us, e.bytes)
        for e in recording.device
        if e.run == run and e.duration_us is not None
    ]
    on_cpu = [name for name, event in ran.items() if event.provider == CPU != provider]
    return Execution(list(ran), on_cpu, kernels)


def add_shapes(graph: Graph, recording: Recording, positions: Sequence[int | None]) -> None:
    """Put the shapes that were really computed into the graph; inference misses most of them."""
    for index, shapes in recording.shapes.items():
        position = positions[index]
        outputs = [] if position is None else graph.nodes[position].writes
        if len(outputs) == len(shapes):
            for key, (kind, shape) in zip(outputs, shapes, strict=True):
                dtype = dtype_name(getattr(TensorProto, kind.upper(), TensorProto.UNDEFINED))
                graph.tensors[key] = msgspec.structs.replace(
                    graph.tensors[key], dtype=dtype, shape=shape
                )
