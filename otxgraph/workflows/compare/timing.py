"""Timing the last level of one model or of two, each in its own worker, in the same rounds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Capture, Replicate, distinct
from otxgraph.runtime.benchmark import TAKING_TURNS, Sampler, fit_together, gpu_of
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner, Progress
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timing import Variant, unprofiled
from otxgraph.workflows.timing.measure import Measurement

_YARDSTICK = "yardstick"
_SIZE = 256


@dataclass
class Entrant:
    """A model that has run once.

    Attributes:
        yardstick_us: By replicate, the time of a fixed MatMul on the CPU: the machine's speed.
    """

    runner: ModelRunner
    capture: Capture
    feed: Feed
    yardstick_us: list[float] = field(default_factory=list)


def measure_abreast(entrants: Sequence[Entrant], budget: float, progress: Progress) -> Latencies:
    """Add replicates to each capture. The race has the entrants as ``"0"`` and ``"1"``."""
    with ExitStack() as stack:
        cards = [stack.enter_context(gpu_of(entrant.runner)) for entrant in entrants]
        plans, variants = [], []
        feeds: dict[str, dict[str, Any]] = {}
        for index, (entrant, card) in enumerate(zip(entrants, cards, strict=True)):
            runner, capture = entrant.runner, entrant.capture
            if card:
                capture.environment.gpu, capture.environment.driver = card.name, card.driver
            plan = Measurement(runner, capture, entrant.feed, card, last_only=True)
            plans.append(plan)
            variants += [
                replace(v, key=f"{index}:{v.key}", feed=f"{index}:{v.feed}", worker=runner.worker)
                for v in (*plan.variants, _yardstick(runner))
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
        weight_bytes = sum(entrant.runner.model.weight_bytes for entrant in entrants)
        together = all(fit_together(weight_bytes, 3, card) for card in cards)
        sampler = Sampler(first.runner.worker, variants, feeds, first.capture.seed, together, watch)
        replicates: list[Replicate] = []
        race = Latencies(replicates, "0")
        for timed in sampler.replicates(budget, race.all_converged, progress):
            lasts = {CONTROL: timed[f"0:{CONTROL}"]}
            for index, (entrant, plan) in enumerate(zip(entrants, plans, strict=True)):
                own = {variant.key: timed[f"{index}:{variant.key}"] for variant in plan.variants}
                entrant.capture.replicates.append(plan.reduce(own))
                lasts[str(index)] = own[distinct(entrant.capture.levels)[-1][0].name]
                alone = Latencies([unprofiled({_YARDSTICK: timed[f"{index}:{_YARDSTICK}"]})])
                entrant.yardstick_us.append(alone.latency_us(_YARDSTICK))
            replicates.append(unprofiled(lasts))
        if not sampler.together:
            first.runner.warnings.append(TAKING_TURNS)
    return race


def _yardstick(runner: ModelRunner) -> Variant:
    """Baseline files hold this model's time, so to change it is to change their format."""
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [_SIZE, _SIZE]) for n in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], _YARDSTICK, [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    path = runner.folder / "yardstick.onnx"
    path.write_bytes(model.SerializeToString())
    return Variant(_YARDSTICK, SessionSpec(str(path), threads=1), _YARDSTICK)
