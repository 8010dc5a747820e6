"""``--fail-on``: what makes a comparison fail."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from otxgraph.analysis.results.records import Record
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import count

_SLOWER = re.compile(r"slower(?:=\s*(\d{1,6}(?:\.\d+)?)\s*%)?")
_NAMED = 5


@dataclass(frozen=True)
class Gate:
    name: str
    percent: float = 0.0

    def judge(self, result: Record) -> Record:
        """``status`` is ``pass``, ``fail``, or ``unknown`` where there is no evidence."""
        if self.name == "slower":
            label, (status, message) = f"slower={self.percent:g}%", _slower(result, self.percent)
        else:
            judge = _outputs if self.name == "outputs" else _lost
            label, (status, message) = self.name, judge(result)
        return {"gate": label, "status": status, "message": message}


def parse_gates(texts: str | Iterable[str]) -> list[Gate]:
    gates = []
    for text in [texts] if isinstance(texts, str) else texts:
        for part in (part.strip() for part in text.split(",")):
            if found := _SLOWER.fullmatch(part):
                gates.append(Gate("slower", float(found[1] or 0)))
            elif part in ("lost-fusion", "outputs"):
                gates.append(Gate(part))
            else:
                raise OtxgraphError(
                    f"--fail-on {text}: no such gate. Use lost-fusion, outputs, or slower=5% "
                    "with its percent sign."
                )
    return list(dict.fromkeys(gates))


def _lost(result: Record) -> tuple[str, str]:
    sites = [(row["kind"], site) for row in result["lost"] for site in row["places"]]
    if not sites:
        return "pass", "No fusion was lost."
    named = [f"{kind} at {site['node']}" for kind, site in sites[:_NAMED]]
    more = f" and {len(sites) - _NAMED} more" if len(sites) > _NAMED else ""
    return "fail", f"{count(len(sites), 'fusion')} lost: {', '.join(named)}{more}."


def _slower(result: Record, percent: float) -> tuple[str, str]:
    total = result["total"]
    if total is None:
        return "unknown", f"The times are not comparable: {'; '.join(result['incomparable'])}."
    change, least, most = (
        -100 * total[key] / total["before_us"] for key in ("gain_us", "high_us", "low_us")
    )
    message = f"Latency changed by {change:+.1f}% (95% interval {least:+.1f}% to {most:+.1f}%)."
    if least > percent:
        return "fail", message
    if change > percent:
        return "unknown", f"{message} That is not surely over the limit; raise --budget."
    return "pass", message


def _outputs(result: Record) -> tuple[str, str]:
    outputs = result["outputs"]
    status = {"same": "pass", "differs": "fail"}.get(outputs["verdict"], "unknown")
    return status, outputs["message"]
