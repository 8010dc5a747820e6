"""``web`` in the terminal."""

import json
from collections import Counter

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.capture.records import CPU
from otxgraph.common.units import count, duration, interval
from otxgraph.report import sentences
from otxgraph.report.screen import VERDICT_STYLES, gain_cells, say, table
from otxgraph.report.text import tally, times

_ROWS = 8
_RUNS_FOR_P95 = 20


def show_web(console: Console, result: Record) -> None:
    say(console, result["model"], "bold")
    say(console, f"{result['browser']}, {result['environment']['cpu']}")
    if result["inputs"]:
        say(console, sentences.sizes(result))
    for backend in result["backends"]:
        cells = [cell for cell in result["cells"] if cell["backend"] == backend["backend"]]
        console.print()
        _show_cells(console, backend, cells)
        if backend["explanation"]:
            _show_gains(console, backend)
        if backend["times"]:
            _show_times(console, backend["times"])


def _show_cells(console: Console, backend: Record, cells: list[Record]) -> None:
    working = [cell for cell in cells if cell["status"] == "ok"]
    builds = dict.fromkeys(
        f"{cell['framework']} {cell['version'] or ''}".strip()
        + (f" with {count(cell['threads'], 'thread')}" if cell["threads"] else "")
        for cell in working
    )
    pages = [count(backend["pages"], "fresh page")] if working else []
    say(console, f"{backend['backend']}: {', '.join([*builds, *pages]) or 'nothing ran'}", "bold")
    if backend["software_gpu"]:
        say(console, "The GPU is a software one: these times say nothing of a real GPU.", "yellow")
    say(console, backend["gpu"] and f"GPU: {backend['gpu']}", "dim")
    if working:
        headers = ["", ">Nodes", ">Latency", ">p95", ">Gain  ", ">95% interval", "Native outputs"]
        console.print(table(headers, map(_row, working)))
    failures: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        if cell["status"] != "ok":
            failures.setdefault((cell["framework"], cell["message"]), []).append(cell["level"])
    for (framework, message), levels in failures.items():
        every = len(levels) == sum(cell["framework"] == framework for cell in cells)
        where = "" if every else f" at {', '.join(levels)}"
        say(console, f"{framework} on {backend['backend']}{where}: {message}.", "red")
    if wrong := next((c for c in working if c["outputs"] and c["outputs"]["detail"]), None):
        where = f" at {wrong['level']}" if wrong["level"] else ""
        say(
            console,
            f"Outputs differ from native ORT's{where}: {wrong['outputs']['detail']}.",
            "red",
        )
    if versus := backend["against_tfjs"]:
        span = f"(gain {interval(versus['low_us'], versus['high_us'])})"
        if versus["verdict"] == "within_noise":
            say(console, f"ORT and TensorFlow.js differ by less than the noise {span}.")
        else:
            change = f"{duration(abs(versus['gain_us']))} {versus['verdict']}"
            say(console, f"ORT is {change} than TensorFlow.js {span}.")


def _row(cell: Record) -> tuple[list[str], str]:
    row = [f"{cell['framework']} {cell['level'] or ''}", f"{cell['nodes'] or '-'}"]
    outputs = cell["outputs"]
    check = outputs["verdict"] if outputs else ""
    if outputs and outputs["max_abs"] is not None:
        check += f" ({outputs['max_abs']:.2g})"
    if cell["same_as"]:
        return [*row, f"as {cell['same_as']}", "", "", "", check], "dim"
    tail_us = cell["percentiles_us"]["95"] if cell["runs"] >= _RUNS_FOR_P95 else None
    row += [duration(cell["latency_us"]), duration(tail_us)]
    gain = gain_cells(cell) if cell["verdict"] else ["", ""]
    return [*row, *gain, check], VERDICT_STYLES.get(cell["verdict"], "")


def _show_gains(console: Console, backend: Record) -> None:
    explained = backend["explanation"]
    gains = sorted(explained["gains"], key=lambda row: row["verdict"] != "slower")
    doubtful = {kind for level in backend["agreement"] for kind in level["doubtful"]}
    console.print()
    say(console, sentences.headline(explained), "bold")
    rows = [
        (
            [
                times(row["kind"], row["sites"]) + " ?" * (row["kind"] in doubtful),
                ", ".join(row["optimizers"]) or "unknown",
                *gain_cells(row),
            ],
            VERDICT_STYLES[row["verdict"]],
        )
        for row in gains[:_ROWS]
    ]
    if rest := gains[_ROWS:]:
        saved = duration(sum(row["gain_us"] for row in rest), "+")
        rows.append(([count(len(rest), "smaller kind"), "", f"{saved}  ", ""], "dim"))
    if gains:
        rows.append((["remainder", "", *gain_cells(explained["remainder"])], "dim"))
        rows.append((["total", "", *gain_cells(explained["total"])], "bold"))
        console.print(table(["Rewrite", "Optimizers", ">Gain  ", ">95% interval"], rows))
        say(console, "~ within noise" + ", ? not seen in the browser" * bool(doubtful), "dim")
    mapped = min(level["mapped"] for level in backend["agreement"])
    say(console, f"Node time mapped to the model's own nodes: {int(mapped * 1000) / 10:g}%.")
    say(console, sentences.cross_check(explained))
    if slower := next((row for row in gains if row["switch"]), None):
        names = json.dumps(";".join(slower["switch"]))
        say(
            console,
            f"To try it without {slower['kind']}, add the session option "
            f"extra: {{optimization: {{disable_specified_optimizers: {names}}}}}",
        )


def _show_times(console: Console, nodes: list[Record]) -> None:
    """Where the profiler saw the time go, by op type, at the first level and the last."""
    levels = list(dict.fromkeys([nodes[0]["level"], nodes[-1]["level"]]))
    key, kind = ("host_us", "Host") if nodes[0]["gpu_us"] is None else ("gpu_us", "GPU")
    sums: dict[str | None, Counter[str]] = {level: Counter() for level in levels}
    for node in nodes:
        if node["level"] in sums and node[key]:
            sums[node["level"]][node["op"] or node["node"] or "no node"] += node[key]
    largest = (sums[levels[0]] | sums[levels[-1]]).most_common(_ROWS)
    headers = [f">{kind} time" + (f" at {level}" if level else "") for level in levels]
    rows = [([op, *(duration(sums[at].get(op)) for at in levels)], "") for op, _ in largest]
    console.print()
    console.print(table(["Op, as profiled", *headers], rows))
    if kind == "Host":
        say(
            console, "This GPU has no timers: that is the time to submit work, not to do it.", "dim"
        )
    last = [node for node in nodes if node["level"] == levels[-1]]
    if on_cpu := [node["op"] for node in last if node["provider"] == CPU]:
        say(console, f"On the CPU: {tally(on_cpu, 4)}.")
