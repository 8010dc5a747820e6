"""``trace`` in the terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console

from otxgraph.analysis.trace.rows import (
    KernelTotal,
    NodeTotal,
    ProfileGains,
    RangeTotal,
    RecordingRow,
    TimeGain,
    TraceResult,
)
from otxgraph.common.groups import grouped
from otxgraph.common.units import count, duration
from otxgraph.profiles.events import known_sum
from otxgraph.profiles.formats import FORMATS
from otxgraph.report.screen import TableRow, gain_row, say, sum_row, table
from otxgraph.report.text import shorten, times
from otxgraph.report.words.trace import outside_line

_ROWS = 8
_TITLES = {known.name: known.title for known in FORMATS}
_PLURALS = {"copy": "copies"}
_BASES = {"host": "Profiled latency", "launch": "Profiled latency", "device": "Device time"}
_COUNTERS = {"occupancy_percent": ">Occupancy", "sm_percent": ">SM", "dram_percent": ">DRAM"}


def show_trace(console: Console, result: TraceResult) -> None:
    for index, recording in enumerate(result.recordings):
        nodes = [row for row in result.nodes if row.recording == index]
        if index:
            console.print()
        say(console, ", ".join(recording.files), "bold")
        for line in _summary(recording, nodes):
            say(console, line)
        if outside := outside_line(recording.outside_nodes):
            say(console, outside, "yellow")
        if not result.attribution:
            _show_nodes(console, nodes)
            _show_kernels(console, [row for row in result.by_kernel if row.recording == index])
            _show_ranges(console, [row for row in result.ranges if row.recording == index])
        for note in recording.notes:
            say(console, note, "dim")
    if result.attribution:
        _show_gains(console, result.attribution)


def _summary(recording: RecordingRow, nodes: list[NodeTotal]) -> list[str]:
    parts = []
    if recording.runs:
        parts.append(f"{count(recording.runs, 'inference')} in {duration(recording.run_us)}")
    if nodes:
        providers = Counter(node.provider for node in nodes if node.provider)
        where = [f"{n:,} {name.removesuffix('ExecutionProvider')}" for name, n in providers.items()]
        parts.append(count(len(nodes), "node") + (f" ({', '.join(where)})" if where else ""))
    title = _TITLES[recording.format]
    lines = [f"{title}: {', '.join(parts)}" if parts else title]
    kinds = [
        count(total.launches, kind, _PLURALS.get(kind, ""))
        + ("" if total.duration_us is None else f" in {duration(total.duration_us)}")
        for kind, total in recording.by_kind.items()
    ]
    if kinds:
        lines.append(f"On the device: {', '.join(kinds)}")
    if nodes and recording.unattributed_us:
        setup = recording.setup_us
        lines.append(
            f"{duration(recording.unattributed_us)} of {duration(recording.kernel_us)} "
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


def _show_nodes(console: Console, nodes: list[NodeTotal]) -> None:
    on_device = any(node.device_us for node in nodes)

    def time_us(group: Iterable[NodeTotal]) -> float | None:
        return known_sum(node.device_us if on_device else node.host_us for node in group)

    whole = time_us(nodes)

    def figures(group: list[NodeTotal]) -> list[str]:
        part = time_us(group)
        return [
            duration(known_sum(node.host_us for node in group)),
            duration(known_sum(node.device_us for node in group)),
            _number(known_sum(node.launches for node in group)),
            _number(100 * part / whole if whole and part is not None else None, "%"),
        ]

    by_op = grouped(nodes, lambda node: node.op)
    headers = [">Host", ">Device", ">Launches", ">Share"]
    if 1 < len(by_op) < len(nodes):
        ops = sorted(by_op.values(), key=lambda group: -(time_us(group) or 0))
        rows = [[times(group[0].op or "unknown", len(group)), *figures(group)] for group in ops]
        _top(console, ["Op", *headers], rows, "ops")
    others = max(map(len, by_op), default=0) + (38 if on_device else 19)
    width = max(console.width - others, 20)
    rows = [
        [shorten(node.name, width), node.op, *figures([node])]
        for node in sorted(nodes, key=lambda node: -(time_us([node]) or 0))
    ]
    _top(console, ["Node", "Op", *headers], rows, "nodes")


def _kernel_label(name: str, width: int) -> str:
    """Without the return type and the namespaces, which hide what tells kernels apart."""
    name = re.sub(r"^void |\(anonymous namespace\)::|<?unnamed>::|\b\w+::", "", name)
    return name if len(name) <= width else name[: width - 1] + "…"


def _show_kernels(console: Console, kernels: list[KernelTotal]) -> None:
    groups = grouped(kernels, lambda kernel: kernel.name)
    totals = {name: known_sum(k.duration_us for k in group) for name, group in groups.items()}

    def mean(group: list[KernelTotal], field: str) -> float | None:
        read = [(v, k.duration_us or 1e-3) for k in group if (v := getattr(k, field)) is not None]
        return sum(v * w for v, w in read) / sum(w for _, w in read) if read else None

    counted = any(mean(kernels, field) is not None for field in _COUNTERS)
    width = max(console.width - (44 if counted else 20), 20)
    layers = all(kernel.kind == "layer" for kernel in kernels)
    rows = [
        [
            shorten(name, width) if layers else _kernel_label(name, width),
            "" if layers else _number(sum(kernel.launches for kernel in groups[name])),
            duration(totals[name]),
            *(_number(mean(groups[name], field), "%") for field in _COUNTERS),
        ]
        for name in sorted(groups, key=lambda name: -(totals[name] or 0))
    ]
    noun = "Layer" if layers else "Kernel"
    _top(console, [noun, ">Launches", ">Time", *_COUNTERS.values()], rows, f"{noun.lower()}s")


def _show_ranges(console: Console, ranges: list[RangeTotal]) -> None:
    for kind, title in (("api", "Call"), ("nvtx", "NVTX range")):
        rows = [
            [row.name, _number(row.calls), duration(row.duration_us)]
            for row in sorted(ranges, key=lambda row: -row.duration_us)
            if row.kind == kind
        ]
        _top(console, [title, ">Calls", ">Host"], rows, "rows")


def _show_gains(console: Console, found: ProfileGains) -> None:
    def row(label: str, optimizers: Sequence[str], gain: TimeGain) -> TableRow:
        if measured := gain.measured:
            return gain_row(label, ", ".join(optimizers), measured)
        return [label, ", ".join(optimizers), duration(gain.gain_us, "+") + "  ", "-"], ""

    total, gains = found.total, found.gains
    ends = [
        f"{duration(time_us)} in {side.file}" + (f" (level {side.level})" if side.level else "")
        for time_us, side in ((total.before_us, found.before), (total.after_us, found.after))
    ]
    console.print()
    say(console, f"{_BASES[found.basis]} went from {ends[0]} to {ends[1]}.", "bold")
    # A rewrite that costs time is never among those left out.
    shown = [gain for i, gain in enumerate(gains) if i < _ROWS or gain.verdict == "slower"]
    rows = [row(times(gain.kind, gain.sites), gain.optimizers, gain) for gain in shown]
    if rest := [gain for gain in gains if gain not in shown]:
        rows.append(sum_row(count(len(rest), "smaller kind"), sum(gain.gain_us for gain in rest)))
    rows.append(sum_row("remainder", found.remainder_us))
    rows.append((row("total", [], total)[0], "bold"))
    headers = ["Rewrite", "Optimizers", ">Uncalibrated gain  ", ">Range"]
    kept = [i for i in range(len(headers)) if any(cells[i] for cells, _ in rows)]
    console.print(table([headers[i] for i in kept], [([c[i] for i in kept], s) for c, s in rows]))
    if any(gain.verdict == "within_noise" for gain in (*shown, total)):
        say(console, "~ may be noise, drift or the profiler's own cost", "dim")
