"""Timing the last level of one model or of two, each in its own worker, in the same rounds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from otxgraph.analysis.race import Race
from otxgraph.capture import CONTROL, Capture, Replicate, distinct
from otxgraph.runtime.inputs import Feed
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timing import Variant, unprofiled
from otxgraph.workflows.timing.measure import Measurement
from otxgraph.workflows.timing.sampling import TAKING_TURNS, Sampler, card_of, fit_together
from otxgraph.workflows.workspace import Progress, Workspace

_YARDSTICK = "yardstick"
_SIZE = 256


@dataclass
class Entrant:
    """A model that has run once.

    Attributes:
        yardstick_us: By replicate, the time of a fixed MatMul on the CPU: the machine's speed.
    """

    workspace: Workspace
    capture: Capture
    feed: Feed
    yardstick_us: list[float] = field(default_factory=list)


def measure_abreast(entrants: Sequence[Entrant], budget: float, progress: Progress) -> Race:
    """Add replicates to each capture. The race has the entrants as ``"0"`` and ``"1"``."""
    with ExitStack() as stack:
        cards = [stack.enter_context(card_of(entrant.workspace)) for entrant in entrants]
        plans, variants = [], []
        feeds: dict[str, dict[str, Any]] = {}
        for index, (entrant, card) in enumerate(zip(entrants, cards, strict=True)):
            workspace, capture = entrant.workspace, entrant.capture
            if card:
                capture.environment.gpu, capture.environment.driver = card.name, card.driver
            plan = Measurement(workspace, capture, entrant.feed, card, last_only=True)
            plans.append(plan)
            variants += [
                replace(
                    v, key=f"{index}:{v.key}", feed=f"{index}:{v.feed}", worker=workspace.worker
                )
                for v in (*plan.variants, _yardstick(workspace))
            ]
            fed = plan.feeds | {_YARDSTICK: {"x": np.ones((_SIZE, _SIZE), np.float32)}}
            feeds |= {f"{index}:{name}": values for name, values in fed.items()}

        @contextmanager
        def watch() -> Iterator[None]:
            with ExitStack() as watching:
                for entrant, card in zip(entrants, cards, strict=True):
                    if card:
                        watching.enter_context(card.sampling(entrant.capture.gpu_samples))
                yield

        first = entrants[0]
        weight_bytes = sum(entrant.workspace.model.weight_bytes for entrant in entrants)
        together = all(fit_together(weight_bytes, 3, card) for card in cards)
        sampler = Sampler(
            first.workspace.worker, variants, feeds, first.capture.seed, together, watch
        )
        replicates: list[Replicate] = []
        race = Race(replicates, "0")
        for timed in sampler.replicates(budget, race.all_tight, progress):
            lasts = {CONTROL: timed[f"0:{CONTROL}"]}
            for index, (entrant, plan) in enumerate(zip(entrants, plans, strict=True)):
                own = {variant.key: timed[f"{index}:{variant.key}"] for variant in plan.variants}
                entrant.capture.replicates.append(plan.reduce(own))
                lasts[str(index)] = own[distinct(entrant.capture.levels)[-1][0].name]
                alone = Race([unprofiled({_YARDSTICK: timed[f"{index}:{_YARDSTICK}"]})])
                entrant.yardstick_us.append(alone.latency_us(_YARDSTICK))
            replicates.append(unprofiled(lasts))
        if not sampler.together:
            first.workspace.warnings.append(TAKING_TURNS)
    return race


def _yardstick(workspace: Workspace) -> Variant:
    """Baseline files hold this model's time, so to change it is to change their format."""
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [_SIZE, _SIZE]) for n in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], _YARDSTICK, [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    path = workspace.folder / "yardstick.onnx"
    path.write_bytes(model.SerializeToString())
    return Variant(_YARDSTICK, SessionSpec(str(path), threads=1), _YARDSTICK)
