"""``--fail-on``: what makes a comparison fail."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from otxgraph.analysis.compare.rows import CompareResult, GateRow, Status
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import count

_SLOWER = re.compile(r"slower(?:=\s*(\d{1,6}(?:\.\d+)?)\s*%)?")
_NAMED = 5
_OUTPUTS: dict[str, Status] = {"same": "pass", "differs": "fail", "unknown": "unknown"}


@dataclass(frozen=True)
class Gate:
    name: Literal["lost-fusion", "slower", "outputs"]
    percent: float = 0.0

    def judge(self, result: CompareResult) -> GateRow:
        """The status is ``unknown`` where there is no evidence."""
        if self.name == "slower":
            return GateRow(f"slower={self.percent:g}%", *_slower(result, self.percent))
        if self.name == "outputs":
            return GateRow(self.name, _OUTPUTS[result.outputs.verdict], result.outputs.message)
        return GateRow(self.name, *_lost(result))


_PLAIN = {gate.name: gate for gate in (Gate("lost-fusion"), Gate("outputs"))}


def parse_gates(texts: str | Iterable[str]) -> list[Gate]:
    gates = []
    for text in [texts] if isinstance(texts, str) else texts:
        for part in (part.strip() for part in text.split(",")):
            if found := _SLOWER.fullmatch(part):
                gates.append(Gate("slower", float(found[1] or 0)))
            elif part in _PLAIN:
                gates.append(_PLAIN[part])
            else:
                raise OtxgraphError(
                    f"--fail-on {text}: no such gate. Use lost-fusion, outputs, or slower=5% "
                    "with its percent sign."
                )
    return list(dict.fromkeys(gates))


def _lost(result: CompareResult) -> tuple[Status, str]:
    sites = [f"{row.kind} at {place.node}" for row in result.lost for place in row.places]
    if not sites:
        return "pass", "No fusion was lost."
    more = f" and {len(sites) - _NAMED} more" if len(sites) > _NAMED else ""
    return "fail", f"{count(len(sites), 'fusion')} lost: {', '.join(sites[:_NAMED])}{more}."


def _slower(result: CompareResult, percent: float) -> tuple[Status, str]:
    total = result.total
    if total is None:
        return "unknown", f"The times are not comparable: {'; '.join(result.incomparable)}."
    change, least, most = (
        -100 * us / total.before_us for us in (total.gain_us, total.high_us, total.low_us)
    )
    message = f"Latency changed by {change:+.1f}% (95% interval {least:+.1f}% to {most:+.1f}%)."
    if least > percent:
        return "fail", message
    if change > percent:
        return "unknown", f"{message} That is not surely over the limit; raise --budget."
    return "pass", message
