"""Finding the graph that each profile ran, and comparing two profiles through their graphs."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np

from otxgraph.analysis.attribution.offline import MIN_RUNS, UNCALIBRATED, Side, attribute_offline
from otxgraph.analysis.diff.lineage import Lineage
from otxgraph.analysis.diff.rewrites import find_steps
from otxgraph.analysis.diff.spans import Span, find_span
from otxgraph.analysis.results.records import Record
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.records import CPU, Level
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.model.graph import Graph, Node
from otxgraph.model.saved import load_as_run
from otxgraph.profiles.events import NodeEvent, Recording
from otxgraph.profiles.placement import COPIES, place_events
from otxgraph.runtime.runner import Progress, open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.trace.files import Source
from otxgraph.workflows.trace.totals import only_launches

_NOT_COMPARED = frozenset(["Constant", *COPIES])
_NOTABLE_DRIFT, _NOTABLE_SPREAD = 0.1, 1.25


@dataclass(frozen=True)
class Placed:
    """A recording on the graph that it ran.

    Attributes:
        nodes: The node of each event.
        levels: From the model as loaded up to that graph, which is the last one's.
    """

    source: Source
    model: str
    graph: Graph
    nodes: list[Node | None]
    levels: list[Level]

    def origins(self) -> list[list[str] | None]:
        """The model's nodes behind each event."""
        first = self.levels[0]
        found = Lineage(
            first.name, first.graph or self.graph, None, find_steps(self.levels)
        ).executed
        return [found[node.name]["origins"] if node else None for node in self.nodes]


def place_profiles(
    sources: Sequence[Source], models: Sequence[StrPath], python: str | None, progress: Progress
) -> list[Placed]:
    """Use each model as it is if that is what ran, and otherwise ORT's graph of it that did."""
    if len(models) not in (1, len(sources)):
        raise OtxgraphError(
            f"--model: {len(models)} were given for {len(sources)} profiles. Give one for all, or "
            "one for each in the same order."
        )
    labels = [os.fspath(model) for model in models] * (len(sources) // len(models))
    files = {label: load_as_run(label) for label in dict.fromkeys(labels)}
    found = [
        _place(source, label, [Level("file", files[label])], files[label])
        for source, label in zip(sources, labels, strict=True)
    ]
    # Profiles of one model are compared on graphs of one origin.
    optimize = {label for label, placed in zip(labels, found, strict=True) if placed is None}
    ladders: dict[tuple[str, str], list[Level]] = {}
    placements = []
    for source, label, placed in zip(sources, labels, found, strict=True):
        if label in optimize:
            key = label, _provider(source.recording)
            if key not in ladders:
                ladders[key] = _levels(source, *key, python, progress)
            placed = _place(source, label, ladders[key], files[label]) or placed
        if placed is None:
            raise _not_its_graph(source, label, "as it is or at any level of this ONNX Runtime")
        placements.append(placed)
    return placements


def _not_its_graph(source: Source, model: str, tried: str) -> OtxgraphError:
    return OtxgraphError(
        f"{source.files[0]}: is not a profile of {model} {tried}. Give as --model the graph that "
        "the profiled session saved (SessionOptions.optimized_model_filepath), or its ORT as "
        "--python."
    )


def _provider(recording: Recording) -> str:
    return mode([n.provider for n in recording.nodes if n.provider not in ("", CPU)] or [CPU])


def _levels(
    source: Source, model: str, provider: str, python: str | None, progress: Progress
) -> list[Level]:
    """Where the profile's provider is missing, the CPU's graphs may still be the same."""
    try:
        with open_runner(model, RunOptions(provider, python=python)) as runner:
            return record_levels(runner, progress)[0]
    except OtxgraphError as error:
        if provider != CPU:
            return _levels(source, model, CPU, python, progress)
        tried = f"as it is, and it cannot be optimized here ({str(error).rstrip('.')})"
        raise _not_its_graph(source, model, tried) from error


def _place(source: Source, model: str, levels: list[Level], file: Graph) -> Placed | None:
    """The level whose graph ran. Of levels with the same ops, the one with most of the names."""
    events = source.recording.nodes
    ran = {(e.name, e.op, e.slot) for e in events if e.parent is None and e.run is not None}
    ran = ran or {(e.name, e.op, e.slot) for e in events if e.parent is None}
    ops = Counter(op for _, op, _ in ran if op not in COPIES)
    names = {name for name, op, slot in ran if name != f"{op}_{slot}" and slot is not None}
    is_named = all(node.original_name is None for node in file.nodes)
    fits = []
    for index, level in enumerate(levels):
        if (graph := level.graph) is None:
            continue
        outer = [n for n in graph.nodes if not n.parent and n.op not in _NOT_COMPARED]
        shared = len(names.intersection(node.name for node in outer))
        if ops != Counter(node.op for node in outer) or (is_named and names and not shared):
            continue
        nodes = place_events(events, graph)
        if _could_run(graph, nodes) and _bodies_fit(graph, events, nodes):
            fits.append((shared, Placed(source, model, graph, nodes, levels[: index + 1])))
    return max(fits, key=lambda fit: fit[0])[1] if fits else None


def _could_run(graph: Graph, nodes: list[Node | None]) -> bool:
    order = dict.fromkeys(node.name for node in nodes if node and not node.parent)
    turn = {name: index for index, name in enumerate(order)}
    return all(
        turn.get(source.name, -1) < turn[name]
        for name in order
        for source in graph.predecessors(graph.by_name[name])
    )


def _bodies_fit(graph: Graph, events: list[NodeEvent], nodes: list[Node | None]) -> bool:
    """Whether each subgraph that ran has the ops of one of its parent's branches."""
    bodies: dict[str, dict[str | None, Counter[str]]] = {}
    for node in graph.nodes:
        if node.parent and node.op not in _NOT_COMPARED:
            bodies.setdefault(node.parent, {}).setdefault(node.branch, Counter())[node.op] += 1
    ran: dict[int, set[tuple[str, str, int | None]]] = {}
    for event in events:
        if event.parent is not None and event.slot is not None and event.op not in _NOT_COMPARED:
            ran.setdefault(event.parent, set()).add((event.name, event.op, event.slot))
    return all(
        Counter(op for _, op, _ in inner) in bodies.get(parent.name, {}).values()
        for index, inner in ran.items()
        if (parent := nodes[index])
    )


def compare_profiles(before: Placed, after: Placed, warnings: list[str]) -> Record:
    """Attribute the difference between two profiles to the rewrites between their graphs."""
    one_ladder = before.levels[0] is after.levels[0]
    if one_ladder and len(before.levels) > len(after.levels):
        before, after = after, before
    recordings = before.source.recording, after.source.recording
    files = f"{before.source.files[0]} and {after.source.files[0]}"
    on_cpu = not only_launches(recordings[0])
    if len({(bool(each.device), only_launches(each)) for each in recordings}) > 1:
        raise OtxgraphError(
            f"{files}: only one ran on a device or has its times, so their nodes cannot be "
            "compared. Profile both alike, or leave out --model."
        )
    ends = [Level("before", before.graph), Level("after", after.graph)]
    span = find_span(after.levels[len(before.levels) - 1 :] if one_ladder else ends)
    sides = _side(before), _side(after)
    result = attribute_offline(*sides, span, on_cpu)
    for name, placed in (("before", before), ("after", after)):
        level = placed.levels[-1].name
        result[name] |= {"model": placed.model, "level": None if level == "file" else level}

    warnings.append(UNCALIBRATED)
    if result["basis"] == "launch":
        warnings.append(f"{files} have no device times, so these are gains in launch time only.")
    if result["total"]["verdict"] is None:
        warnings.append(f"Ranges and verdicts need {MIN_RUNS + 1} inferences in each profile.")
    if _shapes_differ(before, after, span):
        warnings.append(
            f"{files} computed tensors of different shapes, so the gains may only show that "
            "their inputs differed."
        )
    if doubtful := [row["kind"] for row in result["gains"] if not row["certain"]]:
        warnings.append(
            f"The nodes of these rewrites are paired by likeness: {', '.join(doubtful)}."
        )
    for side in sides:
        low, high = np.percentile(side.totals, [25, 75])
        if high > _NOTABLE_SPREAD * low:
            warnings.append(
                f"The inferences in {side.file} vary from {low:,.0f} to {high:,.0f} µs between "
                "quartiles. The machine was busy, or the inputs changed."
            )
    if abs(drift := result["drift"] or 0) > _NOTABLE_DRIFT:
        warnings.append(
            f"The unchanged nodes' time changed by {drift:+.0%}, so the two sessions did not run "
            "alike. The ranges are wider by that share."
        )
    return result


def _side(placed: Placed) -> Side:
    """Tables of the whole runs, without the first where there are more."""
    recording, graph = placed.source.recording, placed.graph
    runs = sorted({event.run for event in recording.nodes if event.run is not None})
    if not runs:
        raise OtxgraphError(
            f"{placed.source.files[0]}: holds no whole inference to compare. Give ORT's own "
            "profile, of a few runs."
        )
    rows = {run: row for row, run in enumerate(runs[1:] or runs)}
    size = len(graph.nodes)
    columns = [graph.position[node.name] if node else size for node in placed.nodes]

    def table(cells: list[tuple[int | None, int]], values: list[float] | float) -> Floats:
        found = np.zeros((len(rows) + 1, size + 1))
        at = [-1 if run is None else rows.get(run, -1) for run, _ in cells], [c for _, c in cells]
        np.add.at(found, at, values)
        return found[:-1]

    calls = [(event.run, column) for event, column in zip(recording.nodes, columns, strict=True)]
    work = [(e.run, size if e.owner is None else columns[e.owner]) for e in recording.device]
    return Side(
        file=str(placed.source.files[0]),
        graph=graph,
        latency_us=np.array([recording.runs[run][1] - recording.runs[run][0] for run in rows]),
        host_us=table(calls, [event.self_us for event in recording.nodes]),
        calls=table(calls, 1),
        device_us=table(work, [e.duration_us or 0 for e in recording.device]) if work else None,
        launches=table(work, 1) if work else None,
    )


def _shapes_differ(before: Placed, after: Placed, span: Span) -> bool:
    """A change of layout reshapes some unchanged nodes' tensors, but no output of the graph."""
    tensors = [
        {
            tensor: shape
            for index, outputs in placed.source.recording.shapes.items()
            if (node := placed.nodes[index]) and len(node.writes) == len(outputs)
            for tensor, (_, shape) in zip(node.writes, outputs, strict=True)
        }
        for placed in (before, after)
    ]
    differs = {t: tensors[0][t] != tensors[1][t] for t in tensors[0].keys() & tensors[1].keys()}
    kept = [
        differs[t] for name in span.kept for t in after.graph.by_name[name].writes if t in differs
    ]
    return any(differs.get(t) for t in after.graph.outputs) or sum(kept) > len(kept) / 2
