"""``explain A B`` in words, the same in the terminal and on the page."""

from collections import Counter
from collections.abc import Iterable

from otxgraph.analysis.attribution.pair_rows import LayerRow, PairRow
from otxgraph.analysis.attribution.rows import ExplanationResult, TimedRewriteRow
from otxgraph.capture.pair import NOT_FINITE_DB, ROUNDING_DB, MatchEvidence
from otxgraph.common.units import count, duration
from otxgraph.report.text import percent, times
from otxgraph.report.words import gains, run

_TOOLS = {
    "nodes_to_exclude": "quantize_dynamic, quantize_static or MatMulNBitsQuantizer",
    "node_block_list": "convert_float_to_float16",
}
_BY: dict[MatchEvidence, str] = {
    "values": "by value",
    "weights": "by weights",
    "topology": "by topology",
    "tensor names": "by name",
    "likeness": "by a guess among equals",
}


def decibels(sqnr_db: float | None) -> str:
    if sqnr_db is None:
        return "-"
    return "not finite" if sqnr_db <= NOT_FINITE_DB else f"{sqnr_db:.1f} dB"


def headline(result: ExplanationResult) -> str:
    before, after = (level.latency_us for level in result.levels)
    change, verdict = f"{duration(before)} to {duration(after)}", result.total.verdict
    if not result.rewrites and verdict == "within_noise":
        return f"B runs the same graph as A: {change}"
    if verdict == "within_noise":
        return f"B's time is within noise of A's: {change}"
    return f"B is {gains.ratio(before, after, verdict)} than A: {change}"


def sides(result: ExplanationResult, pair: PairRow) -> list[str]:
    found = zip((result.model, result.other), (result.environment, pair.environment), strict=True)
    return [
        f"{model}, {count(level.nodes, 'node')} on {run.setting(environment, timed=True)}"
        for (model, environment), level in zip(found, result.levels, strict=True)
    ]


def worst_own(rewrites: Iterable[TimedRewriteRow]) -> float | None:
    return min((row.own_sqnr_db for row in rewrites if row.own_sqnr_db is not None), default=None)


def sites_of(result: ExplanationResult, gain_row: int) -> list[TimedRewriteRow]:
    return [row for row in result.rewrites if row.gain_row == gain_row]


def layer(row: TimedRewriteRow) -> str:
    """Its module, or else its last node."""
    return row.scope or (row.before or row.after)[-1].name


def most_time(result: ExplanationResult) -> str | None:
    row = next((row for row in result.gains if row.verdict != "within_noise"), None)
    if row is None:
        return "No change measurably moves the time." if result.gains else None
    verb = "saves" if row.gain_us > 0 else "costs"
    return f"{times(row.kind, row.sites)} {verb} {duration(abs(row.gain_us))} {gains.span(row)}."


def worst_site(result: ExplanationResult) -> int | None:
    """The rewrite that moves the outputs most where that was measured, or else its own result."""
    if result.pair and (layers := result.pair.keep_in_float32):
        return max(layers, key=lambda row: row.error_share).rewrite
    own = {
        i: row.own_sqnr_db for i, row in enumerate(result.rewrites) if row.own_sqnr_db is not None
    }
    index = min(own, key=own.__getitem__, default=None)
    return index if index is not None and own[index] < ROUNDING_DB else None


def most_error(result: ExplanationResult, pair: PairRow) -> str | None:
    if (index := worst_site(result)) is None:
        return "No change adds more error than float32's rounding." if result.rewrites else None
    row = result.rewrites[index]
    text = f"{row.kind} at {layer(row)}: its own SQNR is {decibels(row.own_sqnr_db)}"
    share = next((each.error_share for each in pair.keep_in_float32 if each.rewrite == index), None)
    return (
        f"{text}, and it causes about {share:.0%} of the outputs' error." if share else f"{text}."
    )


def outputs(result: ExplanationResult, pair: PairRow) -> str:
    verdict, differences = result.outputs.verdict, result.outputs.differences
    if verdict == "nondeterministic":
        return "Outputs were not compared: they vary from run to run."
    if not differences:
        return "Outputs were not compared."
    sqnr = "" if pair.output_sqnr_db is None else f" (SQNR {decibels(pair.output_sqnr_db)})"
    if pair.output_sqnr_db is not None and pair.output_sqnr_db <= NOT_FINITE_DB:
        sqnr = ""
    if wrong := next((found for found in differences if not found.same), None):
        return f"B's output {wrong.output} differs: {wrong.detail}{sqnr}."
    return f"Outputs match{sqnr}."


def overflow(pair: PairRow) -> str | None:
    if not (found := pair.overflow):
        return None
    place = f"{found.node} in {found.scope}" if found.scope else found.node
    return (
        f"The first layer that overflows float16 is {place}: in A its result reaches "
        f"{found.largest:.3g}, and float16 ends at 65,504."
    )


def caveat(result: ExplanationResult, pair: PairRow) -> str | None:
    if not pair.generated_inputs or worst_site(result) is None:
        return None
    return "These errors are on generated inputs, which can mislead. Give real ones with --inputs."


def matching(result: ExplanationResult, pair: PairRow) -> str:
    tally = Counter(match.evidence for match in pair.matches)
    ways = ", ".join(f"{tally[key]:,} {way}" for key, way in _BY.items() if tally[key])
    text = f"Tensors matched: {ways or 'none'}."
    if pair.unmatched_before_us is not None and pair.unmatched_after_us is not None:
        unmatched_us = pair.unmatched_before_us, pair.unmatched_after_us
        a, b = map(percent, unmatched_us, (level.latency_us for level in result.levels))
        text += f" Without a partner: {a} of A's time and {b} of B's."
    if pair.weights_differ:
        text += " The weights differ, so each error is mostly the difference in weights."
    return text


def trade_cells(result: ExplanationResult, row: LayerRow) -> list[str]:
    """Under :data:`TRADE_HEADERS`."""
    recovered = "all" if row.recovered_db is None else f"+{row.recovered_db:.1f} dB"
    together = "exact" if row.output_sqnr_db is None else decibels(row.output_sqnr_db)
    return [
        row.scope or row.nodes[0],
        recovered,
        duration(row.given_up_us),
        together,
        duration(row.all_given_up_us),
    ]


TRADE_HEADERS = "Keep in float32", "Recovers", "Gives up", "Outputs so far", "Time so far"


def trade_note(pair: PairRow) -> str:
    text = "Estimated from each layer's error by itself, best trade first."
    if pair.unweighed:
        text += f" {count(pair.unweighed, 'layer')} with less error of their own were not tried."
    return text


def kept_layers(pair: PairRow) -> list[LayerRow]:
    return [row for row in pair.keep_in_float32 if {*row.nodes} <= {*pair.nodes_to_keep}]


def keep_line(pair: PairRow) -> tuple[str, str] | None:
    """What to pass to ORT's tool, and that as Python."""
    if not (pair.argument and pair.nodes_to_keep):
        return None
    kept = kept_layers(pair)
    effect = "To keep that layer in float32"
    if kept and not pair.overflow:
        share, time_us = sum(row.error_share for row in kept), sum(r.given_up_us or 0 for r in kept)
        cost = f"for about {duration(time_us)}" if time_us > 0 else "at no cost in time"
        effect = f"To remove about {share:.0%} of the error's power {cost}"
    return f"{effect}, give {_TOOLS[pair.argument]}:", f"{pair.argument}={pair.nodes_to_keep!a}"
