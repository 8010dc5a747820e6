"""``explain`` in words, the same in the terminal and on the page."""

from collections import Counter

from otxgraph.analysis.attribution.products import near_misses
from otxgraph.analysis.attribution.rows import DifferenceRow, ExplanationResult, GainRow
from otxgraph.analysis.diff.fates import WIDENED
from otxgraph.capture.misses import Miss
from otxgraph.common.units import count, duration, interval
from otxgraph.report.text import listed, percent, tally, times
from otxgraph.report.words import gains, pair, run
from otxgraph.report.words.source import where

_WORTH_TRYING = 0.01
_LEADING, _TRIFLE = 3, 0.1
_QDQ = "QDQSelectorActionTransformer"
_ON_CPU = {
    "no_kernel": "the provider has no kernel for this op at this opset and with these types",
    "declined": "the provider has a kernel, but not for these attributes or inputs",
    "shape_work": "ORT keeps small work on shapes on the CPU on purpose, as that is faster",
    "requested": "the provider's options ask for the CPU",
    "unknown": "ORT logs no reason",
}
_BOUNDS = {"kernels": "kernels", "launches": "launches", "both": "both launches and kernels"}


def headline(result: ExplanationResult) -> str:
    if result.pair:
        return pair.headline(result)
    total = result.total
    before, after = (result.levels[index].latency_us for index in (0, -1))
    if not result.rewrites:
        before_failure = f" before level {result.failure.level}" if result.failure else ""
        return f"Optimization changes nothing{before_failure}: {duration(before)} per run"
    what = "Optimization" if total.level == "all" else f"Optimization up to {total.level}"
    change = f"{duration(before)} to {duration(after)}"
    if total.verdict == "within_noise":
        return f"{what} changes the time by less than the noise: {change}"
    return f"{what} makes it {gains.ratio(before, after, total.verdict)}: {change}"


def outputs(result: ExplanationResult) -> str | None:
    """Whether the outputs match at each level. None where only the baseline's graph was run."""
    if result.pair:
        return pair.outputs(result, result.pair)
    verdict, differences = result.outputs.verdict, result.outputs.differences
    wrong = next((found for found in differences if not found.same), None)
    if wrong:
        return f"Outputs change from level {wrong.level} on: {wrong.output}, {wrong.detail}."
    if verdict == "nondeterministic":
        return "Outputs were not compared: they vary from run to run even without optimization."
    if not differences:
        return None
    largest = max((found.max_abs or 0 for found in differences), default=0)
    levels = "the levels that work" if verdict == "fails" else "every level"
    caveat = next((f", but hold {found.detail}" for found in differences if found.detail), "")
    return f"Outputs match at {levels} (largest difference {largest:.2g}){caveat}."


def device(result: ExplanationResult) -> list[str]:
    """Kernels, launches, and work that the provider cannot do as the file asks."""
    first, last = result.levels[0], result.levels[-1]
    lines = []
    if last.bound:
        then = f", then {duration(last.kernel_us)} in {last.launches:,.0f}"
        lines.append(
            f"Kernels: {duration(first.kernel_us)} in {first.launches:,.0f} launches"
            f"{then if result.rewrites else ''}. Bound by {_BOUNDS[last.bound]}."
        )
    if fallback := result.cpu_fallback:
        lines.append(
            f"On the CPU: {tally((node.op for node in fallback.nodes), 4)}, causing "
            f"{count(len(fallback.copies), 'copy', 'copies')}."
        )
        for reason, text in _ON_CPU.items():
            if ops := [n.op for n in fallback.nodes if fallback.reasons.get(n.name) == reason]:
                lines.append(f"{tally(ops, 4)}: {text}.")
    widened = sum(
        any(step.detail == WIDENED.detail for step in node.steps) for node in result.lineage.nodes
    )
    if widened:
        lines.append(
            f"This provider runs {count(widened, 'float16 node')} in float32, for lack of kernels."
        )
    return lines


def cross_check(result: ExplanationResult) -> str | None:
    checks = result.ablation
    if not checks:
        return None
    disputed = [
        f"{check.kind} ({interval(check.low_us, check.high_us)})"
        for check in checks
        if not check.agree
    ]
    if disputed:
        return f"Ablation disagrees with the rows on {'; '.join(disputed)}."
    return f"Ablation agrees with the rows on {len(checks)} of {count(len(checks), 'group')}."


def what_if(result: ExplanationResult) -> list[str]:
    """What each ``--disable`` did."""
    lines = []
    for tried in result.what_if:
        without, gain = f"Without {' and '.join(tried.optimizers)}", tried.measured
        if not gain:
            lines.append(f"{without} the model fails: {tried.failure}.")
            continue
        if not tried.changed:
            effect = "the graph is the same"
        elif gain.verdict == "within_noise":
            effect = f"the time changes by less than the noise {gains.span(gain)}"
        else:
            effect = f"it is {duration(abs(gain.gain_us))} {gain.verdict} {gains.span(gain)}"
        parts = [f"{without} {effect}"]
        for label, sites in (("firing instead", tried.instead), ("lost with it", tried.lost)):
            if sites:
                parts.append(f"{label}: {', '.join(times(*pair) for pair in sites.items())}")
        if tried.same_outputs is False:
            parts.append("outputs differ from those at disable")
        lines.append("; ".join(parts) + ".")
    return lines


def missed(result: ExplanationResult) -> str | None:
    """Fusions that nearly applied, those that could save most first."""
    sites: Counter[str] = Counter()
    for miss in near_misses(result.missed):
        sites[miss.optimizer] += miss.sites
    if not sites:
        return None
    names = listed([times(*pair) for pair in sites.items()], 3)
    return f"Missed: {names}. `otxgraph advise` says why, and times the fixes."


def remedy(miss: Miss) -> str:
    """What to change in the graph, and how in the code. Empty if nothing is known."""
    return " ".join(filter(None, [miss.remedy, miss.hint]))


def top_miss(result: ExplanationResult) -> list[str]:
    """Where in the user's code the first missed fusion is, and what to write there instead."""
    miss = next(iter(near_misses(result.missed)), None)
    if not miss or not where(miss):
        return []
    return [f"{miss.optimizer} is missed at {where(miss, code=True)}", *filter(None, [miss.hint])]


def next_step(result: ExplanationResult) -> str | None:
    """The most useful thing to try. The words say whether it has been tried."""
    return _step_after_fault(result) or _step_to_disable(result) or _step_for_idle_gpu(result)


def _step_after_fault(result: ExplanationResult) -> str | None:
    wrong = next((found.level for found in result.outputs.differences if not found.same), None)
    levels = [row.level for row in result.levels]
    search = "`otxgraph check` with the same flags names the optimizer at fault"
    if any(row.level == wrong and _QDQ in row.optimizers for row in result.rewrites):
        return (
            "Quantized kernels start at that level, and round in their own way. Judge the change "
            f"by accuracy on real data (--task, --data); {search}."
        )
    if wrong:
        return f"If that matters, stay at level {levels[levels.index(wrong) - 1]}; {search}."
    return f"Stay at level {levels[-1]}; {search}." if result.failure else None


def _step_to_disable(result: ExplanationResult) -> str | None:
    proven = [t for t in result.what_if if t.verdict == "faster" and t.same_outputs is not False]
    if best := max(proven, key=lambda tried: tried.gain_us or 0, default=None):
        return f"To save {duration(best.gain_us)}, as measured: {best.disable}"
    tested = {name for tried in result.what_if for name in tried.optimizers}
    for row in result.gains:
        if set(row.switch) <= tested:
            continue
        # Disabling an optimizer also gives up whatever it gains elsewhere.
        net_us = sum(other.gain_us for other in result.gains if {*row.switch} & {*other.optimizers})
        if -net_us > _WORTH_TRYING * result.levels[-1].latency_us:
            return (
                f"{row.kind} costs {duration(-row.gain_us)}. Measure the model without it: "
                f"--disable {','.join(row.switch)}"
            )
    return None


def _step_for_idle_gpu(result: ExplanationResult) -> str | None:
    if result.levels[-1].bound != "launches" or not result.environment.gpu:
        return None
    fallback = result.cpu_fallback
    # ORT refuses a CUDA graph for a model with copies to the CPU, or with control flow.
    copies = fallback and fallback.copies
    if fallback and copies and "no_kernel" in fallback.reasons.values():
        return "The GPU mostly waits. Try an export whose ops all have CUDA kernels."
    branches = any(node.op in ("If", "Loop", "Scan") for node in result.lineage.executed)
    if copies or branches or run.has_cuda_graph(result.environment):
        return "The GPU mostly waits. Try a larger batch."
    return "The GPU mostly waits. Try a larger batch, or --provider-option enable_cuda_graph=1."


def leading(result: ExplanationResult) -> list[tuple[int, GainRow]]:
    """The rows of ``gains`` with the largest effect, gain or loss, and their positions.

    A sure effect goes before one that is within noise, unless it is a trifle beside the largest.
    """
    rows = [(index, row) for index, row in enumerate(result.gains) if row.gain_us]
    trifle_us = _TRIFLE * max((abs(row.gain_us) for _, row in rows), default=0)

    def rank(row: GainRow) -> tuple[bool, float]:
        return row.verdict == "within_noise" or abs(row.gain_us) < trifle_us, -abs(row.gain_us)

    rows.sort(key=lambda pair: rank(pair[1]))
    return rows[:_LEADING]


def waterfall_title(result: ExplanationResult) -> str:
    return {
        "faster": "Where the gain comes from",
        "slower": "Where the loss comes from",
        "within_noise": "What each rewrite gains or loses",
    }[result.total.verdict]


def costly(result: ExplanationResult) -> list[tuple[int, GainRow]]:
    return [(index, row) for index, row in enumerate(result.gains) if row.verdict == "slower"]


def saving(result: ExplanationResult) -> str:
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


def outputs_checked(result: ExplanationResult) -> str:
    return outputs(result) or "Not compared: only the baseline's graph was run."


def worst_first(result: ExplanationResult) -> list[DifferenceRow]:
    """Each level's outputs: those that differ, then the others, each by their largest error."""
    return sorted(result.outputs.differences, key=lambda row: (row.same, -(row.max_abs or 0)))


def advice(result: ExplanationResult) -> str:
    """The next step, or else where to look."""
    if result.pair:
        lines = pair.keep_line(result.pair) or ["`otxgraph advise` on B times further changes."]
        return " ".join(lines)
    if step := next_step(result):
        return step
    if result.rewrites and result.total.verdict == "within_noise" and not result.tight:
        return (
            "Measure again on a quiet machine, or with a larger `--budget`, to resolve the total."
        )
    for miss in near_misses(result.missed):
        if miss.remedy and miss.stake_us:
            return (
                f"{miss.optimizer} nearly applies, to nodes that take {duration(miss.stake_us)}. "
                "`otxgraph advise` with the same flags tries the remedy and times it."
            )
    return "`otxgraph advise` with the same flags tries changes to the model and times them."
