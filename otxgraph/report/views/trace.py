"""``trace`` in the terminal."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.analysis.results.trace import known_sum
from otxgraph.common.units import count, duration
from otxgraph.report.screen import VERDICT_STYLES, gain_cells, say, table
from otxgraph.report.text import shorten, times

_ROWS = 8
_TITLES = {
    "ort": "ONNX Runtime profile",
    "ncu": "Nsight Compute",
    "nsys": "Nsight Systems",
    "tensorrt": "TensorRT",
}
_PLURALS = {"copy": "copies"}
_BASES = {"host": "Profiled latency", "launch": "Profiled latency", "device": "Device time"}
_COUNTERS = {"occupancy_percent": ">Occupancy", "sm_percent": ">SM", "dram_percent": ">DRAM"}


def show_trace(console: Console, result: Record) -> None:
    for index, recording in enumerate(result["recordings"]):
        nodes, kernels, ranges = (
            [row for row in result[part] if row["recording"] == index]
            for part in ("nodes", "by_kernel", "ranges")
        )
        if index:
            console.print()
        say(console, ", ".join(recording["files"]), "bold")
        for line in _summary(recording, nodes):
            say(console, line)
        if not result["attribution"]:
            _show_nodes(console, nodes)
            _show_kernels(console, kernels)
            _show_ranges(console, [row for row in ranges if row["kind"] != "session"])
        for note in recording["notes"]:
            say(console, note, "dim")
    if result["attribution"]:
        _show_gains(console, result["attribution"])


def _summary(recording: Record, nodes: list[Record]) -> list[str]:
    parts = []
    if recording["runs"]:
        parts.append(f"{count(recording['runs'], 'inference')} in {duration(recording['run_us'])}")
    if nodes:
        providers = Counter(node["provider"] for node in nodes if node["provider"])
        where = [f"{n:,} {name.removesuffix('ExecutionProvider')}" for name, n in providers.items()]
        parts.append(count(len(nodes), "node") + (f" ({', '.join(where)})" if where else ""))
    title = _TITLES[recording["format"]]
    lines = [f"{title}: {', '.join(parts)}" if parts else title]
    kinds = [
        count(total["launches"], kind, _PLURALS.get(kind, ""))
        + ("" if total["duration_us"] is None else f" in {duration(total['duration_us'])}")
        for kind, total in recording["by_kind"].items()
    ]
    if kinds:
        lines.append(f"On the device: {', '.join(kinds)}")
    if nodes and recording["unattributed_us"]:
        setup = recording["setup_us"]
        lines.append(
            f"{duration(recording['unattributed_us'])} of {duration(recording['kernel_us'])} "
            "belongs to no node" + (f", {duration(setup)} of it to no inference" if setup else "")
        )
    return lines


def _top(console: Console, headers: Sequence[str], rows: list[list[str]], noun: str) -> None:
    """The first rows, without the columns in which nothing is known."""
    if not rows:
        return
    shown = rows if len(rows) <= _ROWS + 1 else rows[:_ROWS]
    kept = [i for i in range(len(headers)) if any(row[i] not in ("", "-") for row in shown)]
    console.print()
    console.print(table([headers[i] for i in kept], [([r[i] for i in kept], "") for r in shown]))
    if len(rows) > len(shown):
        say(console, f"{len(rows) - len(shown):,} more {noun} are in --json.", "dim")


def _number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:,.0f}{unit}"


def _show_nodes(console: Console, nodes: list[Record]) -> None:
    key = "device_us" if any(node["device_us"] for node in nodes) else "host_us"
    whole = sum(node[key] or 0 for node in nodes)

    def figures(row: Record) -> list[str]:
        share = _number(100 * row[key] / whole if whole and row[key] is not None else None, "%")
        return [
            duration(row["host_us"]),
            duration(row["device_us"]),
            _number(row["launches"]),
            share,
        ]

    groups: dict[str, list[Record]] = {}
    for node in nodes:
        groups.setdefault(node["op"], []).append(node)
    ops: list[Record] = [
        {"op": times(op or "unknown", len(group))}
        | {f: known_sum(node[f] for node in group) for f in ("host_us", "device_us", "launches")}
        for op, group in groups.items()
    ]
    headers = [">Host", ">Device", ">Launches", ">Share"]
    if 1 < len(ops) < len(nodes):
        ops.sort(key=lambda row: -(row[key] or 0))
        _top(console, ["Op", *headers], [[row["op"], *figures(row)] for row in ops], "ops")
    others = max(map(len, groups), default=0) + (38 if key == "device_us" else 19)
    width = max(console.width - others, 20)
    rows = [
        [shorten(node["name"], width), node["op"], *figures(node)]
        for node in sorted(nodes, key=lambda node: -(node[key] or 0))
    ]
    _top(console, ["Node", "Op", *headers], rows, "nodes")


def _kernel_label(name: str, width: int) -> str:
    """Without the return type and the namespaces, which hide what tells kernels apart."""
    name = re.sub(r"^void |\(anonymous namespace\)::|<?unnamed>::|\b\w+::", "", name)
    return name if len(name) <= width else name[: width - 1] + "…"


def _show_kernels(console: Console, kernels: list[Record]) -> None:
    groups: dict[str, list[Record]] = {}
    for kernel in kernels:
        groups.setdefault(kernel["name"], []).append(kernel)
    totals = {name: known_sum(k["duration_us"] for k in group) for name, group in groups.items()}

    def mean(group: list[Record], field: str) -> float | None:
        read = [(k[field], k["duration_us"] or 1e-3) for k in group if k[field] is not None]
        return sum(v * w for v, w in read) / sum(w for _, w in read) if read else None

    counted = any(kernel[field] is not None for kernel in kernels for field in _COUNTERS)
    width = max(console.width - (44 if counted else 20), 20)
    layers = all(kernel["kind"] == "layer" for kernel in kernels)
    rows = [
        [
            shorten(name, width) if layers else _kernel_label(name, width),
            "" if layers else _number(sum(kernel["launches"] for kernel in groups[name])),
            duration(totals[name]),
            *(_number(mean(groups[name], field), "%") for field in _COUNTERS),
        ]
        for name in sorted(groups, key=lambda name: -(totals[name] or 0))
    ]
    noun = "Layer" if layers else "Kernel"
    _top(console, [noun, ">Launches", ">Time", *_COUNTERS.values()], rows, f"{noun.lower()}s")


def _show_ranges(console: Console, ranges: list[Record]) -> None:
    for kind, title in (("api", "Call"), ("nvtx", "NVTX range")):
        rows = [
            [row["name"], _number(row["calls"]), duration(row["duration_us"])]
            for row in sorted(ranges, key=lambda row: -row["duration_us"])
            if row["kind"] == kind
        ]
        _top(console, [title, ">Calls", ">Host"], rows, "rows")


def _show_gains(console: Console, found: Record) -> None:
    def row(label: str, optimizers: Sequence[str], gain: Record) -> tuple[list[str], str]:
        style = VERDICT_STYLES.get(gain["verdict"], "")
        return [label, ", ".join(optimizers), *gain_cells(gain)], style

    total, gains = found["total"], found["gains"]
    ends = [
        f"{duration(total[f'{end}_us'])} in {found[end]['file']}"
        + (f" (level {found[end]['level']})" if found[end]["level"] else "")
        for end in ("before", "after")
    ]
    console.print()
    say(console, f"{_BASES[found['basis']]} went from {ends[0]} to {ends[1]}.", "bold")
    # A rewrite that costs time is never among those left out.
    shown = [gain for i, gain in enumerate(gains) if i < _ROWS or gain["verdict"] == "slower"]
    rows = [row(times(gain["kind"], gain["sites"]), gain["optimizers"], gain) for gain in shown]
    if rest := [gain for gain in gains if gain not in shown]:
        saved = duration(sum(gain["gain_us"] for gain in rest), "+")
        rows.append(([count(len(rest), "smaller kind"), "", f"{saved}  ", ""], "dim"))
    rows.append((["remainder", "", duration(found["remainder_us"], "+") + "  ", ""], "dim"))
    rows.append((row("total", [], total)[0], "bold"))
    headers = ["Rewrite", "Optimizers", ">Uncalibrated gain  ", ">Range"]
    kept = [i for i in range(len(headers)) if any(cells[i] for cells, _ in rows)]
    console.print(table([headers[i] for i in kept], [([c[i] for i in kept], s) for c, s in rows]))
    if any("~" in cells[2] for cells, _ in rows):
        say(console, "~ may be noise, drift or the profiler's own cost", "dim")
