"""``advise`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.advice import AdviceResult, baseline_name
from otxgraph.capture.misses import NO_OPTIMIZER, Miss
from otxgraph.common.units import count, duration, interval
from otxgraph.fusions.coverage import may_fuse
from otxgraph.report.screen import say, table
from otxgraph.report.text import figure, times
from otxgraph.report.views.applied import Notes, indented, show_applied
from otxgraph.report.words import run as words
from otxgraph.report.words.source import where

_CHANGES = 3  # Of the interface, for one remedy.
_STYLES = {"recommended": "green", "against": "red"}
_VERDICTS = {"recommended": ": use it", "against": ": do not"}


def show_advice(console: Console, result: AdviceResult) -> None:
    say(console, result.model, "bold")
    threads = result.environment.threads
    running = f", {count(threads, 'thread')}" if threads and result.default_us else ""
    say(console, words.setting(result.environment) + running)
    if result.inputs:
        say(console, words.sizes(result.inputs, result.assumed))
    console.print()
    _show_misses(console, result)
    if result.remedies:
        console.print()
        _show_remedies(console, result)
    elif result.default_nodes is None and any(miss.remedy for miss in result.missed):
        console.print()
        say(console, "These remedies have not been timed, and a fusion can cost time.")
    if result.applied:
        console.print()
        show_applied(console, result.applied)


def _show_misses(console: Console, result: AdviceResult) -> None:
    here = [miss for miss in result.missed if not miss.is_elsewhere]
    elsewhere = result.missed[len(here) :]
    if not here:
        say(console, f"No missed fusion was found{' for this provider' if elsewhere else ''}.")
    for number, miss in enumerate(here, 1):
        _show_miss(console, number, miss)
    if elsewhere:
        console.print()
        say(console, "Only other providers have these fusions:")
    for number, miss in enumerate(elsewhere, len(here) + 1):
        _show_miss(console, number, miss)
    if unknown := may_fuse(result.not_searched):
        console.print()
        say(
            console,
            f"Not searched, as otxgraph has no rule for them: {', '.join(unknown)}.",
            "yellow",
        )


def _show_miss(console: Console, number: int, miss: Miss) -> None:
    blockers = [miss.blocker, *miss.also]
    codes = ", ".join(dict.fromkeys(blocker.code for blocker in blockers))
    name = "No known fusion" if miss.optimizer == NO_OPTIMIZER else miss.optimizer
    stake = f", in nodes that take {duration(miss.stake_us)}" if miss.stake_us else ""
    say(console, f"{number:>2}. {times(name, miss.sites)}: {codes} ({miss.status}){stake}", "bold")
    if place := where(miss, code=True):
        indented(console, place if miss.source else f"In {place}", "dim")
    for blocker in blockers:
        indented(console, f"{blocker.node}: {blocker.message}")
    if miss.remedy:
        indented(console, f"Remedy: {miss.remedy}", "cyan")
    if miss.hint:
        indented(console, miss.hint, "cyan")


def _show_remedies(console: Console, result: AdviceResult) -> None:
    latency = f"{duration(result.default_us)}, " if result.default_us else ""
    nodes = count(result.default_nodes or 0, "node")
    baseline = baseline_name(result.environment.session)
    if result.applied and result.applied.changes + result.applied.rejected:
        say(console, "Each remedy, against the best model at the time that it was tried", "bold")
    else:
        say(console, f"Each remedy alone, against {baseline} ({latency}{nodes})", "bold")
    rows, notes = [], Notes()
    untimed = [r for r in result.remedies if r.outcome == "untimed" and not r.misses]
    for remedy in (each for each in result.remedies if each not in untimed):
        changes = remedy.interface
        more = [f"And {len(changes) - _CHANGES} more."] if len(changes) > _CHANGES else []
        note = " ".join([*changes[:_CHANGES], *more, remedy.detail]).strip()
        cells = [
            remedy.remedy.removesuffix(".") + notes.mark(note),
            ", ".join(str(index + 1) for index in remedy.misses),
            figure(remedy.nodes, ","),
            duration(remedy.gain_us, "+"),
            interval(remedy.low_us, remedy.high_us),
            remedy.outcome.replace("_", " ") + _VERDICTS.get(remedy.advice, ""),
        ]
        rows.append((cells, _STYLES.get(remedy.advice, "")))
    console.print(table(["Remedy", "Miss", ">Nodes", ">Gain", ">95% interval", "Result"], rows))
    notes.show(console)
    if untimed:
        say(console, f"{len(untimed)} more had no time; raise --budget.", "dim")
