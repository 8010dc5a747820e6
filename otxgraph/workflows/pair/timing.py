"""Timing both sides of a pair: in place where one worker can, and otherwise by profiles."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from otxgraph.analysis.attribution.account import is_converged
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.pair import AFTER, BEFORE
from otxgraph.capture.records import CONTROL, Capture, Replicate, distinct
from otxgraph.common.errors import WorkerError
from otxgraph.common.progress import Progress
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timers import Configuration
from otxgraph.workflows.pair.sides import Side
from otxgraph.workflows.timing.in_place import (
    InPlaceTiming,
    Profiled,
    can_time_in_place,
    kernel_settings,
)
from otxgraph.workflows.timing.latencies import measure_latencies
from otxgraph.workflows.timing.sides import LiveSide, measure_sides

_KEYS = {"0": BEFORE, "1": AFTER, CONTROL: CONTROL}


def share_a_worker(a: Side, b: Side) -> bool:
    one, two = a.runner.options, b.runner.options
    same = (one.python, one.threads) == (two.python, two.threads)
    return same and can_time_in_place(a.runner) and can_time_in_place(b.runner)


def have_same_kernels(a: Side, b: Side) -> bool:
    """Whether a node that both graphs have is run by the same code on both sides."""

    def facts(side: Side) -> object:
        found, spec = side.capture.environment, side.runner.spec(side.level)
        python = side.runner.options.python
        return python, found.provider, found.provider_options, found.threads, kernel_settings(spec)

    return facts(a) == facts(b)


def time_pair(
    capture: Capture,
    sides: Sequence[Side],
    profiled: Sequence[Profiled] | None,
    step: Step,
    budget: float | None,
    progress: Progress,
) -> None:
    """Add replicates to the pair's capture. Without ``profiled``, only the whole is timed."""
    a, b = sides
    whole = [_whole(key, side) for key, side in zip((BEFORE, AFTER), sides, strict=True)]
    if share_a_worker(a, b):
        whole = [replace(each, host=a.runner) for each in whole]
        if profiled and _time_in_place(capture, whole, profiled, step, budget, progress):
            return
    budget = DEFAULT_BUDGET_S if budget is None else budget
    if profiled:
        _time_by_profiles(capture, sides, budget, progress)
    else:
        latencies = measure_latencies(whole, min(budget, _WHOLE_ONLY_S), progress=progress)
        capture.replicates += latencies.replicates
        a.runner.warnings += latencies.benchmark_warnings


_WHOLE_ONLY_S = 10.0


def _whole(key: str, side: Side) -> Configuration[SessionSpec]:
    return side.runner.configuration(key, side.runner.spec(side.level), side.feed)


def _time_in_place(
    capture: Capture,
    whole: Sequence[Configuration[SessionSpec]],
    profiled: Sequence[Profiled],
    step: Step,
    budget: float | None,
    progress: Progress,
) -> bool:
    before, after = profiled
    timing = InPlaceTiming(before.runner, capture, 1)
    after.runner.stop()
    try:
        timing.compare(AFTER, before, after, step)
    except WorkerError as error:
        before.runner.warnings.append(timing.fallback_warning(error))
        return False
    capture.executions = {BEFORE: before.execution, AFTER: after.execution}
    with timing.or_else_nothing():
        timing.run(
            [replace(whole[0], key=CONTROL), *whole],
            {BEFORE: before.profile, AFTER: after.profile},
            budget,
            lambda: is_converged(capture, [step]),
            progress,
        )
    return bool(capture.replicates)


def _time_by_profiles(
    capture: Capture, sides: Sequence[Side], budget: float, progress: Progress
) -> None:
    """Each side is measured in its own worker, and the two records are then made one."""
    live = [LiveSide(side.runner, side.capture, side.feed, side.outputs) for side in sides]
    latencies = measure_sides(live, budget, progress)
    captures = {key: side.capture for key, side in zip((BEFORE, AFTER), sides, strict=True)}
    levels = {key: distinct(own.levels)[-1][0].name for key, own in captures.items()}
    if all(own.executions for own in captures.values()):
        capture.executions = {key: own.executions[levels[key]] for key, own in captures.items()}
        capture.kernel_source = captures[AFTER].kernel_source or captures[BEFORE].kernel_source
        capture.kernel_gap_us = max(own.kernel_gap_us for own in captures.values())
    capture.gpu_samples = captures[AFTER].gpu_samples or captures[BEFORE].gpu_samples
    for index, whole in enumerate(latencies.replicates):
        replicate = Replicate(
            {_KEYS[key]: times for key, times in whole.latency_us.items()},
            waited_us={_KEYS[key]: times for key, times in whole.waited_us.items()},
            serial=[_KEYS[key] for key in whole.serial],
            rounds=whole.rounds,
        )
        for key, own in captures.items() if capture.executions else ():
            _add_profile(replicate, key, own.replicates[index], levels[key], capture)
        capture.replicates.append(replicate)


def _add_profile(replicate: Replicate, key: str, own: Replicate, level: str, pair: Capture) -> None:
    profile = own.profiles[level]
    if pair.kernel_source and profile.device_us is None:  # The CPU, against a device.
        none = [0.0] * len(profile.host_us)
        profile = structs.replace(profile, device_us=none, launches=none, unattributed_us=0.0)
    replicate.profiles[key] = profile
    if level in own.launch_us:
        replicate.launch_us[key] = own.launch_us[level]
    replicate.overhead_us += own.overhead_us / 2
    replicate.dispatch_us, replicate.pause_us = own.dispatch_us, own.pause_us
