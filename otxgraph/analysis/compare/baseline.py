"""A side as a baseline, which keeps no graph and only rounded times, and back."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from otxgraph.analysis.compare.extracts import rounded
from otxgraph.analysis.compare.sides import Side, Unit, by_op
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.baseline import (
    FORMAT,
    VERSION,
    Baseline,
    Fusion,
    MissedFusion,
    OpTime,
    Timing,
)
from otxgraph.capture.misses import NO_OPTIMIZER, Blocker, Miss

_REPLICATES = 8


def to_baseline(side: Side) -> Baseline:
    fusions = [unit for unit in side.units if unit.fused]
    return Baseline(
        FORMAT,
        VERSION,
        side.model,
        replace(side.environment, created=""),
        side.seed,
        side.inputs,
        [Fusion(u.op, [*u.optimizers], dict(zip(u.nodes, u.ops, strict=True))) for u in fusions],
        dict(sorted(Counter(unit.op for unit in side.units if not unit.fused).items())),
        [
            MissedFusion(m.optimizer, m.blocker.code, m.blocker.node, m.blocker.message, places)
            for m in sorted(side.missed, key=lambda miss: (miss.optimizer, miss.nodes))
            if m.optimizer != NO_OPTIMIZER and (places := m.places or [m.nodes])
        ],
        side.failure,
        side.deterministic,
        side.wrong,
        side.inputs_digest,
        side.extracts,
        Timing(
            side.environment.created,
            _batched(side.latency_us),
            round(side.inflation_us, 1),
            {name: _batched(times) for name, times in side.calibration_us.items()},
            {op: _op_time(own) for op, own in sorted(by_op(side.units).items()) if side.profiled},
        ),
    )


def _batched(values: Floats) -> list[float]:
    """Means of neighbouring replicates, which keep the file small and the interval valid."""
    return rounded(map(np.mean, np.array_split(values, min(len(values), _REPLICATES))), 4)


def _op_time(units: list[Unit]) -> OpTime:
    return OpTime(
        _batched(np.sum([u.time_us for u in units if u.time_us is not None], axis=0)),
        round(sum(unit.profiler_error_us for unit in units), 1),
        round(sum(unit.waited_us for unit in units), 1),
        rounded((u.time_us.mean() for u in units if u.fused and u.time_us is not None), 3),
    )


def from_baseline(file: Baseline) -> Side:
    timing = file.timing_us
    units = [Unit(f.op, tuple(f.nodes.values()), tuple(f.nodes), tuple(f.by)) for f in file.fusions]
    units += [Unit(op) for op, count in file.other_nodes.items() for _ in range(count)]
    for op, own in by_op(units).items():
        if op in timing.ops:
            _share_out(timing.ops[op], own)
    return Side(
        file.model,
        "baseline",
        replace(file.environment, created=timing.recorded),
        file.inputs,
        file.seed,
        units,
        [
            Miss(m.optimizer, m.places[0], blocker, sites=len(m.places), places=m.places)
            for m in file.missed
            for blocker in [Blocker(m.code, m.node, m.message)]
        ],
        np.array(timing.latency),
        timing.inflation,
        {name: np.array(times) for name, times in timing.calibration.items()},
        failure=file.failure,
        deterministic=file.deterministic,
        wrong=file.wrong,
        inputs_digest=file.inputs_digest,
        extracts=file.outputs,
    )


def _share_out(times: OpTime, units: list[Unit]) -> None:
    """Divide an op's time among its units, of which the fusions come first."""
    known = times.sites[: sum(unit.fused for unit in units)]  # One may have been deleted by hand.
    others = len(units) - len(known)
    rest = max(float(np.mean(times.total)) - sum(known), 0) / max(others, 1)
    weights = np.array([*known, *[rest] * others]) + 1e-9
    for unit, share in zip(units, weights / weights.sum(), strict=True):
        unit.time_us = share * np.array(times.total)
        unit.profiler_error_us = times.profiler_error / len(units)
        unit.waited_us = float(share) * times.waited
