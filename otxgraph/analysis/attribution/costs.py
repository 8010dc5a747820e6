"""What each node costs an inference, once the profiler's own cost is taken out."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otxgraph.analysis.diff.rewrites import Step
from otxgraph.analysis.statistics import Floats, typical
from otxgraph.capture.records import Capture, Profile, Replicate
from otxgraph.model.graph import Graph

_TIME_SLICE_US = 1000
_BLEND_STEPS = 8


@dataclass(frozen=True)
class NodeTimes:
    """One level's profiles, as replicates by nodes of its graph.

    Attributes:
        kernels: The time of each node's kernels, copies and memsets.
        device: That, and the pause that the device takes before each of them.
        order: Node positions in execution order.
        waits: Nodes in which the host waits for the device.
        unseen: Nodes that some profile does not show.
        unmapped_us: Profiled time that matched no node.
        waited: How much of each node's time may be waiting for a core.
    """

    host: Floats
    kernels: Floats | None
    device: Floats | None
    launches: Floats | None
    order: list[int]
    waits: NDArray[np.bool_]
    unseen: NDArray[np.bool_]
    unmapped_us: float
    waited: Floats

    @cached_property
    def costs(self) -> Floats:
        """Each node's share of the latency at its own level."""
        if self.device is None:
            return self.host
        host, device, order, places = self.host, self.device, self.order, np.argsort(self.order)
        on_host, on_device = critical_path(host[:, order], device[:, order], self.waits[order])
        return host * on_host[:, places] + device * on_device[:, places]


def calibrations(capture: Capture) -> tuple[float, float, float]:
    """Multiples of the profiler's measured cost: the one used, and the range that intervals allow.

    The cost differs from node to node, and more so from the probe's nodes to the model's.
    """
    return (1.0, 0.75, 1.25) if capture.replicates[0].launch_us else (1.0, 0.5, 1.5)


def _overhead_us(replicate: Replicate, profile: Profile) -> float:
    """What the profiler added to each node's time.

    On CUDA the model itself shows it, as profiled against unprofiled launch time. Waits for
    the device can only lower that figure, so the probe's, on the simplest nodes, is its floor.
    On the CPU the probe's is scaled by how fast the profiler ran in this very session, which the
    pauses between nodes show: a shared machine's speed can halve from one moment to the next.
    """
    if profile.device_us is None and not replicate.launch_us:
        if not (profile.pause_us and replicate.pause_us):
            return replicate.overhead_us
        return replicate.overhead_us * min(max(profile.pause_us / replicate.pause_us, 0.5), 2.0)
    profiles = {level: replicate.profiles[level] for level in replicate.launch_us}
    added = sum(
        sum(p.host_us) - typical(replicate.launch_us[level]) for level, p in profiles.items()
    )
    calls = sum(sum(each.calls) for each in profiles.values())
    return max(replicate.overhead_us, float(added) / max(calls, 1))


def _calls_within(graph: Graph, calls: Floats) -> Floats:
    """For each If, Loop or Scan, the calls of the nodes in its own subgraphs."""
    within = np.zeros_like(calls)
    for position, node in enumerate(graph.nodes):
        if node.parent:
            within[:, graph.position[node.parent]] += calls[:, position]
    return within


def node_times(capture: Capture, level: str, graph: Graph, calibration: float = 1.0) -> NodeTimes:
    """Gather a level's profiles, removing ``calibration`` times the profiler's measured cost."""
    replicates = [replicate for replicate in capture.replicates if level in replicate.profiles]
    profiles = [replicate.profiles[level] for replicate in replicates]
    overhead = np.array([[_overhead_us(r, r.profiles[level])] for r in replicates])
    calls = np.array([profile.calls for profile in profiles])
    pauses = np.array([[r.profiles[level].pause_us or r.pause_us or 0] for r in replicates])
    # The profiler writes a node's event after it has ended, which is within its parent's time.
    added = overhead * calls + pauses * _calls_within(graph, calls)
    host = np.array([profile.host_us for profile in profiles]) - calibration * added
    # However much is taken off, no node is free.
    dispatch = np.array([[replicate.dispatch_us or 0.0] for replicate in replicates])
    host = np.maximum(host, calls * dispatch / 2)
    execution = capture.executions[level]
    ran = [graph.position[name] for name in execution.order]
    order = list(dict.fromkeys([*ran, *range(len(graph.nodes))]))
    waits = np.zeros(len(graph.nodes), np.bool_)
    unseen = (calls == 0).any(axis=0)
    unmapped_us = max(profile.unmapped_us for profile in profiles)
    # A short node escapes interruption in most runs, and those are the ones that count.
    shares = np.array([[profile.waited] for profile in profiles])
    waited = (host * shares * (host > _TIME_SLICE_US)).mean(axis=0)
    if capture.kernel_source is None:
        return NodeTimes(host, None, None, None, order, waits, unseen, unmapped_us, waited)
    kernels = np.array([profile.device_us for profile in profiles], np.float64)
    launches = np.array([profile.launches for profile in profiles], np.float64)
    for kernel in execution.kernels:
        if kernel.node and kernel.kind == "copy" and kernel.name.endswith(("DTOH", "DeviceToHost")):
            waits[graph.position[kernel.node]] = True
    waits |= np.array([node.op == "MemcpyToHost" for node in graph.nodes], np.bool_)
    launching = (launches[0] > 0) & ~waits
    if launching.any():
        # The rest of such a node's time is other nodes' kernels, which are counted as theirs.
        launch = np.median(host[:, launching] / calls[:, launching].clip(min=1), axis=1)[:, None]
        host = np.where(waits, np.minimum(host, 2 * launch * calls), host)
    # The pause was measured under CUPTI, which can only lengthen it. So the end of the range
    # that takes the most off takes all of it: on an H200 it was really about half as long.
    device = kernels + capture.kernel_gap_us * launches if calibration <= 1 else kernels
    return NodeTimes(host, kernels, device, launches, order, waits, unseen, unmapped_us, waited)


def critical_path(host: Floats, device: Floats, waits: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Mark with 1 the host times and the device times that add up to the latency.

    The host takes the nodes in turn and the device takes their kernels in turn, so a stretch
    without synchronization lasts ``max over j of (host time up to j + device time from j on)``.
    Before that node only launching counts, and after it only kernels.

    Args:
        host: Replicates by nodes, in execution order.
        device: The same shape.
        waits: The nodes in which the host waits for the device to finish.
    """
    on_host, on_device = np.zeros_like(host), np.zeros_like(device)
    for start, end in pairwise(sorted({0, *(np.flatnonzero(waits) + 1), host.shape[1]})):
        launched = host[:, start:end].cumsum(axis=1)
        remaining = device[:, start:end][:, ::-1].cumsum(axis=1)[:, ::-1]
        switch = (launched + remaining).argmax(axis=1)[:, None]
        on_host[:, start:end] = np.arange(end - start) <= switch
        on_device[:, start:end] = np.arange(end - start) >= switch
    return on_host, on_device


def step_costs(step: Step, before: NodeTimes, after: NodeTimes) -> tuple[Floats, Floats]:
    """The costs of both levels' nodes on one scale, so that their differences are gains."""
    if before.device is None or after.device is None:
        return before.host, after.host
    old_places, new_places = _merged_order(step, before, after)
    size = max([*old_places, *new_places], default=-1) + 1
    old, new = np.zeros((2, 2, len(before.host), size))  # Each has host times, and device times.
    old[..., old_places] = before.host, before.device
    new[..., new_places] = after.host, after.device
    waits = np.zeros(size, np.bool_)
    waits[old_places] |= before.waits
    waits[new_places] |= after.waits
    # The critical path is averaged while one timeline turns gradually into the other. Changes
    # weighted by it add up to the change in latency, even if the bottleneck moves.
    shares = (np.arange(_BLEND_STEPS) + 0.5) / _BLEND_STEPS
    blends = (old * (1 - share) + new * share for share in shares)
    on_path = np.mean([critical_path(host, device, waits) for host, device in blends], axis=0)
    return (old * on_path).sum(axis=0)[:, old_places], (new * on_path).sum(axis=0)[:, new_places]


def _merged_order(step: Step, before: NodeTimes, after: NodeTimes) -> tuple[list[int], list[int]]:
    """Both graphs' nodes on one timeline: a rewrite's new nodes follow its last old one."""
    matching = step.matching
    turn = {matching.before.nodes[position].name: i for i, position in enumerate(before.order)}
    follows = {
        new.name: last
        for rewrite in step.rewrites
        if rewrite.before
        for last in [max(turn[old.name] for old in rewrite.before)]
        for new in rewrite.after
    }
    keys: dict[int, tuple[int, int]] = {}
    latest = -1
    for number, position in enumerate(after.order, 1):
        name = matching.after.nodes[position].name
        kept = name in matching.kept
        latest = turn[matching.kept[name]] if kept else follows.get(name, latest)
        keys[position] = (latest, 0 if kept else number)
    old_keys = [(turn[node.name], 0) for node in matching.before.nodes]
    places = {key: place for place, key in enumerate(sorted({*old_keys, *keys.values()}))}
    return [places[key] for key in old_keys], [places[keys[i]] for i in range(len(keys))]
