"""``check`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.check.rows import CheckResult, LevelResult, Place
from otxgraph.common.units import count
from otxgraph.report.screen import say, table
from otxgraph.report.text import figure, shape, shorten
from otxgraph.report.views.dataset import show_dataset
from otxgraph.report.words import check as words
from otxgraph.report.words.check_inputs import also_tried, stale_lines
from otxgraph.report.words.run import setting

_SHOWN = 8
_STYLES = {"same": "", "nondeterministic": "yellow", "differs": "red", "fails": "red"}


def show_check(console: Console, result: CheckResult) -> None:
    say(console, result.model, "bold")
    say(console, setting(result.environment))
    if result.dataset:
        show_dataset(console, result.dataset)
        console.print()
    say(console, _inputs(result))
    console.print()
    headers = ["Level", "Verdict", "Worst output", ">Abs error", ">Rel error", ">Cosine", ">Top-1"]
    rows = [(_row(level), _STYLES[level.verdict]) for level in result.levels]
    console.print(table([*headers, ">NaN, inf"], rows))
    console.print()
    say(console, words.headline(result), f"bold {_STYLES[result.verdict] or 'green'}")
    details = (
        also_tried(result),
        *words.randomness(result),
        *stale_lines(result),
        *words.culprit_lines(result),
        *words.place_lines(result),
        words.source_line(result),
    )
    for line in filter(None, details):
        say(console, line)
    if len(result.places) > 1:
        console.print()
        _show_places(console, result.places)
    if workaround := result.workaround:
        console.print()
        state = "verified" if workaround.verified else "NOT verified"
        say(console, f"Workaround, {state}:", "bold")
        for line in workaround.python.splitlines():
            say(console, f"    {line}")
        for line in words.cost_lines(workaround):
            say(console, line)
        console.print()
        say(console, words.reproducer_line(result))


def _inputs(result: CheckResult) -> str:
    fed = [f"{i.name} {shape(i.shape)} ({i.values})" for i in result.inputs]
    if len(fed) > _SHOWN:
        fed[_SHOWN:] = [f"{len(fed) - _SHOWN} more"]
    return f"Inputs: {', '.join(fed) or 'none'}"


def _row(level: LevelResult) -> list[str]:
    name = "disable, again" if level.level == "disable" else level.level
    if not level.outputs:
        failure = level.failure
        note = f"{failure.kind} at {failure.stage}" if failure else "not compared"
        return [name, level.verdict if failure else "runs", note]
    output, found = words.worst_output(level)
    odd, usual = found.nan + found.inf, found.baseline_nan + found.baseline_inf
    return [
        name,
        "identical" if all(c.identical for c in level.outputs.values()) else level.verdict,
        shorten(output, 40),
        figure(found.max_abs),
        figure(found.max_rel),
        figure(found.cosine, ".6f"),
        figure(found.top1, ".1%"),
        f"{odd:,}" if odd == usual else f"{odd:,}, was {usual:,}",
    ]


def _show_places(console: Console, places: list[Place]) -> None:
    """A table of places. If not all fit, those with a new error are kept."""
    ranked = sorted(range(len(places)), key=lambda index: places[index].origin != "new")
    rows = []
    for place in (places[index] for index in sorted(ranked[:_SHOWN])):
        errors = figure(place.own_max_abs), figure(place.total.max_abs)
        cells = [shorten(place.tensor, 40), words.rewrites_at(place), place.origin, *errors]
        rows.append(([*cells, place.reference.right if place.reference else "-"], ""))
    headers = ["Tensor", "Rewrite", "Origin", ">Own error", ">Total", "Right side"]
    console.print(table(headers, rows))
    if len(places) > _SHOWN:
        say(console, f"{count(len(places) - _SHOWN, 'more place')} in --json.")
