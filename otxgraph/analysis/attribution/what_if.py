"""What disabling some optimizers does: to the time, and to the other optimizers."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.records import Record
from otxgraph.capture.records import ALWAYS_ON, Capture, distinct, what_if_key


def disabling(optimizers: Sequence[str]) -> str:
    """The line of Python that switches them off. ORT splits the setting on semicolons."""
    key, names = "optimization.disable_specified_optimizers", json.dumps(";".join(optimizers))
    return f'options.add_session_config_entry("{key}", {names})'


def row_key(gain: Gain) -> str:
    return f"{gain.level}: {gain.kind}: {', '.join(gain.optimizers)}"


def switch_for(capture: Capture, gain: Gain) -> list[str]:
    """What to disable to be rid of a row's rewrites: what was found to, or else all behind them."""
    everyone = [name for name in gain.optimizers if name not in ALWAYS_ON]
    return capture.switches.get(row_key(gain), everyone)


def sites_by_optimizer(steps: Iterable[Step]) -> dict[str, int]:
    return dict(Counter(n for step in steps for r in step.rewrites for n in r.optimizers))


def what_if_records(capture: Capture, steps: Sequence[Step], race: Latencies) -> list[Record]:
    """Each gain is against the last level, so ``faster`` says to disable them."""
    last = distinct(capture.levels)[-1][0].name
    usual = Counter(sites_by_optimizer(steps))
    records = []
    for index, tried in enumerate(capture.what_ifs):
        sites = usual if tried.failure else Counter(tried.sites)
        variant = what_if_key(index) if tried.changed else last
        figures: Record = {**race.gain(last, variant).to_dict()}
        figures["latency_us"] = race.latency_us(variant)
        records.append(
            {
                "optimizers": tried.disabled,
                "changed": tried.changed,
                "nodes": tried.nodes,
                "sites": sum(usual[name] for name in tried.disabled),
                "lost": {n: k for n, k in (usual - sites).items() if n not in tried.disabled},
                "instead": dict(sites - usual),
                "same_outputs": tried.same_outputs,
                "failure": tried.failure,
                "disable": disabling(tried.disabled),
            }
            | (dict.fromkeys(figures) if tried.failure else figures)
        )
    return records
