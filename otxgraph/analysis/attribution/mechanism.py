"""Why a rewrite gains or loses time: its figures, the likeliest cause, and a sentence."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np

from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.work import Work, node_work
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.records import Capture, Ceilings
from otxgraph.common.units import amount, count, duration
from otxgraph.model.graph import Graph, Node

Cause = Literal[
    "dispatch",
    "launches",
    "memory",
    "folded",
    "removed",
    "inserted",
    "absorbed",
    "kernel",
    "readers",
]

_GLUE = frozenset("Cast MemcpyFromHost MemcpyToHost ReorderInput ReorderOutput Transpose".split())


@dataclass(frozen=True)
class Side:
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


@dataclass(frozen=True)
class Mechanism:
    """``cause`` is None where the gain is within noise, or the figures cannot tell.

    Attributes:
        dispatch_us: What the nodes no longer run are worth at the cost of a trivial node.
        memory_us: What the traffic no longer needed is worth.
        inserted_us: The time of Reorders, Casts, Transposes and copies that were not there before.
    """

    before: Side
    after: Side
    dispatch_us: float | None
    memory_us: float | None
    inserted_us: float
    cause: Cause | None
    sentence: str

    def to_dict(self) -> dict[str, object]:
        record: dict[str, object] = {"cause": self.cause}
        for name, side in (("before", self.before), ("after", self.after)):
            record[f"dispatches_{name}"] = side.dispatches
            record[f"flops_{name}"], record[f"bytes_{name}"] = side.flops, side.bytes
            known = side.flops is not None and side.bytes
            record[f"intensity_{name}"] = (side.flops or 0) / (side.bytes or 1) if known else None
        for name in ("dispatch_us", "memory_us", "inserted_us"):
            record[name] = getattr(self, name)
        return record


def bandwidth(ceilings: Ceilings, size_bytes: float) -> float:
    """Bytes per second for tensors of a size, between the sizes measured."""
    sizes, speeds = zip(*ceilings.bytes_per_s, strict=True)
    return float(np.interp(math.log(max(size_bytes, 1)), np.log(sizes), speeds))


def find_mechanism(capture: Capture, step: Step, gain: Gain, launch_bound: bool) -> Mechanism:
    """Explain one row of a profiled account."""
    old = [node for rewrite in gain.rewrites for node in rewrite.before]
    new = [node for rewrite in gain.rewrites for node in rewrite.after]
    before = _side(capture, step.source, step.matching.before, old)
    after = _side(capture, step.target, step.matching.after, new)
    old_us, new_us = Counter[str](), Counter[str]()
    for index, (node, time_us) in enumerate(zip((*old, *new), gain.node_us, strict=True)):
        (old_us if index < len(old) else new_us)[node.op] += time_us  # type: ignore[assignment]
    glue = Counter(n.op for n in new if n.op in _GLUE) - Counter(n.op for n in old)
    inserted_us = sum(max(new_us[op] - old_us[op], 0.0) for op in glue)

    each = [r.dispatch_us for r in capture.replicates if r.dispatch_us is not None]
    fewer = before.dispatches - after.dispatches
    dispatch_us = median(each) * fewer if each and not capture.kernel_source else None
    memory_us = None
    if before.memory_us is not None and after.memory_us is not None:
        memory_us = before.memory_us - after.memory_us
    launches = 0.0
    if gain.device_before and gain.device_after:
        launches = gain.device_before.launches - gain.device_after.launches

    saved, cause = gain.estimate.gain_us - gain.readers_us, None
    if gain.estimate.verdict == "within_noise":
        pass
    elif gain.readers_us / gain.estimate.gain_us > 0.5:
        cause = "readers"
    elif saved < 0 and inserted_us > -saved / 2:
        cause = "inserted"
    elif not new and _folded(gain):
        cause = "folded"
    elif launch_bound:
        cause = "launches" if (launches or fewer) * saved > 0 else "kernel"
    elif not new:
        heavy_us = (before.memory_us or 0) + (before.compute_us or 0)
        cause = "dispatch" if dispatch_us and dispatch_us > heavy_us else "removed"
    elif memory_us is not None:
        parts = {"dispatch": dispatch_us or 0.0, "memory": memory_us}
        parts["kernel"] = saved - sum(parts.values())
        cause = max(parts, key=lambda name: parts[name] * saved)
        if cause == "kernel" and saved > 0 < fewer and len(old_us) > 1:
            # The slowest op may be no faster than it was, and the others now come free with it.
            quicker_us = old_us.most_common(1)[0][1] - sum(new_us.values())
            cause = "kernel" if quicker_us > saved / 2 else "absorbed"
    worth = {"dispatch": dispatch_us, "memory": memory_us, "inserted": inserted_us}.get(cause or "")
    reason = _reason(cause, gain, worth, glue, old_us, new_us)
    sentence = f"{_facts(gain, before, after)}{reason}{_readers(gain)}."
    return Mechanism(before, after, dispatch_us, memory_us, inserted_us, cause, sentence)  # type: ignore[arg-type]


def _folded(gain: Gain) -> bool:
    fates = {fate.kind for rewrite in gain.rewrites for fate in rewrite.links.fates.values()}
    return "ConstantFolding" in gain.optimizers or fates == {"folded"}


def _side(capture: Capture, level: str, graph: Graph, nodes: Sequence[Node]) -> Side:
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

    return Side(
        sum(n for n, _ in done),
        total([work.flops for _, work in done]),
        total([work.bytes for _, work in done]),
        total([memory_us(work) for _, work in done]),
        total([compute_us(work) for _, work in done]),
    )


def _facts(gain: Gain, before: Side, after: Side) -> str:
    if not (before.dispatches or after.dispatches):
        return "Its nodes were not seen to run with these inputs"
    if not any(rewrite.after for rewrite in gain.rewrites):
        moved = f" and {amount(before.bytes, 'B')} of traffic" if before.bytes else ""
        return f"Drops {count(before.dispatches, 'node call')}{moved}"
    old, new, noun = before.dispatches, after.dispatches, "node"
    if gain.device_before and gain.device_after:
        old, new, noun = gain.device_before.launches, gain.device_after.launches, "kernel"
    text = f"Runs {count(new, noun)} " + ("as before" if old == new else f"instead of {old:,.0f}")
    if before.bytes is None or after.bytes is None:
        return text
    was, now = amount(before.bytes, "B"), amount(after.bytes, "B")
    return f"{text} and moves " + (f"the same {now}" if was == now else f"{now} instead of {was}")


def _readers(gain: Gain) -> str:
    if not gain.readers_us:
        return ""
    change = f"{duration(abs(gain.readers_us))} {'less' if gain.readers_us > 0 else 'more'}"
    return f"; the nodes that read its output take {change}, which counts here"


def _reason(
    cause: str | None,
    gain: Gain,
    worth_us: float | None,
    glue: Counter[str],
    old_us: Counter[str],
    new_us: Counter[str],
) -> str:
    faster, worth = gain.estimate.gain_us > 0, duration(abs(worth_us or 0))
    if cause in (None, "readers"):
        return "; the effect is within noise" if gain.estimate.verdict == "within_noise" else ""
    if cause == "inserted":
        names = ", ".join(f"{number} {op}" for op, number in glue.most_common())
        return f"; what it inserts ({names}) takes {worth}"
    if cause == "folded":
        return ": that work is now done once, when the model loads"
    if cause == "removed":
        op, op_us = old_us.most_common(1)[0]
        mostly = len(old_us) > 1 and op_us > sum(old_us.values()) / 2
        return f"; most of that time was in {op}" if mostly else ""
    if cause == "launches":
        return "; the device mostly waits for the host, so the number of launches is what counts"
    suffices = abs(worth_us or 0) > abs(gain.estimate.gain_us)
    if cause == "dispatch":
        if suffices:
            return "; the fixed cost of calling a node is enough to explain it"
        return f"; the fixed cost of calling a node accounts for about {worth}"
    if cause == "memory":
        if suffices:
            return "; at this device's speed, that difference in traffic is enough to explain it"
        return f"; at this device's speed, that difference in traffic is worth about {worth}"
    if not old_us or not new_us:
        return ""
    (made, made_us), (was, was_us) = new_us.most_common(1)[0], old_us.most_common(1)[0]
    if cause == "absorbed":
        times = f"in {duration(made_us)} where {was} alone took {duration(was_us)}"
        return f"; {made} does it all in one pass, {times}"
    if faster and len(old_us) > 1 and was_us > made_us:
        return (
            f"; mostly the kernel is faster: {was} alone took {duration(was_us)}, and {made} "
            f"takes {duration(made_us)}"
        )
    return (
        f"; mostly the kernel is {'faster' if faster else 'slower'}: the new {made} takes "
        f"{duration(made_us)}, against {duration(gain.before_us)} for all that it replaces"
    )
