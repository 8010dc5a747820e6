"""``check`` in words."""

from collections.abc import Iterator

from otxgraph.analysis.check.entries import ENTRIES
from otxgraph.analysis.check.rows import CheckResult, Cure, LevelResult, Place, Workaround
from otxgraph.analysis.outputs import ComparisonRow
from otxgraph.common.units import count, duration
from otxgraph.report.text import figure, listed, tally
from otxgraph.report.words.gains import made_by
from otxgraph.report.words.run import stage
from otxgraph.report.words.source import where

NO_REPRODUCER = "There is no reproducer: a copy of the model does not show the fault."

_STEPS = 3
_ALIKE = 1.15  # One process cannot tell closer latencies apart.
_SIDES = {
    "baseline": "agrees with the unoptimized nodes, not with the rewrite",
    "optimized": "agrees with the rewrite, not with the unoptimized nodes",
    "both": "agrees with both sides at the default tolerance: this is rounding",
    "neither": "agrees with neither side, so it does not settle this",
}


def worst_output(level: LevelResult) -> tuple[str, ComparisonRow]:
    return max(level.outputs.items(), key=lambda item: (not item[1].same, item[1].max_abs or 0))


def symptom(level: LevelResult) -> str:
    """What is wrong with a level, as a clause."""
    if failure := level.failure:
        return f"{stage(failure)} fails: {failure.message}"
    name, found = worst_output(level)
    as_finite = (found.nan, found.inf) == (found.baseline_nan, found.baseline_inf)
    if not (found.max_abs and found.mismatched and as_finite) or found.dtype == "sequence":
        return f"output {name} differs: {found.detail}"
    share = f"{found.mismatched:,} of {count(found.elements, 'element')}"
    text = f"output {name} is {found.detail}, with {share} out of tolerance"
    if "float" in str(found.dtype):
        text += f" (rtol {found.rtol:.2g}, atol {found.atol:.2g})"
    if found.top_changed and found.shape and len(found.shape) < 3:
        rows = found.elements // found.shape[-1]
        text += ", and its top class changes"
        text += f" in {found.top_changed:,} of {rows:,} rows" if rows > 1 else ""
    return text


def blind_spots(level: LevelResult) -> Iterator[str]:
    """A warning for each kind of output whose match says little."""
    same = {name: found for name, found in level.outputs.items() if found.same}
    spots = {
        "mostly NaN or infinity even at disable. Give real values with --inputs": [
            name for name, c in same.items() if c.baseline_nan + c.baseline_inf > c.elements / 2
        ],
        "empty. Give other sizes with --dim, or real values with --inputs": [
            name for name, c in same.items() if c.shape and not c.elements
        ],
        "within the absolute tolerance of zero. Lower --atol": [
            name for name, c in same.items() if not c.identical and (c.largest or 0) < (c.atol or 0)
        ],
    }
    for problem, names in spots.items():
        if names:
            yield f"The match of {listed(names, 1)} says little: the output is {problem}."


def headline(result: CheckResult) -> str:
    if result.verdict == "nondeterministic":
        return "Nondeterministic: outputs vary from run to run even without optimization."
    if result.verdict == "same":
        return "Every level gives the baseline's outputs on these inputs."
    inputs = f", with {result.found_with}" if result.found_with else ""
    return f"At level {result.first_level}{inputs}, {symptom(result.first_faulty)}."


def randomness(result: CheckResult) -> Iterator[str]:
    if result.seeded:
        drawn = tally(node.op for node in result.random_nodes) if result.random_nodes else "they"
        yield f"The model draws random numbers. To compare the levels, {drawn} got seeds."
    if not result.unstable:
        return
    drawn = tally(node.op for node in result.random_nodes)
    cause = f" Random nodes: {drawn}." if result.random_nodes else ""
    yield f"Not compared, as they vary by themselves: {', '.join(result.unstable)}.{cause}"
    if result.verdict == "nondeterministic":
        others = len(result.levels[-1].outputs)
        rest = f", and {count(others, 'other output')} stayed the same" if others else ""
        remedy = "If an input scales the noise, set it to zero with --inputs"
        if not cause:
            remedy = "Try --threads 1, or raise --rtol and --atol"
        yield f"Every level runs{rest}. {remedy}."


def culprit_lines(result: CheckResult) -> Iterator[str]:
    culprits = result.culprits
    if len(culprits) == 1:
        yield f"Culprit: {culprits[0]}."
    elif culprits:
        yield f"Culprits: {', '.join(culprits)}. Each must be disabled."
    if culprits and result.workaround and result.workaround.level != result.levels[-1].level:
        yield f"That is for level {result.workaround.level}. Above it, the fault is gone."
    for culprit, others in result.alternatives.items():
        yield f"In place of {culprit}, disabling {' or '.join(others)} does as well."


def rewrites_at(place: Place) -> str:
    if not place.rewrites:
        return f"{tally(node.op for node in place.after)}, unchanged"
    steps = dict.fromkeys(
        f"{rewrite.kind} by {made_by(rewrite.optimizers)}" for rewrite in place.rewrites
    )
    more = f"; {len(steps) - _STEPS} more" if len(steps) > _STEPS else ""
    return "; ".join([*steps][-_STEPS:]) + more


def change(place: Place) -> str:
    """What became of a place's nodes."""
    before, after = (tally(node.op for node in side) for side in (place.before, place.after))
    if not place.rewrites:
        return f"No rewrite is known there: it is computed by {after}."
    if before == after:
        return f"The rewrite is inside {after}: {rewrites_at(place)}."
    return f"The rewrite: {rewrites_at(place)}, from {before}."


def reference(place: Place) -> str | None:
    found = place.reference
    if found is None:
        return None
    if found.right == "unknown":
        return f"ONNX's reference evaluator could not run it: {found.reason.rstrip('.')}."
    errors = figure(found.baseline_max_abs), figure(found.optimized_max_abs)
    known = f" (off by {errors[0]} before, {errors[1]} after)" if "-" not in errors else ""
    return f"ONNX's reference evaluator {_SIDES[found.right]}{known}."


def place_lines(result: CheckResult) -> Iterator[str]:
    first = result.first_place
    if first is None:
        return
    yield f"First tensor that differs: {first.tensor}, {first.total.detail}."
    yield f"  {change(first)}"
    if first.origin == "new" and first.own:
        yield f"  The error is new: from the baseline's own inputs, {first.own.detail}."
    elif first.origin == "inherited":
        yield "  The error is inherited: this amplifies differences that were within tolerance."
    source = next((place for place in result.places if place.reference), None)
    if source and source is not first:
        yield f"  At {source.tensor}, {rewrites_at(source)} adds {figure(source.own_max_abs)}."
    if source:
        yield f"  {reference(source)}"


def source_line(result: CheckResult) -> str | None:
    return f"In your code: {place}" if (place := where(result, code=True)) else None


def cure(settings: Cure) -> str:
    parts = [f"{key}={value}" for key, value in (settings.config | settings.options).items()]
    if settings.disabled:
        parts.append(f"disabling {' and '.join(settings.disabled)}")
    return ", with ".join(parts) or f"level {settings.level}"


def cost_lines(workaround: Workaround) -> Iterator[str]:
    """Why a config entry helps, and what the workaround and the other cures cost."""
    keys = {key for each in (workaround, *workaround.others) for key in each.config}
    yield from (f"{entry.key}: {entry.cause}" for entry in ENTRIES if entry.key in keys)
    own_us, faulty_us = workaround.latency_us, workaround.faulty_latency_us
    if own_us and faulty_us:
        ratio = own_us / faulty_us
        cost = "about the same" if 1 / _ALIKE < ratio < _ALIKE else f"{ratio:,.1f} times as long"
        yield (
            f"Cost, from a short timing: a run takes {duration(own_us)} against "
            f"{duration(faulty_us)} with the fault, {cost}."
        )
    elif own_us:
        yield f"In a short timing, a run takes {duration(own_us)}."
    for other in workaround.others:
        time = f" ({duration(other.latency_us)})" if other.latency_us else ""
        yield f"Another cure: {cure(other)}{time}."


def reproducer_line(result: CheckResult) -> str | None:
    found = result.reproducer
    if found is None:
        hint = "Add -o DIR for a minimal reproducer and a bug report."
        return None if NO_REPRODUCER in result.warnings else hint
    nodes = found.nodes
    names = ", ".join(f"{n.name} ({n.op})" for n in nodes) if len(nodes) <= 4 else ""
    size = f"{count(len(nodes), 'node')}{'' if found.minimal else ', perhaps fewer'}"
    line = f"The fault shows with {size}: {names or tally(node.op for node in nodes)}."
    if found.confirmed:
        return f"{line} The written script confirmed it. The files hold your weights and values."
    return line if found.files else f"{line} Add -o DIR to write a reproducer."
