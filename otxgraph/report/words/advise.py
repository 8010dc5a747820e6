"""The sentences of ``advise --apply``."""

from collections import Counter
from collections.abc import Sequence

from onnx import ModelProto
from onnx.defs import has

from otxgraph.analysis.advice import AppliedRow, SecondSizeRow
from otxgraph.analysis.statistics import Estimate
from otxgraph.analysis.verdict import LEAST_GAIN, Doubt
from otxgraph.common.groups import grouped
from otxgraph.common.units import abridged, amount, count, duration, interval
from otxgraph.fusions.site import Fix, sentence, session_changes
from otxgraph.model.ops import GLUE
from otxgraph.model.protos import nested, opset_of

_NAMED_OPS = 4


def remedy(fixes: Sequence[Fix]) -> str:
    return sentence(fixes).removesuffix(".")


def replacement(old_ops: Sequence[str], new_ops: Sequence[str]) -> str:
    """What another tool did at one site, by the ops that went and came."""
    gone, added = Counter(old_ops) - Counter(new_ops), Counter(new_ops) - Counter(old_ops)
    if not added:
        return f"{_ops(list(gone))} removed" if gone else f"other {_ops(old_ops)}"
    return f"{_ops(list(gone) or old_ops)} as {_ops(list(added))}"


def _ops(ops: Sequence[str]) -> str:
    names = list(dict.fromkeys(ops))
    main = [name for name in names if name not in GLUE] if len(names) > _NAMED_OPS else names
    return abridged(main or names, _NAMED_OPS)


def no_result(error: str) -> str:
    return f'It stopped with "{error}".' if error else "It had not finished; raise --budget."


def case(where: str) -> str:
    return where or "on the timed inputs"


def winner(baseline: str, default_us: float, gain_us: float) -> str:
    change = f"{duration(default_us)} to {duration(default_us - gain_us)}"
    return f"{default_us / (default_us - gain_us):.2f} times as fast as {baseline}: {change}."


def no_winner(baseline: str, doubt: Doubt, best: Estimate | None, needed_s: int | None) -> str:
    """``best`` is the gain of the best candidate on fresh samples, if there was one."""
    if needed_s is None:
        if best:
            return f"Nothing beats {baseline}: the best candidate did not hold up on fresh samples."
        return f"Nothing beats {baseline}: no change that keeps the outputs gains {LEAST_GAIN:.0%}."
    reasons = []
    if gain := doubt.widest:
        whose = "the best candidate's" if gain == best else "one change's"
        reasons.append(f"{whose} gain is {interval(gain.low_us, gain.high_us)}")
    if doubt.untimed:
        reasons.append(f"there was no time for {count(doubt.untimed, 'change')}")
    return (
        f"Could not tell whether anything beats {baseline}: {', and '.join(reasons)}. "
        f"--budget {needed_s} would be likely to settle it."
    )


def sizes(row: SecondSizeRow) -> str:
    return abridged((f"{fed.name} {'x'.join(map(str, fed.shape))}" for fed in row.inputs), 2)


def second_size(row: SecondSizeRow) -> str:
    gain = f"{duration(row.gain_us, '+')} ({interval(row.low_us, row.high_us)})"
    return f"At {sizes(row)}: {row.speedup:.2f} times as fast, {gain}"


def loss_at_second_size(row: SecondSizeRow) -> str:
    verb = "is" if row.verdict == "slower" else "may be"
    return (
        f"At {sizes(row)} the new model {verb} slower than the original ({row.speedup:.2f} times "
        "as fast). If you use such sizes, run --apply at them with --dim or --shape."
    )


def needs(before: ModelProto, after: ModelProto, nchwc: bool, fixes: Sequence[Fix]) -> list[str]:
    """What the new file needs that the original did not."""
    found = []
    if own := sorted(_unofficial_ops(after) - _unofficial_ops(before)):
        found.append(f"ONNX Runtime, for its own ops: {', '.join(own)}.")
    if opset_of(after) > opset_of(before):
        found.append(f"Opset {opset_of(after)}, where the original has {opset_of(before)}.")
    if nchwc:
        found.append(
            "This kind of CPU and level all for its gain, which comes from ORT's NCHWc kernels. "
            "Elsewhere it gives the same outputs, but may be slower."
        )
    if any(session_changes(fixes)):
        found.append("The session options below for its gain.")
    return found


def _unofficial_ops(model: ModelProto) -> set[str]:
    nodes = nested(model.graph.node)
    return {n.op_type for n in nodes if not has(n.op_type, opset_of(model), n.domain)}


def outputs(applied: AppliedRow) -> str:
    *some, last = applied.validated_on
    cases = " and ".join(filter(None, [", ".join(some), last]))
    if not any(change.lossy for change in applied.changes):
        return f"Its outputs are the original's {cases}."
    error = "are exact" if applied.sqnr_db is None else f"reach {applied.sqnr_db:.1f} dB or more"
    size = f"{amount(applied.size_bytes, 'B')}, from {amount(applied.original_bytes, 'B')}"
    return f"It is lossy, and takes {size}. Its outputs {error} {cases}. Judge it on real data."


def tools(names: Sequence[str]) -> str:
    """Each once, with the model types for which it was run."""
    types = grouped(names, lambda name: name.split()[0])
    listed = (
        tool + (f" ({', '.join(name.split()[1] for name in own)})" if own != [tool] else "")
        for tool, own in types.items()
    )
    return ", ".join(listed)
