"""Each rewrite's gain, from the profiles of the levels on either side of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from otxgraph.analysis.attribution.costs import NodeTimes, calibrations, node_times, step_costs
from otxgraph.analysis.attribution.drift import common_pace
from otxgraph.analysis.attribution.readers import Readers
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import Estimate, Floats, estimate
from otxgraph.capture.records import Capture

# Ops differ in what the profiler adds to them, and each time is cut to a whole microsecond.
# This is that spread, as a share of the range that the calibration allows.
_UNLIKE = 0.75


@dataclass(frozen=True)
class DeviceUse:
    """What some nodes made the device do in one inference.

    Attributes:
        kernel_us: The time of their kernels, copies and memsets.
        launches: How many those were.
        idle_us: The time that the device waited for them, mostly for the host to launch them.
    """

    kernel_us: float
    launches: float
    idle_us: float


@dataclass(frozen=True)
class Gain:
    """The gain of one rewrite, or of all of one kind together.

    The times before and after are None where nodes could not be timed one by one.
    ``allowance`` is how far below and above the interval was widened beyond sampling error.
    ``doubt_us`` is the part of that which comes from not knowing the profiler's cost exactly.
    ``node_us`` has the time of each node before, then of each node after.
    ``readers_us`` is the part of the gain that lies in the nodes that read its output.
    """

    level: str
    kind: str
    optimizers: tuple[str, ...]
    rewrites: tuple[Rewrite, ...]
    estimate: Estimate
    per_replicate: Floats
    allowance: tuple[float, float] = (0.0, 0.0)
    doubt_us: float = 0.0
    before_us: float | None = None
    after_us: float | None = None
    device_before: DeviceUse | None = None
    device_after: DeviceUse | None = None
    node_us: tuple[float, ...] = ()
    readers_us: float = 0.0
    sites: tuple["Gain", ...] = ()


def time_involved(gain: Gain) -> float:
    return (gain.before_us or 0.0) + (gain.after_us or 0.0)


def combined(gains: Sequence[Gain], shares: Sequence[float] | None = None) -> Estimate:
    """The sum of some gains, or of a share of each."""
    if not gains:
        return Estimate(0.0, 0.0, 0.0)
    weights = np.ones(len(gains)) if shares is None else np.array(shares).clip(min=0)
    summed = estimate(weights @ np.array([gain.per_replicate for gain in gains]))
    return summed.widened(*weights @ np.array([gain.allowance for gain in gains]))


def device_use(times: NodeTimes, costs: Floats, shares: Mapping[int, float]) -> DeviceUse | None:
    """The device use of some of a level's nodes, given by position with the share that counts."""
    if times.kernels is None or times.launches is None:
        return None
    kernel_us, launches, cost_us = (
        shared_total(values, shares) for values in (times.kernels, times.launches, costs)
    )
    return DeviceUse(kernel_us, launches, max(cost_us - kernel_us, 0.0))


def shared_total(values: Floats, shares: Mapping[int, float]) -> float:
    """The sum of some nodes' shares of a figure, averaged over replicates."""
    return float(values[:, list(shares)].mean(axis=0) @ np.array(list(shares.values())))


def profile_gains(capture: Capture, step: Step, race: Latencies) -> list[Gain]:
    """One gain per kind of rewrite in a step, each with its sites."""
    graphs = step.matching.before, step.matching.after
    times = [
        (
            node_times(capture, step.source, graphs[0], c),
            node_times(capture, step.target, graphs[1], c),
        )
        for c in calibrations(capture)
    ]
    costs = [step_costs(step, before, after) for before, after in times]
    doubt_us = abs(costs[1][0] - costs[-1][0]).mean(axis=0)
    readers = Readers(step, *costs[0], doubt_us)
    # On a device, a node's cost includes waiting for others, so an unchanged one's is not its own.
    on_cpu = capture.kernel_source is None
    saved_us = race.latencies(step.source) - race.latencies(step.target)
    pace = common_pace(*costs[0], doubt_us, readers.bystanders if on_cpu else {}, saved_us)
    paced_us = (costs[0][0] * (1 - pace[:, None])).mean(axis=0)
    costs = [(before * pace[:, None], after) for before, after in costs]

    def gain_of(rewrites: Sequence[Rewrite], with_readers: bool) -> Gain:
        old = [graphs[0].position[node.name] for rewrite in rewrites for node in rewrite.before]
        new = [graphs[1].position[node.name] for rewrite in rewrites for node in rewrite.after]
        sums = [(before[:, old].sum(axis=1), after[:, new].sum(axis=1)) for before, after in costs]
        further = readers.saved(rewrites if with_readers else (), pace)
        gains = [before - after + further for before, after in sums]
        found = estimate(gains[0])
        shifts = [float(gain.mean()) - found.gain_us for gain in gains]
        # Time that matched no node may belong to any node that seems not to have run.
        lost_before, lost_after = (
            side.unmapped_us * bool(side.unseen[chosen].any())
            for side, chosen in zip(times[0], (old, new), strict=True)
        )
        # The cost does not cancel between an old node and a new one, either.
        unlike = _UNLIKE * min(
            max(abs(float((s[i] - sums[0][i]).mean())) for s in sums) for i in (0, 1)
        )
        doubts = unlike - min(shifts), unlike + max(shifts)
        waited = float(times[0][0].waited[old].sum()), float(times[0][1].waited[new].sum())
        # These nodes need not have kept the bystanders' pace, so no verdict rests on that.
        taken_us = float(paced_us[old].sum())
        allowance = (
            lost_after + doubts[0] + waited[0] + max(-taken_us, 0.0),
            lost_before + doubts[1] + waited[1] + max(taken_us, 0.0),
        )
        uses = [
            device_use(side, cost, dict.fromkeys(chosen, 1.0))
            for side, cost, chosen in zip(times[0], costs[0], (old, new), strict=True)
        ]
        return Gain(
            level=step.target,
            kind=rewrites[0].kind,
            optimizers=rewrites[0].optimizers,
            rewrites=tuple(rewrites),
            estimate=found.widened(*allowance),
            per_replicate=gains[0],
            allowance=allowance,
            doubt_us=max(doubts),
            before_us=float(sums[0][0].mean()),
            after_us=float(sums[0][1].mean()),
            device_before=uses[0],
            device_after=uses[1],
            node_us=(
                *costs[0][0][:, old].mean(axis=0).tolist(),
                *costs[0][1][:, new].mean(axis=0).tolist(),
            ),
            readers_us=float(further.mean()),
        )

    def row_of(rewrites: Sequence[Rewrite]) -> Gain:
        with_readers = on_cpu and readers.changed(rewrites)
        sites = tuple(gain_of([rewrite], with_readers) for rewrite in rewrites)
        return replace(gain_of(rewrites, with_readers), sites=sites)

    return [row_of(rewrites) for rewrites in by_kind(step.rewrites)]


def by_kind(rewrites: Sequence[Rewrite]) -> list[list[Rewrite]]:
    """Fold repeated layers: rewrites with the same level, kind and optimizers."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[Rewrite]] = {}
    for rewrite in rewrites:
        groups.setdefault((rewrite.level, rewrite.kind, rewrite.optimizers), []).append(rewrite)
    return list(groups.values())
