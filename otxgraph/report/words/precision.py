"""What limits an interval that is still wide, in a sentence."""

import math

from otxgraph.analysis.attribution.account import heading
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.settling import replicates_to_settle, widest
from otxgraph.analysis.attribution.uncertainty import Source
from otxgraph.capture.records import distinct
from otxgraph.common.units import interval

_UNSTEADY = 1.2
_CAUSES = {
    Source.PIECES: "its sites are so small that the cost of calling a session blurs them",
    Source.SHARED_PIECE: "it could only be timed together with other rewrites",
    Source.REMAINDER: "the rows do not add up to the total",
}


def still_wide(analysis: Analysis) -> str | None:
    """For gains that were timed in place: the widest row, and the budget that would settle it."""
    capture, account = analysis.capture, analysis.account
    if not capture.pieces or not (limit := widest(account.gains, account.latency_us)):
        return None
    found = limit.gain.estimate
    kind, span = heading(limit.gain).kind, interval(found.low_us, found.high_us)
    start = f"The gain of {kind} is known only as {span}"
    if limit.source:
        return f"{start}: {_CAUSES[limit.source]}. A larger --budget would not change that."
    cause, remedy = "it varies between processes", "Measure on a quieter machine"
    latencies_us = analysis.latencies.latencies(distinct(capture.levels)[-1][0].name)
    if latencies_us.max() > _UNSTEADY * latencies_us.min():
        runs = interval(latencies_us.min(), latencies_us.max())
        cause = f"the machine's speed changed between processes ({runs} a run)"
    needed = replicates_to_settle(limit.gain, account.latency_us)
    if needed and capture.timing_s:
        budget = math.ceil((needed + 1) * capture.timing_s / len(capture.replicates))
        remedy = f"About --budget {budget} would settle it"
    return f"{start}, as {cause}. {remedy}."
