"""The findings as GitHub-flavoured Markdown, short enough for a pull request."""

from collections.abc import Sequence

from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.capture.misses import NO_OPTIMIZER, Miss
from otxgraph.common.units import duration, interval
from otxgraph.report import markup
from otxgraph.report.page.view import View
from otxgraph.report.sharing import without_home
from otxgraph.report.text import times
from otxgraph.report.words import explain as words
from otxgraph.report.words import gains, hot_spots, run
from otxgraph.report.words import pair as pair_words

_ROWS, _MISSES = 12, 5


def as_markdown(view: View) -> dict[str, str]:
    result, slowest = without_home(view.result), hot_spots.slowest_module(view.result)
    pair = result.pair
    findings = {
        "Model": result.model,
        "Against": result.other,
        "Failure": run.failure(result.failure),
        "Outputs": words.outputs_checked(result),
        "Error": pair_words.most_error(result, pair) if pair else None,
        "Overflow": pair_words.overflow(pair) if pair else None,
        "Matching": (pair.problem or pair_words.matching(result, pair)) if pair else None,
        "Tried": " ".join(words.what_if(result)),
        "Slowest module": f"{slowest.name}, {slowest.time}." if slowest else None,
        "Headroom": result.ceiling.sentence if result.ceiling else None,
        "Measured on": words.measured_on(result),
        "Device": " ".join(words.device(result)),
        "Noise": words.noise(result),
        "Ablation": words.cross_check(result),
    }
    lines = [*findings.items(), *(("Warning", warning) for warning in result.warnings)]
    blocks = [
        f"### {markup.text(words.headline(result))}",
        markup.text(words.saving(result)),
        markup.with_commands(hot_spots.dominant(result) or ""),
        f"**Next step:** {markup.with_commands(words.advice(result))}",
        _gains(result) if result.gains else "",
        "\n".join(f"- **{title}:** {markup.text(line)}" for title, line in lines if line),
        _misses(result.missed) if result.missed else "",
    ]
    return {"md": "\n\n".join(filter(None, blocks)) + "\n"}


def _gains(result: ExplanationResult) -> str:
    def cells(label: str, optimizers: Sequence[str], row: gains.Measured) -> list[str]:
        figures = duration(row.gain_us, "+"), interval(row.low_us, row.high_us)
        return [label, ", ".join(optimizers), *figures, row.verdict.replace("_", " ")]

    shown, rest = gains.fold(result.gains, _ROWS)
    rows = [cells(times(row.kind, row.sites), row.optimizers, row) for row in shown.values()]
    if rest:
        label, gain_us = gains.folded(rest)
        rows.append([label, "", duration(gain_us, "+"), "", ""])
    rows += [cells("remainder", [], result.remainder), cells("total", [], result.total)]
    return markup.table("Rewrite | Optimizers | Gain | 95% interval | Verdict", "-|-|-:|-:|-", rows)


def _misses(missed: Sequence[Miss]) -> str:
    rows = [
        [
            times("no optimizer" if row.optimizer == NO_OPTIMIZER else row.optimizer, row.sites),
            row.blocker.message,
            words.remedy(row).replace("`", ""),
            duration(row.stake_us),
        ]
        for row in missed[:_MISSES]
    ]
    heading = "Missed fusion | Blocker | Remedy, not timed | Time in these nodes"
    return markup.table(heading, "-|-|-|-:", rows)
