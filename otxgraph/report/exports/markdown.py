"""The findings as GitHub-flavoured Markdown, short enough for a pull request."""

from collections.abc import Sequence

from otxgraph.analysis.results.records import Record
from otxgraph.capture.misses import NO_OPTIMIZER
from otxgraph.common.units import duration, interval
from otxgraph.report import markup, sentences
from otxgraph.report.page import answer
from otxgraph.report.page.view import View
from otxgraph.report.text import times

_ROWS, _MISSES = 12, 5


def as_markdown(view: View) -> dict[str, str]:
    result = view.result
    findings = {
        "Model": result["model"],
        "Failure": sentences.failure(result),
        "Outputs": answer.outputs(result),
        "Tried": " ".join(sentences.what_if(result)),
        "Headroom": result["ceiling"] and result["ceiling"]["sentence"],
        "Measured on": f"{sentences.setting(result)}. {sentences.sizes(result)}.",
        "Device": " ".join(sentences.device(result)),
        "Noise": answer.noise(result),
        "Ablation": sentences.cross_check(result),
    }
    lines = [*findings.items(), *(("Warning", warning) for warning in result["warnings"])]
    blocks = [
        f"### {markup.text(sentences.headline(result))}",
        markup.text(answer.bought(result)),
        f"**Next step:** {markup.with_commands(answer.next_step(result))}",
        _gains(result) if result["gains"] else "",
        "\n".join(f"- **{title}:** {markup.text(words)}" for title, words in lines if words),
        _misses(result["missed"]) if result["missed"] else "",
    ]
    return {"md": "\n\n".join(filter(None, blocks)) + "\n"}


def _gains(result: Record) -> str:
    def cells(label: str, optimizers: Sequence[str], row: Record) -> list[str]:
        figures = duration(row["gain_us"], "+"), interval(row["low_us"], row["high_us"])
        return [label, ", ".join(optimizers), *figures, row["verdict"].replace("_", " ")]

    ranked = sorted(result["gains"], key=lambda row: row["verdict"] != "slower")
    shown, rest = ranked[:_ROWS], ranked[_ROWS:]
    rows = [
        cells(times(row["kind"], row["sites"]), row["optimizers"], row)
        for row in result["gains"]
        if row in shown
    ]
    if rest:
        saved = duration(sum(row["gain_us"] for row in rest), "+")
        rows.append([f"{len(rest)} more", "", saved, "", ""])
    rows += [cells(key, [], result[key]) for key in ("remainder", "total")]
    return markup.table("Rewrite | Optimizers | Gain | 95% interval | Verdict", "-|-|-:|-:|-", rows)


def _misses(missed: Sequence[Record]) -> str:
    rows = [
        [
            times(
                "no optimizer" if row["optimizer"] == NO_OPTIMIZER else row["optimizer"],
                row["sites"],
            ),
            row["blocker"]["message"],
            row["remedy"] or "",
            duration(row["stake_us"]),
        ]
        for row in missed[:_MISSES]
    ]
    return markup.table("Missed fusion | Blocker | Remedy, not timed | At stake", "-|-|-|-:", rows)
