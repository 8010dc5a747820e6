"""Reducing a profiled session's events to what a capture keeps."""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np
from onnx import TensorProto

from otxgraph.analysis.statistics import Floats, typical
from otxgraph.capture.records import CPU, Execution, Kernel, Profile
from otxgraph.model.convert import dtype_name
from otxgraph.model.graph import Graph
from otxgraph.profiles.events import Recording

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
    columns = [size if position is None else position for position in positions]

    def per_run(runs: Sequence[int], values: list[tuple[int | None, int, float]]) -> Floats:
        rows = {run: row for row, run in enumerate(runs)}
        table = np.zeros((len(runs), size + 1))
        for run, column, value in values:
            if run in rows:
                table[rows[run], column] += value
        return typical(table).round(3)

    events = list(zip(recording.nodes, columns, strict=True))
    host = per_run(host_runs, [(event.run, column, event.self_us) for event, column in events])
    calls = per_run(host_runs, [(event.run, column, 1) for event, column in events])
    profile = Profile(host[:size].tolist(), calls[:size].tolist(), float(host[size]))
    if device_runs:
        work = [(e, size if e.owner is None else columns[e.owner]) for e in recording.device]
        device = per_run(device_runs, [(e.run, column, e.duration_us or 0) for e, column in work])
        launches = per_run(device_runs, [(e.run, column, 1) for e, column in work])
        profile.device_us, profile.launches = device[:size].tolist(), launches[:size].tolist()
        profile.unattributed_us = float(device[size])
        profile.dropped = recording.dropped + sum(e.duration_us is None for e, _ in work)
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
