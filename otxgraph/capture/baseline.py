"""The baseline file: a model's fusions, outputs and times, as JSON with one line per fusion.

What changes with every recording, the times, comes last. Released baselines must keep opening.
"""

import json
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from otxgraph.capture.misses import Code
from otxgraph.capture.records import Environment, Failure, Input
from otxgraph.common import limits
from otxgraph.common.bounds import Count, Figure
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import write_atomically
from otxgraph.common.reading import parse_settings, read_head, read_utf8
from otxgraph.common.rows import as_json, as_utf8

FORMAT, VERSION = "otxgraph-baseline", 1
_MARK = re.compile(rf'"format"\s*:\s*"{FORMAT}"'.encode())
_Signed = Annotated[float, Meta(ge=-1e18, le=1e18)]  # The profiler's cost was taken off.
_Times = Annotated[list[Annotated[float, Meta(ge=1e-6, le=1e18)]], Meta(min_length=2)]


class Fusion(Struct):
    op: str
    by: list[str]
    nodes: Annotated[dict[str, str], Meta(min_length=1)]


class MissedFusion(Struct):
    optimizer: str
    code: Code
    node: str
    message: str
    places: Annotated[list[Annotated[list[str], Meta(min_length=1)]], Meta(min_length=1)]


class Extract(Struct, omit_defaults=True):
    """A few figures from one tensor.

    Attributes:
        digest: Of the whole, for anything but floats.
        samples: Floats at fixed places, with 0 for those that are not finite.
        blocks: The root mean square of each sixteenth, so that no element goes unseen.
    """

    dtype: str
    shape: tuple[Count, ...]
    digest: str = ""
    not_finite: Count = 0
    samples: list[float] = []
    blocks: list[float] = []
    rtol: Figure = 0.0
    atol: Annotated[float, Meta(ge=0)] = 0.0


class OpTime(Struct):
    """``sites`` has the mean of each of the op's fusions, in order; the rest is shared evenly."""

    total: list[_Signed]
    profiler_error: _Signed = field(name="doubt")
    waited: Figure
    sites: list[_Signed] = []


class Timing(Struct):
    recorded: str
    latency: _Times
    inflation: Figure
    calibration: dict[str, _Times] = field(name="yardsticks")
    ops: dict[str, OpTime]


class _Header(Struct):
    format: str
    version: Annotated[int, Meta(ge=1)]


class Baseline(_Header):
    model: str
    environment: Environment
    seed: Annotated[int, Meta(ge=0)]
    inputs: list[Input]
    fusions: list[Fusion]
    other_nodes: dict[str, Annotated[int, Meta(ge=1, le=10**6)]]
    missed: list[MissedFusion]
    failure: Failure | None
    deterministic: bool
    wrong: str | None
    inputs_digest: str | None
    outputs: dict[str, Extract]
    timing_us: Timing


def is_baseline(path: Path) -> bool:
    """Tell without parsing, so that one with a merge conflict is still recognised."""
    try:
        is_object = read_head(path).lstrip().startswith(b"{")
        return is_object and bool(_MARK.search(read_utf8(path, limits.SETTINGS_BYTES)))
    except OtxgraphError:
        return False


def check_writable(path: Path) -> None:
    if path.exists() and not is_baseline(path) and (not path.is_file() or path.stat().st_size):
        raise OtxgraphError(f"{path}: exists and is not a baseline. Choose another name.")


def write_baseline(baseline: Baseline, path: Path) -> Path:
    check_writable(path)
    return write_atomically(path, _lines(as_utf8(as_json(baseline)), 2) + "\n")


def _lines(value: object, depth: int, indent: str = "") -> str:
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


def read_baseline(path: Path) -> Baseline:
    data = read_utf8(path, limits.SETTINGS_BYTES)
    try:
        content = parse_settings(data)
        if msgspec.convert(content, _Header).version > VERSION:
            raise OtxgraphError(f"{path}: is a baseline from a newer otxgraph. Upgrade otxgraph.")
        baseline = msgspec.convert(content, Baseline)
        if sum(baseline.other_nodes.values()) > 2 * limits.NODES:  # Optimization may add some.
            raise ValueError("it has more nodes than a model may")
        timing = baseline.timing_us
        series = [*timing.calibration.values(), *(op.total for op in timing.ops.values())]
        if any(len(times) != len(timing.latency) for times in series):
            raise ValueError("its lists of times differ in length")
    except (ValueError, msgspec.MsgspecError) as error:
        problem = "has a merge conflict" if b"\n<<<<<<<" in data else f"is damaged ({error!s:.200})"
        raise OtxgraphError(
            f"{path}: {problem}. Record it with `otxgraph compare MODEL --save-baseline FILE`."
        ) from error
    return baseline
