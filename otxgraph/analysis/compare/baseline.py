"""The baseline file: a side without its graph, as JSON with one line per fusion.

What changes with every recording, the times, comes last. Released baselines must keep opening.
"""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from otxgraph.analysis.compare.extracts import Extract, rounded
from otxgraph.analysis.compare.sides import Side, Unit
from otxgraph.capture.misses import NO_OPTIMIZER, Blocker, Code, Miss
from otxgraph.capture.records import Environment, Failure, Input
from otxgraph.common import limits
from otxgraph.common.bounds import Figure
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import write_atomically
from otxgraph.common.reading import parse_settings, read_head, read_utf8

FORMAT, VERSION = "otxgraph-baseline", 1
_MARK = re.compile(rf'"format"\s*:\s*"{FORMAT}"'.encode())
_REPLICATES = 8
_Count = Annotated[int, Meta(ge=1, le=10**6)]
_Signed = Annotated[float, Meta(ge=-1e18, le=1e18)]  # The profiler's cost was taken off.
_Times = Annotated[list[Annotated[float, Meta(ge=1e-6, le=1e18)]], Meta(min_length=2)]


class _Fusion(Struct):
    op: str
    by: list[str]
    nodes: Annotated[dict[str, str], Meta(min_length=1)]


class _Miss(Struct):
    optimizer: str
    code: Code
    node: str
    message: str
    places: Annotated[list[Annotated[list[str], Meta(min_length=1)]], Meta(min_length=1)]


class _OpTime(Struct):
    """``sites`` has the mean of each of the op's fusions, in order; the rest is shared evenly."""

    total: list[_Signed]
    doubt: _Signed
    waited: Figure
    sites: list[_Signed] = []


class _Timing(Struct):
    recorded: str
    latency: _Times
    inflation: Figure
    yardsticks: dict[str, _Times]
    ops: dict[str, _OpTime]


class _Header(Struct):
    format: str
    version: Annotated[int, Meta(ge=1)]


class _File(_Header):
    model: str
    environment: Environment
    seed: Annotated[int, Meta(ge=0)]
    inputs: list[Input]
    fusions: list[_Fusion]
    other_nodes: dict[str, _Count]
    missed: list[_Miss]
    failure: Failure | None
    deterministic: bool
    wrong: str | None
    inputs_digest: str | None
    outputs: dict[str, Extract]
    timing_us: _Timing


def is_baseline(path: Path) -> bool:
    """Without parsing, so that one with a merge conflict is still recognised."""
    try:
        is_object = read_head(path).lstrip().startswith(b"{")
        return is_object and bool(_MARK.search(read_utf8(path, limits.SETTINGS_BYTES)))
    except OtxgraphError:
        return False


def check_writable(path: Path) -> None:
    if path.exists() and not is_baseline(path) and (path.is_dir() or path.stat().st_size):
        raise OtxgraphError(f"{path}: exists and is not a baseline. Choose another name.")


def write_baseline(side: Side, path: Path) -> Path:
    check_writable(path)
    fusions = [unit for unit in side.units if unit.fused]
    file = _File(
        FORMAT,
        VERSION,
        side.model,
        msgspec.structs.replace(side.environment, created=""),
        side.seed,
        side.inputs,
        [_Fusion(u.op, [*u.optimizers], dict(zip(u.nodes, u.ops, strict=True))) for u in fusions],
        dict(sorted(Counter(unit.op for unit in side.units if not unit.fused).items())),
        [
            _Miss(m.optimizer, m.blocker.code, m.blocker.node, m.blocker.message, places)
            for m in sorted(side.missed, key=lambda miss: (miss.optimizer, miss.nodes))
            if m.optimizer != NO_OPTIMIZER and (places := m.places or [m.nodes])
        ],
        side.failure,
        side.deterministic,
        side.wrong,
        side.fed,
        side.outputs,
        _Timing(
            side.environment.created,
            _batched(side.latency_us),
            round(side.inflation_us, 1),
            {name: _batched(times) for name, times in side.yardsticks.items()},
            _op_times(side) if side.profiled else {},
        ),
    )
    return write_atomically(path, _lines(msgspec.to_builtins(file), 2) + "\n")


def _batched(values: Any) -> list[float]:
    """Means of neighbouring replicates, which keep the file small and the interval valid."""
    return rounded(map(np.mean, np.array_split(values, min(len(values), _REPLICATES))), 4)


def _op_times(side: Side) -> dict[str, _OpTime]:
    ops: dict[str, list[Unit]] = {}
    for unit in side.units:
        ops.setdefault(unit.op, []).append(unit)
    return {
        op: _OpTime(
            _batched(np.sum([u.time_us for u in units if u.time_us is not None], axis=0)),
            round(sum(unit.doubt_us for unit in units), 1),
            round(sum(unit.waited_us for unit in units), 1),
            rounded((u.time_us.mean() for u in units if u.fused and u.time_us is not None), 3),
        )
        for op, units in sorted(ops.items())
    }


def _lines(value: Any, depth: int, indent: str = "") -> str:
    """JSON in which the outer ``depth`` containers have a line for each item."""
    inner = indent + "  "
    if depth and value and isinstance(value, dict):
        deeper = {"timing_us": depth, "outputs": depth}
        items = [
            f"{json.dumps(key)}: {_lines(item, deeper.get(key, depth - 1), inner)}"
            for key, item in value.items()
        ]
        return f"{{\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}}}"
    if depth and value and isinstance(value, list) and isinstance(value[0], dict):
        return f"[\n{inner}" + f",\n{inner}".join(map(json.dumps, value)) + f"\n{indent}]"
    return json.dumps(value)


def read_baseline(path: Path) -> Side:
    data = read_utf8(path, limits.SETTINGS_BYTES)
    try:
        content = parse_settings(data)
        if msgspec.convert(content, _Header).version > VERSION:
            raise OtxgraphError(f"{path}: is a baseline from a newer otxgraph. Upgrade otxgraph.")
        return _side(msgspec.convert(content, _File))
    except (ValueError, msgspec.MsgspecError) as error:
        problem = "has a merge conflict" if b"\n<<<<<<<" in data else f"is damaged ({error!s:.200})"
        raise OtxgraphError(
            f"{path}: {problem}. Record it with `otxgraph compare MODEL --save-baseline FILE`."
        ) from error


def _side(file: _File) -> Side:
    timing = file.timing_us
    if sum(file.other_nodes.values()) > 2 * limits.NODES:  # Optimization may add some.
        raise ValueError("it has more nodes than a model may")
    units = [
        Unit(f.op, tuple(f.nodes.values()), tuple(f.nodes), tuple(f.by)) for f in file.fusions
    ] + [Unit(op) for op, count in file.other_nodes.items() for _ in range(count)]
    series = [*timing.yardsticks.values(), *(op.total for op in timing.ops.values())]
    if any(len(times) != len(timing.latency) for times in series):
        raise ValueError("its lists of times differ in length")
    for op, times in timing.ops.items():
        _share_out(times, [unit for unit in units if unit.op == op])
    return Side(
        file.model,
        "baseline",
        msgspec.structs.replace(file.environment, created=timing.recorded),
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
        {name: np.array(times) for name, times in timing.yardsticks.items()},
        None,
        file.failure,
        file.deterministic,
        file.wrong,
        file.inputs_digest,
        file.outputs,
    )


def _share_out(times: _OpTime, units: list[Unit]) -> None:
    """Fusions come first among the units. One that was deleted by hand only blurs the shares."""
    known = times.sites[: sum(unit.fused for unit in units)]
    others = len(units) - len(known)
    rest = max(float(np.mean(times.total)) - sum(known), 0) / max(others, 1)
    weights = np.array([*known, *[rest] * others]) + 1e-9
    for unit, share in zip(units, weights / weights.sum(), strict=True):
        unit.time_us = share * np.array(times.total)
        unit.doubt_us, unit.waited_us = times.doubt / len(units), float(share) * times.waited
