"""``compare`` as Markdown, short enough for a pull request."""

from otxgraph.analysis.compare.rows import CompareResult
from otxgraph.report import markup
from otxgraph.report.words import compare as words


def comparison_markdown(result: CompareResult) -> str:
    fusions, hidden = words.leading_fusions(result)
    notes = [
        f"A: {words.describe(result.a)}",
        f"B: {words.describe(result.b)}",
        words.method(result),
    ]
    notes += [result.outputs.message, *(f"Warning: {w}" for w in result.warnings)]
    rows = [
        [label, "", *cells] if is_sum else ["", label, *cells]
        for label, is_sum, _, cells in words.time_lines(result, brief=True)
    ]
    heading = "Cause | Kind | Nodes | A | B | B's gain | 95% interval"
    blocks = [
        f"### {markup.text(words.headline(result))}",
        "\n".join(f"- **{markup.text(words.gate_line(gate))}**" for gate in result.gates),
        *("\n- ".join(map(markup.text, words.fusion_lines(row))) for row in fusions),
        hidden,
        markup.table(heading, "-|-|-:|-:|-:|-:|-:", rows) if rows else "",
        "\n".join(f"- {markup.text(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
