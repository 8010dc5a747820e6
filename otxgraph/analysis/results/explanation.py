"""What ``explain`` and ``open_capture`` return."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Literal

import msgspec

from otxgraph.analysis.attribution.account import Account, attribute, doubts
from otxgraph.analysis.attribution.breakdowns import by_cluster, by_level, by_optimizer
from otxgraph.analysis.attribution.cluster_times import ClusterTime, cluster_times
from otxgraph.analysis.attribution.device import LevelUse, gpu_state, level_use
from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.headroom import Headroom
from otxgraph.analysis.attribution.mechanism import find_mechanism
from otxgraph.analysis.attribution.what_if import disabling, switch_for, what_if_records
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.diff import Diff
from otxgraph.analysis.results.records import (
    ESTIMATE_COLUMNS,
    Record,
    dataset_frame,
    frame,
    input_records,
    levels_frame,
    member_record,
    rewrite_record,
)
from otxgraph.analysis.statistics import Estimate
from otxgraph.capture.file import read_capture
from otxgraph.capture.records import Capture, Counters
from otxgraph.common.files import StrPath

if TYPE_CHECKING:
    import pandas as pd

_TIMES = (
    "before_us after_us kernel_before_us kernel_after_us launches_before launches_after "
    "idle_before_us idle_after_us"
)
_GAIN = f"{ESTIMATE_COLUMNS} {_TIMES} readers_us"
_WHAT_IF = "latency_us changed nodes sites lost instead same_outputs failure disable"
_KERNEL = "level node kind name duration_us bytes " + " ".join(Counters.__struct_fields__)


@dataclass(frozen=True)
class Explanation(Diff):
    """A :class:`Diff` with what each change gained. Times are microseconds per inference."""

    _capture: Capture = field(repr=False)

    @classmethod
    def of(cls, capture: Capture) -> "Explanation":
        made = cls(
            capture.model,
            capture.file_nodes,
            capture.environment,
            capture.failure,
            list(capture.warnings),
            capture.levels,
            capture,
            _file_graph=capture.file_graph,
        )
        made.warnings.extend(doubts(capture, made._account, made._race))
        return made

    @cached_property
    def _race(self) -> Latencies:
        return Latencies(self._capture.replicates)

    @cached_property
    def _account(self) -> Account:
        return attribute(self._capture, self._steps, self._race)

    @cached_property
    def _cluster_times(self) -> list[ClusterTime]:
        return cluster_times(self._capture, self._steps)

    @property
    def total(self) -> Estimate:
        """The unprofiled gain from ``disable`` to ``all``, or to the last level that works."""
        return self._account.total

    @property
    def remainder(self) -> Estimate:
        """The part of the total that no row of :attr:`gains` explains."""
        return self._account.remainder

    @property
    def outputs_verdict(self) -> Literal["same", "differs", "fails", "nondeterministic"]:
        """Whether every level gave the baseline's outputs."""
        if self.failure:
            return "fails"
        if not self._capture.deterministic:
            return "nondeterministic"
        return "same" if all(output.same for output in self._capture.outputs) else "differs"

    @property
    def levels(self) -> "pd.DataFrame":
        """One row per level, with its latency."""
        return levels_frame(self._level_records())

    @property
    def gains(self) -> "pd.DataFrame":
        """One row per kind of rewrite, the largest effect first."""
        return frame(
            self._gain_records(),
            f"level kind optimizers sites {_GAIN} why mechanism switch disable",
        )

    @property
    def by_optimizer(self) -> "pd.DataFrame":
        """The rows of :attr:`gains`, summed by their optimizers."""
        return frame(by_optimizer(self._account.gains), f"optimizers sites {ESTIMATE_COLUMNS}")

    @property
    def by_level(self) -> "pd.DataFrame":
        """The rows of :attr:`gains`, summed by level."""
        records = by_level(self._account.gains, self._steps, self._race)
        return frame(records, f"level sites {ESTIMATE_COLUMNS} end_to_end")

    @property
    def what_if(self) -> "pd.DataFrame":
        """One row per item of ``disable``, with its gain over the last level."""
        records = what_if_records(self._capture, self._steps, self._race)
        return frame(records, f"optimizers {ESTIMATE_COLUMNS} {_WHAT_IF}")

    @property
    def rewrites(self) -> "pd.DataFrame":
        """One row per place that changed, with its own gain."""
        columns = f"level kind optimizers scope before after gain_row {_GAIN}"
        return frame(self._rewrite_records(), columns)

    @property
    def clusters(self) -> "pd.DataFrame":
        """One row per cluster of the baseline, with its gain and its time before and after."""
        columns = (
            f"anchor op scope nodes elementwise {ESTIMATE_COLUMNS} {_TIMES} unfused_us unfused_rank"
        )
        return frame(self._cluster_records(), columns)

    @property
    def kernels(self) -> "pd.DataFrame":
        """The device work of one inference at each measured level, in launch order."""
        return frame(self._kernel_records(), _KERNEL)

    @property
    def dataset(self) -> "pd.DataFrame | None":
        """For a :class:`otxgraph.Model`: accuracy, agreement, latency and memory per level."""
        return dataset_frame(self._capture.dataset)

    def _latency(self, level: str) -> float:
        return self._race.latency_us(self._graphs[level][0])

    def _use(self, level: str) -> LevelUse | None:
        return level_use(self._capture, self._graphs[level][0], self._latency(level))

    def _fallback_record(self) -> Record | None:
        """The last level's nodes that ran on the CPU instead of the device, and their copies."""
        level, graph = self._graphs[self._levels[-1].name]
        execution = self._capture.executions.get(level)
        if not execution or not execution.on_cpu:
            return None
        copies = [node for node in graph.nodes if node.op in ("MemcpyFromHost", "MemcpyToHost")]
        return {
            "nodes": [member_record(graph.by_name[name]) for name in execution.on_cpu],
            "copies": [member_record(node) for node in copies],
        }

    def _level_records(self) -> list[Record]:
        records = super()._level_records()
        for record in records:
            use = self._use(record["level"])
            record["latency_us"] = self._latency(record["level"])
            timed = self._graphs[record["level"]][0]
            record["percentiles_us"] = self._race.percentiles_us(timed)
            for column in dataclasses.fields(LevelUse):
                record[column.name] = getattr(use, column.name, None)
        return records

    def _rewrite_records(self) -> list[Record]:
        sites = {id(s.rewrites[0]): s for gain in self._account.gains for s in gain.sites}
        rows = {id(r): row for row, gain in enumerate(self._account.gains) for r in gain.rewrites}
        records = []
        for rewrite in (rewrite for step in self._steps for rewrite in step.rewrites):
            record, site = rewrite_record(rewrite), sites.get(id(rewrite))
            times = site.node_us if site else repeat(None)
            for member, time_us in zip(record["before"] + record["after"], times, strict=False):
                member["time_us"] = time_us
            fields = _gain_fields(site) if site else dict.fromkeys(_GAIN.split())
            records.append(record | fields | {"gain_row": rows[id(rewrite)]})
        return records

    def _gain_records(self) -> list[Record]:
        steps = {step.target: step for step in self._steps}
        uses = {level: self._use(level) for level in steps}
        records = []
        for gain in self._account.gains:
            record = _heading(gain) | _gain_fields(gain) | dict.fromkeys(["why", "mechanism"])
            if self._capture.executions:
                use = uses[gain.level]
                waiting = use is not None and use.bound != "kernels" and _mostly_idle(gain)
                found = find_mechanism(self._capture, steps[gain.level], gain, waiting)
                record |= {"why": found.sentence, "mechanism": found.to_dict()}
            names = switch_for(self._capture, gain) if gain.estimate.verdict == "slower" else []
            records.append(
                record | {"switch": names, "disable": disabling(names) if names else None}
            )
        return records

    @cached_property
    def _cluster_gains(self) -> tuple[list[Estimate], Estimate] | None:
        profiled = self._capture.executions
        return by_cluster(self._account.gains, self._cluster_times) if profiled else None

    def _cluster_records(self) -> list[Record]:
        clusters, gains = self._cluster_times, self._cluster_gains
        left = sorted(
            (-timed.unfused_us, i) for i, timed in enumerate(clusters) if timed.unfused_us
        )
        ranks = {index: rank for rank, (_, index) in enumerate(left, 1)}
        return [
            {
                "anchor": timed.cluster.anchor,
                "op": timed.cluster.op,
                "scope": timed.scope,
                "nodes": list(timed.cluster.nodes),
                "elementwise": timed.cluster.elementwise,
            }
            | (gains[0][index].to_dict() if gains else dict.fromkeys(ESTIMATE_COLUMNS.split()))
            | _time_fields(timed)
            | {"unfused_us": timed.unfused_us, "unfused_rank": ranks.get(index)}
            for index, timed in enumerate(clusters)
        ]

    def _kernel_records(self) -> list[Record]:
        return [
            {name: getattr(kernel, name) for name in _KERNEL.split()[1:6]}
            | {"level": level}
            | msgspec.structs.asdict(kernel.counters or Counters())
            for level, execution in self._capture.executions.items()
            for kernel in execution.kernels
        ]

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        capture, account = self._capture, self._account
        last = self._levels[-1].name
        state, race, headroom = gpu_state(capture.gpu_samples), self._race, Headroom(capture)
        return super().to_dict() | {
            "total": account.total.to_dict() | {"level": last},
            "gains": self._gain_records(),
            "by_optimizer": by_optimizer(account.gains),
            "by_level": by_level(account.gains, self._steps, race),
            "outside_clusters": self._cluster_gains and self._cluster_gains[1].to_dict(),
            "what_if": what_if_records(capture, self._steps, race),
            "op_times": headroom.op_times(),
            "node_times": headroom.node_times(),
            "ceiling": headroom.ceiling(),
            "ceilings": headroom.ceilings(),
            "roofline": headroom.roofline(),
            "tight": capture.tight,
            "remainder_us": account.remainder.gain_us,
            "remainder": account.remainder.to_dict(),
            "control": account.control.to_dict(),
            "method": account.method,
            "replicates": len(capture.replicates),
            "ablation": [
                _heading(check.ablation)
                | check.ablation.estimate.to_dict()
                | {"profile": check.profile.to_dict(), "agree": check.agree}
                for check in account.checks
            ],
            "clusters": self._cluster_records(),
            "inputs": input_records(capture.inputs),
            "dataset": msgspec.to_builtins(capture.dataset),
            "assumed": capture.assumed,
            "outputs": {
                "verdict": self.outputs_verdict,
                "differences": [msgspec.structs.asdict(output) for output in capture.outputs],
            },
            "kernel_source": capture.kernel_source,
            "kernels": self._kernel_records(),
            "cpu_fallback": self._fallback_record(),
            "missed": msgspec.to_builtins(capture.missed),
            "gpu": dataclasses.asdict(state) if state else None,
        }


def open_capture(path: StrPath) -> Explanation:
    """Analyse a saved capture: its file, or the directory that ``explain`` wrote. Needs no ORT.

    Raises:
        OtxgraphError: It is missing, damaged, or from a newer otxgraph.
    """
    return Explanation.of(read_capture(path))


def _mostly_idle(gain: Gain) -> bool:
    """Whether the device waited for the rewrite's nodes longer than it worked for them."""
    sides = [use for use in (gain.device_before, gain.device_after) if use]
    return sum(use.idle_us for use in sides) > sum(use.kernel_us for use in sides)


def _heading(gain: Gain) -> Record:
    return {
        "level": gain.level,
        "kind": gain.kind,
        "optimizers": list(gain.optimizers),
        "sites": len(gain.rewrites),
    }


def _gain_fields(gain: Gain) -> Record:
    readers_us = None if gain.before_us is None else gain.readers_us
    return gain.estimate.to_dict() | _time_fields(gain) | {"readers_us": readers_us}


def _time_fields(timed: Gain | ClusterTime) -> Record:
    record: Record = {"before_us": timed.before_us, "after_us": timed.after_us}
    for side, use in (("before", timed.device_before), ("after", timed.device_after)):
        record[f"kernel_{side}_us"] = use and use.kernel_us
        record[f"launches_{side}"] = use and use.launches
        record[f"idle_{side}_us"] = use and use.idle_us
    return record
