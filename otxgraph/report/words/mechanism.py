"""Why a row gains or loses time, in a sentence."""

from otxgraph.analysis.attribution.mechanism import Mechanism
from otxgraph.analysis.attribution.rows import GainRow
from otxgraph.common.units import amount, count, duration


def why(row: GainRow, found: Mechanism) -> str:
    return f"{_facts(row, found)}{_reason(row, found)}{_consumers(row.readers_us)}."


def _facts(row: GainRow, found: Mechanism) -> str:
    figures = found.figures
    old, new, noun = figures.dispatches_before, figures.dispatches_after, "node"
    was, now = amount(figures.bytes_before, "B"), amount(figures.bytes_after, "B")
    if not (old or new):
        return "Its nodes were not seen to run with these inputs"
    if not found.new_us:
        moved = f" and {was} of traffic" if figures.bytes_before else ""
        return f"Drops {count(old, 'node call')}{moved}"
    if row.launches_before is not None and row.launches_after is not None:
        old, new, noun = row.launches_before, row.launches_after, "kernel"
    text = f"Runs {count(new, noun)} " + ("as before" if old == new else f"instead of {old:,.0f}")
    if figures.bytes_before is None or figures.bytes_after is None:
        return text
    return f"{text} and moves " + (f"the same {now}" if was == now else f"{now} instead of {was}")


def _consumers(saved_us: float | None) -> str:
    if not saved_us:
        return ""
    change = f"{duration(abs(saved_us))} {'less' if saved_us > 0 else 'more'}"
    return f"; the nodes that read its output take {change}, which counts here"


def _reason(row: GainRow, found: Mechanism) -> str:
    def worth(time_us: float | None, verb: str) -> str:
        if abs(time_us or 0) > abs(row.gain_us):
            return "is enough to explain it"
        return f"{verb} about {duration(abs(time_us or 0))}"

    figures, old_us = found.figures, found.old_us
    match figures.cause:
        case "inserted":
            names = ", ".join(f"{number} {op}" for op, number in found.inserted.most_common())
            return f"; what it inserts ({names}) takes {duration(figures.inserted_us)}"
        case "folded":
            return ": that work is now done once, when the model loads"
        case "removed":
            op, op_us = _slowest(old_us)
            mostly = len(old_us) > 1 and op_us > sum(old_us.values()) / 2
            return f"; most of that time was in {op}" if mostly else ""
        case "launches":
            return (
                "; the device mostly waits for the host, so the number of launches is what counts"
            )
        case "dispatch":
            return (
                f"; the fixed cost of calling a node {worth(figures.dispatch_us, 'accounts for')}"
            )
        case "memory":
            enough = worth(figures.memory_us, "is worth")
            return f"; at this device's speed, that difference in traffic {enough}"
        case "kernel" | "absorbed" if old_us and found.new_us:
            return _kernels(row, found)
    return "; the effect is within noise" if row.verdict == "within_noise" else ""


def _kernels(row: GainRow, found: Mechanism) -> str:
    (made, made_us), (was, was_us) = _slowest(found.new_us), _slowest(found.old_us)
    faster, alone = row.gain_us > 0, f"the old {was} alone took {duration(was_us)}"
    if found.figures.cause == "absorbed":
        return f"; {made} does it all in one pass, in {duration(made_us)} where {alone}"
    if faster and len(found.old_us) > 1 and was_us > made_us:
        now = f"the new {made} takes {duration(made_us)}"
        return f"; mostly the kernel is faster: {alone}, and {now}"
    return (
        f"; mostly the kernel is {'faster' if faster else 'slower'}: the new {made} takes "
        f"{duration(made_us)}, against {duration(row.before_us)} for all that it replaces"
    )


def _slowest(times_us: dict[str, float]) -> tuple[str, float]:
    return max(times_us.items(), key=lambda item: item[1])
