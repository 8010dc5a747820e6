"""An attachment for Netron, which finds nodes by name, so names are kept exactly."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from otxgraph.analysis.diff.lives import Life
from otxgraph.common.units import duration
from otxgraph.report.page.view import View, fate_of
from otxgraph.report.text import printable, tally
from otxgraph.report.words import explain as words
from otxgraph.report.words import run

_Kind = Literal["model", "node", "value"]


def for_netron(view: View) -> dict[str, str]:
    """For the user's own file: each node's time, and what becomes of it."""
    result = view.result
    metadata = [
        _item("model", "", "otxgraph result", words.headline(result)),
        _item("model", "", "otxgraph measured on", run.setting(result.environment, timed=True)),
        _item("model", "", "otxgraph outputs", words.outputs_checked(result)),
    ]
    metrics = []
    for life, kind, target in _targets(view):
        history, fates = view.lives.history(life), view.lives.fates(life)
        fate = tally(end.op for end in fates) if history else "unchanged"
        fate += f" ({fate_of(life)})" if life.fate and not life.into else ""
        metadata.append(_item(kind, target, "becomes", fate))
        rewrites = (view.lives.transitions[index].rewrite for index in history)
        if optimizers := dict.fromkeys(name for each in rewrites for name in each.optimizers):
            metadata.append(_item(kind, target, "optimizers", ", ".join(optimizers)))
        if (before_us := view.times(view.first).get(life.names[view.first])) is not None:
            metrics.append(_item(kind, target, "time before", duration(before_us)))
        after = [view.times(view.last).get(end.names[view.last]) for end in fates]
        if known := [time_us for time_us in after if time_us is not None]:
            whose = f" for all of {fate}" if history else ""
            metrics.append(_item(kind, target, "time after", duration(sum(known)) + whose))
    attachment = {"signature": "netron:attachment", "metadata": metadata, "metrics": metrics}
    return {"netron.json": json.dumps(attachment)}


def _item(kind: _Kind, target: str, name: str, value: str) -> dict[str, str]:
    return {"kind": kind, "target": target, "name": name, "value": printable(value)}


def _targets(view: View) -> Iterator[tuple[Life, _Kind, str]]:
    """What Netron finds each node by: its name's first line if unique, else its output's."""
    nodes = view.graph(view.first).nodes
    lines = {name: original.partition("\n")[0] for name, original in view.in_file.items()}
    uses = Counter(lines.values())
    for name in nodes:
        if (line := lines.get(name)) and uses[line] == 1:
            yield view.life(view.first, name), "node", line
        elif output := next(filter(None, nodes[name]["outputs"]), None):
            yield view.life(view.first, name), "value", output.partition("\n")[0]
