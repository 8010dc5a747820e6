"""The findings as GitHub-flavoured Markdown, short enough for a pull request."""

import re
from collections.abc import Iterable, Sequence

from otxgraph.analysis.results.records import Record
from otxgraph.misses import NO_OPTIMIZER
from otxgraph.report import sentences
from otxgraph.report.page import answer
from otxgraph.report.page.view import View
from otxgraph.report.text import duration, interval, printable, times

_ROWS, _MISSES = 12, 5
# Words that no renderer takes for markup, a mention, a reference, an emoji or an address.
_PLAIN = re.compile(
    r"(?!.*www\.)\(?(?:--|[-+±])?[^\W_]+(?:[-+./,'=_][^\W_]+)*%?\)?[.,:;]?|[-…]", re.I
)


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
        f"### {_text(sentences.headline(result))}",
        _text(answer.bought(result)),
        f"**Next step:** {_advice(answer.next_step(result))}",
        _gains(result) if result["gains"] else "",
        "\n".join(f"- **{title}:** {_text(words)}" for title, words in lines if words),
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
    return _table("Rewrite | Optimizers | Gain | 95% interval | Verdict", "-|-|-:|-:|-", rows)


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
    return _table("Missed fusion | Blocker | Remedy, not timed | At stake", "-|-|-|-:", rows)


def _table(heading: str, alignment: str, rows: Iterable[Sequence[str]]) -> str:
    # Within a table a pipe ends the cell, even inside a code span.
    body = (" | ".join(_text(cell).replace("|", "\\|") for cell in row) for row in rows)
    return "\n".join([f"| {heading} |", f"|{alignment}|", *(f"| {row} |" for row in body)])


def _text(words: str) -> str:
    """Anything unusual goes in a code span, where GitHub neither formats nor notifies."""
    found = re.findall(r"\[[^\[\]]*\]\S*|\S+", printable(words))  # A shape stays in one piece.
    return " ".join(word if _PLAIN.fullmatch(word) else _code(word) for word in found)


def _advice(sentence: str) -> str:
    """Its commands are in backticks already."""
    parts = enumerate(sentence.split("`"))
    return " ".join(filter(None, (_code(printable(p)) if n % 2 else _text(p) for n, p in parts)))


def _code(word: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    return f"{fence} {word} {fence}" if "`" in word else f"`{word}`"
