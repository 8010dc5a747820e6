"""``web`` in the terminal."""

import json
from collections import Counter

from rich.console import Console

from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.browser.rows import AgreementRow, BackendRow, CellRow, NodeTimeRow, WebResult
from otxgraph.capture.records import CPU
from otxgraph.common.groups import grouped
from otxgraph.common.units import count, duration
from otxgraph.report.screen import VERDICT_STYLES, gain_cells, say, table
from otxgraph.report.text import tally
from otxgraph.report.views.explain import show_gains
from otxgraph.report.words.explain import cross_check
from otxgraph.report.words.gains import span
from otxgraph.report.words.run import sizes

_ROWS = 8
_RUNS_FOR_P95 = 20


def show_web(console: Console, result: WebResult) -> None:
    say(console, result.model, "bold")
    say(console, f"{result.browser}, {result.environment.cpu}")
    if result.inputs:
        say(console, sizes(result.inputs, result.assumed))
    for backend in result.backends:
        cells = [cell for cell in result.cells if cell.backend == backend.backend]
        console.print()
        _show_cells(console, backend, [cell for cell in cells if cell.status == "ok"])
        _show_failures(console, cells)
        _show_against_tfjs(console, backend)
        if backend.explanation:
            _show_gains(console, backend.explanation, backend.agreement)
        if backend.times:
            _show_times(console, backend.times)


def _show_cells(console: Console, backend: BackendRow, working: list[CellRow]) -> None:
    builds = dict.fromkeys(
        f"{cell.framework} {cell.version or ''}".strip()
        + (f" with {count(cell.threads, 'thread')}" if cell.threads else "")
        for cell in working
    )
    ran = ", ".join([*builds, count(backend.pages, "fresh page")]) if working else "nothing ran"
    say(console, f"{backend.backend}: {ran}", "bold")
    if backend.software_gpu:
        say(console, "The GPU is a software one: these times say nothing of a real GPU.", "yellow")
    if backend.gpu:
        say(console, f"GPU: {backend.gpu}", "dim")
    if working:
        headers = ["", ">Nodes", ">Latency", ">p95", ">Gain  ", ">95% interval", "Native outputs"]
        console.print(table(headers, map(_row, working)))


def _row(cell: CellRow) -> tuple[list[str], str]:
    row = [f"{cell.framework} {cell.level or ''}", f"{cell.nodes or '-'}"]
    check: str = cell.outputs.verdict if cell.outputs else ""
    if cell.outputs and cell.outputs.max_abs is not None:
        check += f" ({cell.outputs.max_abs:.2g})"
    if cell.same_as:
        return [*row, f"as {cell.same_as}", "", "", "", check], "dim"
    tail_us = None
    if cell.percentiles_us and (cell.runs or 0) >= _RUNS_FOR_P95:
        tail_us = cell.percentiles_us["95"]
    row += [duration(cell.latency_us), duration(tail_us)]
    if gain := cell.measured:
        return [*row, *gain_cells(gain), check], VERDICT_STYLES[gain.verdict]
    return [*row, "", "", check], ""


def _show_failures(console: Console, cells: list[CellRow]) -> None:
    """One line for each error, then the first level whose outputs are wrong."""
    failed = (cell for cell in cells if cell.status != "ok")
    for (framework, message), alike in grouped(failed, lambda c: (c.framework, c.message)).items():
        every = len(alike) == sum(cell.framework == framework for cell in cells)
        where = "" if every else f" at {', '.join(cell.level or '' for cell in alike)}"
        say(console, f"{framework} on {cells[0].backend}{where}: {message}.", "red")
    for cell in cells:
        if cell.status == "ok" and cell.outputs and cell.outputs.detail:
            where = f" at {cell.level}" if cell.level else ""
            say(console, f"Outputs differ from native ORT's{where}: {cell.outputs.detail}.", "red")
            break


def _show_against_tfjs(console: Console, backend: BackendRow) -> None:
    gain = backend.against_tfjs
    if gain and gain.verdict == "within_noise":
        say(console, f"ORT and TensorFlow.js differ by less than the noise {span(gain)}.")
    elif gain:
        change = f"{duration(abs(gain.gain_us))} {gain.verdict}"
        say(console, f"ORT is {change} than TensorFlow.js {span(gain)}.")


def _show_gains(
    console: Console, explained: ExplanationResult, agreement: list[AgreementRow]
) -> None:
    console.print()
    show_gains(console, explained, {kind for level in agreement for kind in level.doubtful})
    mapped = min(level.mapped for level in agreement)
    say(console, f"Node time mapped to the model's own nodes: {int(mapped * 1000) / 10:g}%.")
    say(console, cross_check(explained))
    for row in explained.gains:
        if row.switch:
            names = json.dumps(";".join(row.switch))
            say(
                console,
                f"To try it without {row.kind}, add the session option "
                f"extra: {{optimization: {{disable_specified_optimizers: {names}}}}}",
            )
            break


def _show_times(console: Console, nodes: list[NodeTimeRow]) -> None:
    """Where the profiler saw the time go, by op type, at the first level and the last."""
    levels = list(dict.fromkeys([nodes[0].level, nodes[-1].level]))
    on_gpu = nodes[0].gpu_us is not None
    sums: dict[str | None, Counter[str]] = {level: Counter() for level in levels}
    for node in nodes:
        time_us = node.gpu_us if on_gpu else node.host_us
        if node.level in sums and time_us:
            sums[node.level].update({node.op or node.node or "no node": time_us})
    largest = (sums[levels[0]] | sums[levels[-1]]).most_common(_ROWS)
    title = ">GPU time" if on_gpu else ">Host time"
    headers = [f"{title} at {level}" if level else title for level in levels]
    rows = [([op, *(duration(sums[at].get(op)) for at in levels)], "") for op, _ in largest]
    console.print()
    console.print(table(["Op, as profiled", *headers], rows))
    if not on_gpu:
        say(
            console, "This GPU has no timers: that is the time to submit work, not to do it.", "dim"
        )
    last = [node for node in nodes if node.level == levels[-1]]
    if on_cpu := [node.op or "" for node in last if node.provider == CPU]:
        say(console, f"On the CPU: {tally(on_cpu, 4)}.")
