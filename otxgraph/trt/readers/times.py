"""Layer times and inference times: ``--exportProfile``, ``--dumpProfile``, ``--exportTimes``."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import convert

from otxgraph.common.bounds import Count
from otxgraph.trt.engine import Layer

_RECORD = re.compile(
    r', \{ "name" : "(.*)", "timeMs" : [^,]+, "averageMs" : ([^,]+),.* \}\s*', re.S
)
_COUNT = re.compile(r'\s*\{ "count" : (\d{1,18}) \}\s*')
_TABLE = re.compile(r"=== Profile \((\d+) iterations ?\) ===")
_LONGEST_MS = 1e15
_FIGURES = r"((?:\s+-?(?:[\d.]+|nan)){3,4})"


@dataclass(frozen=True)
class LayerTimes:
    """A profile. ``layers`` have only a name and a time."""

    layers: list[Layer]
    iterations: int


def microseconds(ms: Any) -> float:
    """One of trtexec's times, as a number or as text."""
    if type(ms) not in (int, float, str) or not 0 <= float(ms) < _LONGEST_MS:
        raise ValueError(f"a time of {ms!s:.40} ms")
    return round(float(ms) * 1000, 6)


def times_from_text(lines: Sequence[str]) -> LayerTimes | None:
    """A profile in trtexec's own layout, which is not JSON if a name has a quote or a backslash."""
    rows = [line for line in lines if line.strip()]
    if len(rows) < 4 or (rows[0].strip(), rows[-1].strip()) != ("[", "]"):
        return None
    count, records = _COUNT.fullmatch(rows[1]), [_RECORD.fullmatch(row) for row in rows[2:-1]]
    if not count or not all(records):
        return None
    layers = [Layer(row[1], time_us=microseconds(row[2])) for row in records if row]
    return LayerTimes(layers, int(count[1]))


def times_from_json(rows: list[dict[str, Any]]) -> LayerTimes:
    """A profile that was saved again as JSON. Its count is 0 if that record is gone."""
    layers = [
        Layer(_name(row), time_us=microseconds(row["averageMs"]))
        for row in rows
        if "count" not in row or "name" in row
    ]
    count = next((row["count"] for row in rows if "count" in row), 0)
    return LayerTimes(layers, convert(count, Count, strict=False))


def _name(row: dict[str, Any]) -> str:
    """Everything is joined by name, so a null must not become one."""
    if not isinstance(name := row["name"], str):
        raise TypeError(f"a name is {json.dumps(name):.40}")
    return name


def times_from_log(lines: Sequence[str]) -> LayerTimes | None:
    """A log's profile table, which has the name first before TensorRT 8.6 and last since.

    Raises:
        ValueError: The table is cut off, or lacks rows.
    """
    start = next((i for i, line in enumerate(lines) if _TABLE.fullmatch(line)), None)
    if start is None:
        return None
    samples = int(re.findall(r"\d+", lines[start])[0])
    name_first = "".join(lines[start + 1 : start + 2]).startswith("Layer")
    pattern = re.compile(f"(.*?){_FIGURES}" if name_first else rf"{_FIGURES}   (.*)")
    layers, totals = [], []
    for line in filter(None, lines[start + 2 :]):
        found = pattern.fullmatch(" " + line)
        if not found:
            break
        name, figures = found.groups() if name_first else found.groups()[::-1]
        total, mean = map(microseconds, figures.split()[:2])
        totals.append(total)
        # The total has two decimals and the mean four, so over 100 runs the total is the finer.
        layers.append(Layer(name.strip(), time_us=total / samples if samples > 100 else mean))
    if not layers or layers[-1].name != "Total":
        raise ValueError("its profile table has no Total row")
    # Each total is rounded to 10 µs, and trtexec adds them up as 32-bit floats.
    if abs(sum(totals[:-1]) - totals[-1]) > 5 * len(totals) + 0.01 * totals[-1]:
        raise ValueError("the rows of its profile table do not add up to its Total")
    return LayerTimes(layers[:-1], samples)


def compute_times(rows: list[dict[str, Any]]) -> list[float]:
    """The GPU time of each inference."""
    return [microseconds(row["computeMs"]) for row in rows]
