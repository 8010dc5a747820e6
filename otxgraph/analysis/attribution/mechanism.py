"""Why a rewrite gains or loses time: its figures, and the likeliest cause."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from otxgraph.analysis.attribution.device import DeviceUse
from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.rows import Bound, Cause, MechanismRow
from otxgraph.analysis.attribution.work import Work, bandwidth, node_work
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.capture.records import Capture
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node

_GLUE = ops.MEMCPY | {"Cast", "ReorderInput", "ReorderOutput", "Transpose"}


class Mechanism(NamedTuple):
    """A row's figures, each op's time before and after, and how many glue ops it inserts."""

    figures: MechanismRow
    old_us: dict[str, float]
    new_us: dict[str, float]
    inserted: Counter[str]


class _Side(NamedTuple):
    """What the nodes on one side of a rewrite do in an inference.

    Attributes:
        memory_us: The time that their traffic takes at this device's measured speed.
        compute_us: The same for their arithmetic.
    """

    dispatches: float
    flops: float | None
    bytes: float | None
    memory_us: float | None
    compute_us: float | None

    @property
    def figures(self) -> tuple[float, float | None, float | None, float | None]:
        intensity = self.flops / self.bytes if self.flops is not None and self.bytes else None
        return self.dispatches, self.flops, self.bytes, intensity


def find_mechanism(
    capture: Capture,
    step: Step,
    gain: Gain[Rewrite],
    uses: Sequence[DeviceUse | None],
    bound: Bound | None,
) -> Mechanism:
    """Explain one row of a profiled account, given its device use and what bounds its level."""
    old = [node for rewrite in gain.changes for node in rewrite.before]
    new = [node for rewrite in gain.changes for node in rewrite.after]
    before = _side(capture, step.source, step.matching.before, old)
    after = _side(capture, step.target, step.matching.after, new)
    old_us, new_us = _by_op(old, gain.node_us[0]), _by_op(new, gain.node_us[1])
    glue = Counter(n.op for n in new if n.op in _GLUE) - Counter(n.op for n in old)
    inserted_us = sum(max(new_us[op] - old_us.get(op, 0.0), 0.0) for op in glue)

    each = [r.dispatch_us for r in capture.replicates if r.dispatch_us is not None]
    fewer = before.dispatches - after.dispatches
    dispatch_us = median(each) * fewer if each and not capture.kernel_source else None
    memory_us = None
    if before.memory_us is not None and after.memory_us is not None:
        memory_us = before.memory_us - after.memory_us
    launches, launch_bound = 0.0, False
    if (was := uses[0]) and (now := uses[1]):
        launches = was.launches - now.launches
        mostly_idle = was.idle_us + now.idle_us > was.kernel_us + now.kernel_us
        launch_bound = bound != "kernels" and mostly_idle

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
    elif launch_bound:
        cause = "launches" if (launches or fewer) * saved > 0 else "kernel"
    elif not new:
        heavy_us = (before.memory_us or 0) + (before.compute_us or 0)
        cause = "dispatch" if dispatch_us and dispatch_us > heavy_us else "removed"
    elif memory_us is not None:
        parts: dict[Cause, float] = {"dispatch": dispatch_us or 0.0, "memory": memory_us}
        parts["kernel"] = saved - sum(parts.values())
        cause = max(parts, key=lambda name: parts[name] * saved)
        if cause == "kernel" and saved > 0 < fewer and len(old_us) > 1:
            # The slowest op may be no faster than it was, and the others now come free with it.
            quicker_us = max(old_us.values()) - sum(new_us.values())
            cause = "kernel" if quicker_us > saved / 2 else "absorbed"
    row = MechanismRow(cause, *before.figures, *after.figures, dispatch_us, memory_us, inserted_us)
    return Mechanism(row, old_us, new_us, glue)


def _by_op(nodes: Sequence[Node], times_us: Sequence[float]) -> dict[str, float]:
    found: dict[str, float] = {}
    for node, time_us in zip(nodes, times_us, strict=True):
        found[node.op] = found.get(node.op, 0.0) + time_us
    return found


def _folded(rewrites: Sequence[Rewrite]) -> bool:
    fates = {fate.kind for rewrite in rewrites for fate in rewrite.links.fates.values()}
    return "ConstantFolding" in rewrites[0].optimizers or fates == {"folded"}


def _side(capture: Capture, level: str, graph: Graph, nodes: Sequence[Node]) -> _Side:
    calls = capture.replicates[0].profiles[level].calls
    done = [
        (n, node_work(graph, node)) for node in nodes if (n := calls[graph.position[node.name]])
    ]
    ceilings = capture.ceilings

    def total(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        whole = len(known) == len(done)
        return sum(n * value for (n, _), value in zip(done, known, strict=True)) if whole else None

    def memory_us(work: Work) -> float | None:
        if ceilings is None or work.bytes is None:
            return None
        return 1e6 * work.bytes / bandwidth(ceilings, work.largest_bytes)

    def compute_us(work: Work) -> float | None:
        if ceilings is None or work.flops is None:
            return None
        peaks = ceilings.flops_per_s
        return 1e6 * work.flops / peaks.get(work.dtype or "", peaks["float32"])

    return _Side(
        sum(n for n, _ in done),
        total([work.flops for _, work in done]),
        total([work.bytes for _, work in done]),
        total([memory_us(work) for _, work in done]),
        total([compute_us(work) for _, work in done]),
    )
