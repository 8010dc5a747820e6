"""Which optimizers are behind a row, and how many rewrites each optimizer takes part in."""

from collections import Counter
from collections.abc import Iterable

from otxgraph.analysis.attribution.account import Heading
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.records import ALWAYS_ON, Capture


def row_key(row: Heading) -> str:
    return f"{row.level}: {row.kind}: {', '.join(row.optimizers)}"


def switch_for(capture: Capture, row: Heading) -> list[str]:
    """What to disable to be rid of a row's rewrites: what was found to, or else all behind them."""
    everyone = [name for name in row.optimizers if name not in ALWAYS_ON]
    return capture.switches.get(row_key(row), everyone)


def sites_by_optimizer(steps: Iterable[Step]) -> Counter[str]:
    return Counter(n for step in steps for r in step.rewrites for n in r.optimizers)
