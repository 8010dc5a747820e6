"""Why a row gains or loses time: the reason first, and then the figures."""

from collections import Counter

from otxgraph.analysis.attribution.mechanism import Mechanism
from otxgraph.analysis.attribution.rows import GainRow
from otxgraph.common.units import amount, count, duration
from otxgraph.report.text import joined

_NAMED_OPS = 4
_MAIN_PART = 1 / 3  # A smaller part of a gain is not given as its reason.


def why(row: GainRow, found: Mechanism) -> str:
    sentences = _reason(row, found), _facts(row, found), _consumers(row.readers_us)
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _facts(row: GainRow, found: Mechanism) -> str:
    figures = found.figures
    old, new, noun = figures.dispatches_before, figures.dispatches_after, "node"
    was, now = amount(figures.bytes_before, "B"), amount(figures.bytes_after, "B")
    if not (old or new):
        return "Its nodes did not run with these inputs"
    if not found.new_us:
        moved = f", which read and wrote {was}" if figures.bytes_before else ""
        return f"It does away with {count(old, 'node call')}{moved}"
    if row.launches_before is not None and row.launches_after is not None:
        old, new, noun = row.launches_before, row.launches_after, "kernel"
    text = f"It runs {count(new, noun)} "
    text += "as before" if old == new else f"instead of {old:,.0f}"
    if not (figures.bytes_before and figures.bytes_after) or was == now:
        return text
    return f"{text}, and reads and writes {now} instead of {was}"


def _consumers(saved_us: float | None) -> str:
    if not saved_us:
        return ""
    change = f"{duration(abs(saved_us))} {'less' if saved_us > 0 else 'more'}"
    return f"The nodes that read its output take {change}, which counts here"


def _reason(row: GainRow, found: Mechanism) -> str:
    def worth(time_us: float | None) -> str:
        if abs(time_us or 0) > abs(row.gain_us):
            return "is enough to explain it"
        return f"accounts for about {duration(abs(time_us or 0))}"

    figures, old_us = found.figures, found.old_us
    match figures.cause:
        case "inserted":
            return f"It has to add {_counted(found.inserted)}, for {duration(figures.inserted_us)}"
        case "folded":
            return "That work is now done once, when the model loads"
        case "removed":
            op = max(old_us, key=old_us.__getitem__)
            mostly = len(old_us) > 1 and old_us[op] > sum(old_us.values()) / 2
            return f"Most of the time saved was in {op}" if mostly else ""
        case "launches":
            return "The device mostly waits for kernels to be launched, so their number counts"
        case "dispatch" if abs(figures.dispatch_us or 0) > _MAIN_PART * abs(row.gain_us):
            return f"The fixed cost of calling a node {worth(figures.dispatch_us)}"
        case "memory":
            change = "Less" if row.gain_us > 0 else "More"
            return f"{change} data goes through memory, which {worth(figures.memory_us)}"
        case "kernel" | "absorbed" if old_us and found.new_us:
            return _convolutions(row, found) or _kernels(row, found)
    return "The effect is within noise" if row.verdict == "within_noise" else ""


def _convolutions(row: GainRow, found: Mechanism) -> str:
    """The convolutions that gain or lose most by ORT's blocked layout."""
    moved = max(found.blocked, key=lambda each: each.gain_us * row.gain_us, default=None)
    if moved is None or moved.gain_us / row.gain_us < _MAIN_PART:
        return ""
    faster = row.gain_us > 0
    ratios = [ratio if faster else 1 / ratio for ratio in moved.speedups]
    low, high = (f"{end:.{0 if end >= 3 else 1}f}" for end in (min(ratios), max(ratios)))
    span = low if low == high else f"{low} to {high}"
    moves, them = ("moves", "it") if len(ratios) == 1 else ("move", "them")
    speed = f"runs {them} {span} times as fast" if faster else f"takes {span} times as long"
    convolutions = count(len(ratios), f"{moved.kind} convolution")
    return f"{convolutions} {moves} to NCHWc, ORT's blocked channel layout, whose kernel {speed}"


def _kernels(row: GainRow, found: Mechanism) -> str:
    old_us, new_us, faster = sum(found.old_us.values()), sum(found.new_us.values()), row.gain_us > 0
    # The gain is measured apart from these times, which could contradict a small one.
    agree = (new_us < old_us) == faster
    times = f": {duration(new_us)} against {duration(old_us)}" if agree else ""
    speed = "faster" if faster else "slower"
    old_ops, (made, *others) = _named(list(found.old_us)), found.new_us
    if others or found.new_ops.total() > row.sites:
        sides = f"({_counted(found.new_ops)}) are {speed} than the old ({_counted(found.old_ops)})"
        return f"The new nodes {sides}{times}"
    if [made] == list(found.old_us):
        return f"The same {made} runs {speed} after the rewrite{times}"
    if found.figures.cause == "absorbed":
        return f"One {made} does the work of {old_ops} in one pass over the data{times}"
    return f"ORT's {made} kernel is {speed} than the {old_ops} that it replaces{times}"


def _counted(ops: Counter[str]) -> str:
    """``12 Add and 6 Transpose``."""
    return _named([f"{number} {op}" for op, number in ops.most_common()])


def _named(ops: list[str]) -> str:
    if len(ops) > _NAMED_OPS + 1:
        return joined([*ops[:_NAMED_OPS], f"{len(ops) - _NAMED_OPS} other ops"])
    return joined(ops)
