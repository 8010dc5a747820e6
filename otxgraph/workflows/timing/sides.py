"""Timing the last level of one model or of two, each in its own worker, in the same rounds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from onnx.parser import parse_model

from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Capture, Replicate, distinct
from otxgraph.common.progress import Progress
from otxgraph.runtime.benchmark import benchmark
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.replicate import unprofiled
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timers import Configuration, Timed
from otxgraph.workflows.timing.latencies import convergence
from otxgraph.workflows.timing.measure import Measurement

_CALIBRATION = "calibration"
_SIZE = 256


@dataclass
class LiveSide:
    """A model that has run once.

    Attributes:
        calibration_us: By replicate, the time of a fixed MatMul on the CPU: the machine's speed.
    """

    runner: ModelRunner
    capture: Capture
    feed: Feed
    outputs: Values
    calibration_us: list[float] = field(default_factory=list)


def measure_sides(sides: Sequence[LiveSide], budget: float, progress: Progress) -> Latencies:
    """Add replicates to each capture. The result has the sides as ``"0"`` and ``"1"``."""
    plans = [Measurement(side.runner, side.capture, side.feed, None) for side in sides]
    configurations = [
        replace(each, key=f"{index}:{each.key}")
        for index, (side, plan) in enumerate(zip(sides, plans, strict=True))
        for each in (*plan.configurations, _calibration(side.runner))
    ]

    def reduce(timed: Mapping[str, Timed]) -> Replicate:
        last_levels = {CONTROL: timed[f"0:{CONTROL}"]}
        for index, (side, plan) in enumerate(zip(sides, plans, strict=True)):
            own = {each.key: timed[f"{index}:{each.key}"] for each in plan.configurations}
            plan.add_replicate(own)
            last_levels[str(index)] = own[distinct(side.capture.levels)[-1][0].name]
            alone = Latencies([unprofiled({_CALIBRATION: timed[f"{index}:{_CALIBRATION}"]})])
            side.calibration_us.append(alone.latency_us(_CALIBRATION))
        return unprofiled(last_levels)

    @contextmanager
    def watch() -> Iterator[None]:
        with ExitStack() as stack:
            for plan in plans:
                stack.enter_context(plan.watch_gpu())
            yield

    timings = benchmark(
        configurations,
        budget,
        convergence("0"),
        seed=sides[0].capture.seed,
        progress=progress,
        reduce=reduce,
        watch=watch,
    )
    sides[0].runner.warnings += timings.warnings
    return Latencies(timings.replicates, "0")


def _calibration(runner: ModelRunner) -> Configuration[SessionSpec]:
    """Baseline files hold this model's time, so to change it is to change their format."""
    tensor, path = f"float[{_SIZE},{_SIZE}]", runner.folder / "calibration.onnx"
    text = f'<ir_version: 7, opset_import: ["": 13]> g ({tensor} x) => ({tensor} y)'
    path.write_bytes(parse_model(text + " { y = MatMul(x, x) }").SerializeToString())
    feed = {"x": np.ones((_SIZE, _SIZE), np.float32)}
    return Configuration(_CALIBRATION, runner, SessionSpec(str(path), threads=1), feed)
