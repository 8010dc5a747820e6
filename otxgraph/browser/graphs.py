"""The graphs that wasm runs. It cannot save them, so they are derived natively and verified."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from otxgraph.analysis.diff.history import History
from otxgraph.browser.rows import AgreementRow, UnmatchedNodeRow
from otxgraph.browser.survey import Trial, stem
from otxgraph.capture.records import ALWAYS_ON, Level, distinct
from otxgraph.common.progress import silent
from otxgraph.model.graph import Graph, Node
from otxgraph.profiles.events import NodeEvent
from otxgraph.profiles.placement import place_events
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.diff.run import record_levels

_NOT_IN_WASM = ("NchwcTransformer",)  # Its kernels are x86 and Arm assembly.
_ATTEMPTS = 4


def place(events: Sequence[NodeEvent], graph: Graph) -> list[Node | None]:
    """The node of each event. Those that differ only in ORT's numbering go by their order."""
    alike = Counter(stem(node.name) for node in graph.nodes)
    ran = Counter(stem(name) for name in {event.name for event in events})
    unsure = {name for name, count in alike.items() if 1 < count == ran[name]}
    blanked = [msgspec.structs.replace(e, name="") if stem(e.name) in unsure else e for e in events]
    return place_events(blanked, graph)


def derive_levels(
    runner: ModelRunner, trials: Mapping[str, Trial], warnings: list[str]
) -> list[Level]:
    """Native ORT's levels, with those optimizers off that the browser's build is seen to lack.

    Args:
        trials: The browser's levels, from ``disable`` to the last that works.
    """
    off: list[str] = []
    fewest_wrong = math.inf
    for _ in range(_ATTEMPTS):
        native = runner.without([*_NOT_IN_WASM, *off])
        levels, failure = record_levels(native, silent)
        if failure:
            native.warnings.append(
                f"Native ORT fails at level {failure.level}, so the gains stop before it: "
                f"{failure.message}."
            )
        levels = _for_browser(levels, trials)
        gaps = [(level, *_gaps(graph, trials[level.name])) for level, graph in distinct(levels)]
        wrong = sum(len(extra) + len(missing) for _, extra, missing in gaps)
        if wrong >= fewest_wrong:
            break
        fewest_wrong, best, notes = wrong, levels, native.warnings
        if off:
            notes.append(
                f"The browser's build does not do what {', '.join(off)} does natively, so its "
                "graphs were derived without."
            )
        if not (blamed := _blame(gaps)):
            break
        off += blamed
    warnings += notes
    return best


def _for_browser(levels: list[Level], trials: Mapping[str, Trial]) -> list[Level]:
    """Keep the levels that the browser has, and time apart any at which only it changes nodes."""
    kept: list[Level] = []
    skipped = None
    for level in levels:
        if level.name not in trials:
            skipped = level if level.graph else skipped
            continue
        if level.graph is None and skipped:
            level = msgspec.structs.replace(skipped, name=level.name)
        elif level.graph is None and not trials[level.name].runs_the_same_as(trials[kept[-1].name]):
            level = Level(level.name, distinct(kept)[-1][1])
        kept.append(level)
        skipped = None
    return kept


def _gaps(graph: Graph, trial: Trial) -> tuple[list[NodeEvent], list[Node]]:
    """Nodes that only the browser has, and those that only the graph has."""
    events = trial.last_run
    placed = place(events, graph)
    extra = {(e.name, e.slot): e for e, node in zip(events, placed, strict=True) if node is None}
    seen = {node.name for node in placed if node}
    # A subgraph's nodes need not run at all.
    missing = [node for node in graph.nodes if node.parent is None and node.name not in seen]
    return list(extra.values()), missing


def _blame(gaps: list[tuple[Level, list[NodeEvent], list[Node]]]) -> list[str]:
    """Who made the nodes that never ran, or took those that did, at the first such level."""
    for level, extra, missing in gaps:
        names = [name for node in missing for name in level.added_by.get(node.name, [])[-1:]]
        names = names or [name for e in extra for name in level.changed_by.get(e.name, [])[-1:]]
        if blamed := sorted(set(names) - ALWAYS_ON):
            return blamed
    return []


def verify(levels: list[Level], trials: Mapping[str, Trial]) -> list[AgreementRow]:
    """Hold each derived graph against the browser's profile."""
    history = History(levels)
    found = []
    for level, graph in distinct(levels):
        events = trials[level.name].last_run
        mapped_us = sum(
            event.self_us
            for event, node in zip(events, place(events, graph), strict=True)
            if node and history.lineage.origins(level.name, node.name)
        )
        total_us = sum(event.self_us for event in events)
        extra, missing = _gaps(graph, trials[level.name])
        absent, unknown = {node.name for node in missing}, {event.name for event in extra}
        affected = [
            rewrite.kind
            for step in history.steps
            for rewrite in step.rewrites
            for side, nodes, names in (
                (step.target, rewrite.after, absent),
                (step.target, rewrite.before, unknown),
                (step.source, rewrite.before, absent),
            )
            if side == level.name and any(node.name in names for node in nodes)
        ]
        found.append(
            AgreementRow(
                level.name,
                mapped_us / total_us if total_us else float(not extra),
                [UnmatchedNodeRow(event.name, event.op) for event in extra],
                [UnmatchedNodeRow(node.name, node.op) for node in missing],
                list(dict.fromkeys(affected)),
            )
        )
    return found


def disagreement(agreement: AgreementRow) -> str | None:
    """A warning for a level whose graph is not the browser's."""
    sides = [
        f"{label} {', '.join(f'{op} x{n}' for op, n in ops.most_common(4))}"
        + (" and more" if len(ops) > 4 else "")
        for label, nodes in (
            ("only the browser ran", agreement.only_in_browser),
            ("only the graph has", agreement.only_native),
        )
        if (ops := Counter(node.op for node in nodes))
    ]
    if not sides:
        return None
    rows = f" Do not rely on the rows for {', '.join(agreement.doubtful)}."
    return (
        f"At level {agreement.level} the natively derived graph is not the browser's: "
        f"{'; '.join(sides)}.{rows if agreement.doubtful else ''} Derive it with the same version "
        "of ONNX Runtime, through --python."
    )
