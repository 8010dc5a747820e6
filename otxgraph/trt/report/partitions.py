"""Partitions and what fell back, in the terminal and as a page."""

from pathlib import Path

from rich.console import Console

from otxgraph.analysis.rows import EstimateRow
from otxgraph.common.files import write_atomically
from otxgraph.common.groups import grouped
from otxgraph.common.units import count, duration, interval
from otxgraph.profiles.events import known_sum
from otxgraph.report.screen import say, table
from otxgraph.report.templating import REPORT_FILE, plain_page
from otxgraph.report.text import shape, shorten, tally, times
from otxgraph.trt.analysis.partitions import PartitionsResult, TimedPartitionsResult

_ROWS = 12


def show_partitions(console: Console, result: PartitionsResult) -> None:
    say(console, result.model, "bold")
    say(console, f"ONNX Runtime {result.environment.ort_version}")
    say(console, _headline(result), "bold")
    for headers, rows in _tables(result):
        console.print()
        console.print(table(headers, ((row, "") for row in rows[:_ROWS])))
        if len(rows) > _ROWS:
            say(console, f"{len(rows) - _ROWS} more are in --json.", "dim")
    console.print()
    for line in _notes(result):
        say(console, line)


def write_partitions(result: PartitionsResult, directory: Path) -> None:
    parts = {"headline": _headline(result), "tables": _tables(result), "notes": _notes(result)}
    page = plain_page("partitions.html.j2", result=result, **parts)
    write_atomically(directory / REPORT_FILE, page)


def _headline(result: PartitionsResult) -> str:
    taken = sum(len(part.nodes) for part in result.partitions)
    provider, left = _short(result.environment.provider), len(result.fallback)
    if not taken:
        return f"{provider} takes no node: all {left:,} fall back"
    return (
        f"{provider} takes {taken:,} of {count(taken + left, 'node')} in "
        f"{count(len(result.partitions), 'partition')}; {left or 'none'} fell back"
    )


def task_warning(sampled: bool) -> str:
    """What was not done of a task. ``sampled`` says that its first sample was run."""
    used = "Only its first sample was run, for timing" if sampled else "None of its samples was run"
    return f"The task's dataset is not scored on a provider that compiles. {used}."


def _notes(result: PartitionsResult) -> list[str]:
    """What follows the tables."""
    lines = []
    if isinstance(result, TimedPartitionsResult):
        sizes = ", ".join(f"{row.name} {shape(row.shape)}" for row in result.inputs[:3])
        lines.append(f"A run takes {duration(result.levels[-1].latency_us)} with {sizes}.")
        if against := result.against:
            other = f"{_short(against.provider)} ({duration(against.latency_us)})"
            lines.append(_change(f"Against {other}", against))
        lines.append(_change("ORT's own optimizers, against disable", result.total))
        if result.copies:
            copies = count(result.copies, "copy", "copies")
            lines.append(
                f"The fallback causes {copies} to or from the host: {duration(result.copy_us)}."
            )
        if result.other_us:
            lines.append(f"Nodes that were fused or added later take {duration(result.other_us)}.")
        lines.append("Times in the tables are the host's, under the profiler.")
    if len(result.partitions) > 1 and result.fallback:
        lines.append("Each partition is compiled alone. Replacing the ops between them joins them.")
    if _short(result.environment.provider) == "TensorRT":
        lines.append("Fusions inside a partition are hidden from ORT: see `otxgraph trt process`.")
    return lines


def _tables(result: PartitionsResult) -> list[tuple[list[str], list[list[str]]]]:
    parts = [
        [
            part.name,
            str(len(part.nodes)),
            tally((node.op for node in part.nodes), 4),
            shorten(part.nodes[-1].name, 40),
            duration(part.time_us),
        ]
        for part in result.partitions
    ]
    kinds = grouped(result.fallback, lambda node: (node.op, node.provider))
    left = [
        [
            times(op, len(rows)),
            _short(provider),
            shorten(rows[0].name, 40),
            duration(known_sum(row.time_us for row in rows)),
        ]
        for (op, provider), rows in kinds.items()
    ]
    both = [
        (["Partition", ">Nodes", "Ops", "Such as", ">Time"], parts),
        (["Fell back", "To", "Such as", ">Time"], left),
    ]
    end = None if isinstance(result, TimedPartitionsResult) else -1
    return [(headers[:end], [row[:end] for row in rows]) for headers, rows in both if rows]


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").replace("Tensorrt", "TensorRT")


def _change(label: str, gain: EstimateRow) -> str:
    verdict = gain.verdict.replace("_", " ")
    ends = interval(gain.low_us, gain.high_us)
    return f"{label}: {verdict}, gain {duration(gain.gain_us, '+')} ({ends})."
