"""Why a rewrite gains or loses time: its figures, and the likeliest cause."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.rows import Bound, Cause, MechanismRow, TimesRow
from otxgraph.analysis.attribution.work import Work, node_work
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.capture.records import Capture
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node

_GLUE = ops.MEMCPY | {"Cast", "ReorderInput", "ReorderOutput", "Transpose"}


class Blocked(NamedTuple):
    """Convolutions of one kind, such as ``depthwise 7x7``, that moved to the NCHWc layout."""

    kind: str
    gain_us: float
    speedups: list[float]


class Mechanism(NamedTuple):
    """A row's figures, each op's time and number before and after, and the glue ops it inserts."""

    figures: MechanismRow
    old_us: dict[str, float]
    new_us: dict[str, float]
    inserted: Counter[str]
    old_ops: Counter[str]
    new_ops: Counter[str]
    blocked: list[Blocked]


def find_mechanism(
    capture: Capture, step: Step, gain: Gain[Rewrite], times: TimesRow, bound: Bound | None
) -> Mechanism:
    """Explain one row of a profiled account, given its times and what bounds its level."""
    old = [node for rewrite in gain.changes for node in rewrite.before]
    new = [node for rewrite in gain.changes for node in rewrite.after]
    old_calls, before = _total_work(capture, step.source, step.matching.before, old)
    new_calls, after = _total_work(capture, step.target, step.matching.after, new)
    old_us, new_us = _by_op(old, gain.node_us[0]), _by_op(new, gain.node_us[1])
    glue = Counter(n.op for n in new if n.op in _GLUE) - Counter(n.op for n in old)
    inserted_us = sum(max(new_us[op] - old_us.get(op, 0.0), 0.0) for op in glue)

    each = [r.dispatch_us for r in capture.replicates if r.dispatch_us is not None]
    fewer = old_calls - new_calls
    dispatch_us = median(each) * fewer if each and not capture.kernel_source else None
    memory_us = None
    if before.memory_us is not None and after.memory_us is not None:
        memory_us = before.memory_us - after.memory_us
    launches = (times.launches_before or 0) - (times.launches_after or 0)
    idle_us = (times.idle_before_us or 0) + (times.idle_after_us or 0)
    kernel_us = (times.kernel_before_us or 0) + (times.kernel_after_us or 0)

    saved = gain.gain_us - gain.elsewhere_us
    cause: Cause | None = None
    if gain.estimate.verdict == "within_noise":
        pass
    elif gain.elsewhere_us / gain.gain_us > 0.5:
        cause = "readers"
    elif saved < 0 and inserted_us > -saved / 2:
        cause = "inserted"
    elif not new and _folded(gain.changes):
        cause = "folded"
    elif bound != "kernels" and idle_us > kernel_us:
        cause = "launches" if (launches or fewer) * saved > 0 else "kernel"
    elif not new:
        heavy_us = (before.memory_us or 0) + (before.compute_us or 0)
        cause = "dispatch" if dispatch_us and dispatch_us > heavy_us else "removed"
    elif memory_us is not None:
        parts: dict[Cause, float] = {"dispatch": dispatch_us or 0.0, "memory": memory_us}
        parts["kernel"] = saved - sum(parts.values())
        cause = max(parts, key=lambda name: parts[name] * saved)
        if cause == "kernel" and saved > 0 and fewer > 0 and len(old_us) > 1:
            # The slowest op may be no faster than it was, and the others now come free with it.
            quicker_us = max(old_us.values()) - sum(new_us.values())
            cause = "kernel" if quicker_us > saved / 2 else "absorbed"
    was = old_calls, before.flops, before.bytes, before.intensity
    now = new_calls, after.flops, after.bytes, after.intensity
    row = MechanismRow(cause, *was, *now, dispatch_us, memory_us, inserted_us)
    counts = Counter(node.op for node in old), Counter(node.op for node in new)
    return Mechanism(row, old_us, new_us, glue, *counts, _blocked(step, gain))


def _blocked(step: Step, gain: Gain[Rewrite]) -> list[Blocked]:
    old = (node.name for rewrite in gain.changes for node in rewrite.before)
    old_us, graph = dict(zip(old, gain.node_us[0], strict=True)), step.matching.before
    new = ((node, rewrite) for rewrite in gain.changes for node in rewrite.after)
    pairs_us: dict[str, list[tuple[float, float]]] = {}
    for (node, rewrite), time_us in zip(new, gain.node_us[1], strict=True):
        origins = [name for name in rewrite.links.origins.get(node.name, ()) if name in old_us]
        plain = [n for n in map(graph.by_name.__getitem__, origins) if n.op in ops.CONVOLUTIONS]
        was_us = sum(old_us[name] for name in origins)
        if node.domain == ops.NCHWC and plain and was_us > 0 and time_us > 0:
            pairs_us.setdefault(_convolution_kind(graph, plain[0]), []).append((was_us, time_us))
    return [
        Blocked(kind, sum(was - now for was, now in pairs), [was / now for was, now in pairs])
        for kind, pairs in pairs_us.items()
    ]


def _convolution_kind(graph: Graph, node: Node) -> str:
    weights = graph.tensors[node.reads[1]].shape if node.reads[1:] else None
    window = "x".join(map(str, (weights or ())[2:]))
    if node.attributes.get("group", 1) == 1 or not weights:
        return window
    return f"{'depthwise' if weights[1:2] == (1,) else 'grouped'} {window}"


def _by_op(nodes: Sequence[Node], times_us: Sequence[float]) -> dict[str, float]:
    found: dict[str, float] = {}
    for node, time_us in zip(nodes, times_us, strict=True):
        found[node.op] = found.get(node.op, 0.0) + time_us
    return found


def _folded(rewrites: Sequence[Rewrite]) -> bool:
    fates = {fate.kind for rewrite in rewrites for fate in rewrite.links.fates.values()}
    return "ConstantFolding" in rewrites[0].optimizers or fates == {"folded"}


def _total_work(
    capture: Capture, level: str, graph: Graph, nodes: Sequence[Node]
) -> tuple[float, Work]:
    """The calls of some nodes in one inference, and the sum of their work."""
    calls = capture.replicates[0].profiles[level].calls
    ran = [(number, node) for node in nodes if (number := calls[graph.position[node.name]])]
    done = [(number, node_work(graph, node, capture.ceilings)) for number, node in ran]

    def total(field: str) -> float | None:
        known = [n * value for n, work in done if (value := getattr(work, field)) is not None]
        return sum(known) if len(known) == len(done) else None

    work = Work(total("flops"), total("bytes"), total("memory_us"), total("compute_us"), None)
    return sum(number for number, _ in done), work
