"""The first screen of the page, which also opens the Markdown."""

from otxgraph.analysis.attribution.rows import DifferenceRow, ExplanationResult, GainRow
from otxgraph.common.units import count, duration, interval
from otxgraph.report.text import percent
from otxgraph.report.words import explain as words
from otxgraph.report.words import run

_LEADING, _TRIFLE = 3, 0.1


def leading(result: ExplanationResult) -> list[tuple[int, GainRow]]:
    """The rows of ``gains`` that save most, with their positions.

    A sure gain goes before one that is within noise, unless it is a trifle beside the largest.
    """
    rows = [(index, row) for index, row in enumerate(result.gains) if row.gain_us > 0]
    trifle_us = _TRIFLE * max((row.gain_us for _, row in rows), default=0)

    def rank(row: GainRow) -> tuple[bool, float]:
        return row.verdict != "faster" or row.gain_us < trifle_us, -row.gain_us

    rows.sort(key=lambda pair: rank(pair[1]))
    return rows[:_LEADING]


def costly(result: ExplanationResult) -> list[tuple[int, GainRow]]:
    return [(index, row) for index, row in enumerate(result.gains) if row.verdict == "slower"]


def bought(result: ExplanationResult) -> str:
    """The total with its interval, and the change in nodes."""
    total, first, last = result.total, result.levels[0], result.levels[-1]
    if not result.rewrites:
        return f"The graph keeps its {count(first.nodes, 'node')}."
    low, high = total.low_us, total.high_us
    nodes = f"turns {count(first.nodes, 'node')} into {last.nodes:,}"
    if total.verdict == "within_noise":
        return f"It {nodes}. The 95% interval of the time saved is {interval(low, high)}."
    verb, ends = ("saves", (low, high)) if low > 0 else ("adds", (-high, -low))
    time = f"{duration(abs(total.gain_us))} per inference (95% interval {interval(*ends)})"
    return f"It {verb} {time}, and {nodes}."


def measured_on(result: ExplanationResult) -> str:
    setting = run.setting(result.environment, timed=True)
    return f"{setting}. {run.sizes(result.inputs, result.assumed)}."


def noise(result: ExplanationResult) -> str:
    total, control = result.total, result.control
    margin = percent((total.high_us - total.low_us) / 2, result.levels[0].latency_us)
    known = f"the total is known to ±{margin} of the latency, and " if result.rewrites else ""
    return (
        f"Over {count(result.replicates, 'fresh process', 'fresh processes')}, {known}two "
        f"identical sessions differed by {interval(control.low_us, control.high_us)}."
    )


def outputs(result: ExplanationResult) -> str:
    return words.outputs(result) or "Not compared: only the baseline's graph was run."


def worst_first(result: ExplanationResult) -> list[DifferenceRow]:
    """Each level's outputs: those that differ, then the others, each by their largest error."""
    return sorted(result.outputs.differences, key=lambda row: (row.same, -(row.max_abs or 0)))


def next_step(result: ExplanationResult) -> str:
    """The terminal's advice, or else where to look."""
    if advice := words.next_step(result):
        return advice
    if result.rewrites and result.total.verdict == "within_noise" and not result.tight:
        return (
            "Measure again on a quiet machine, or with a larger `--budget`, to resolve the total."
        )
    for miss in words.near_misses(result):
        if miss.remedy and miss.stake_us:
            return (
                f"{miss.optimizer} nearly applies, to nodes that take {duration(miss.stake_us)}. "
                "`otxgraph advise` with the same flags tries the remedy and times it."
            )
    return "`otxgraph advise` with the same flags tries changes to the model and times them."
