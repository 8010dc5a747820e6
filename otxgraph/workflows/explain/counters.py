"""``--ncu``: hardware counters for the kernels of the first and the last level."""

from otxgraph.capture.records import Capture, distinct
from otxgraph.common.errors import OtxgraphError
from otxgraph.profiles.counters import check_same_launches
from otxgraph.runtime.gpu.ncu import count_kernels, find_ncu
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import CUDA
from otxgraph.runtime.runner import ModelRunner


def require_ncu(runner: ModelRunner) -> str:
    """Find ncu, or fail before any time is spent."""
    program = find_ncu()
    if program is None:
        raise OtxgraphError("--ncu: ncu was not found. Install Nsight Compute and put it on PATH.")
    if runner.provider.name != CUDA:
        raise OtxgraphError(f"--ncu: needs --provider cuda, and this is {runner.provider.name}.")
    return program


def record_counters(runner: ModelRunner, capture: Capture, feed: Feed, program: str) -> None:
    """Add counters to the capture's kernels. A failure costs only the counters.

    ncu replays and serializes kernels, so its durations are not asked for.
    """
    runner.stop()
    levels = distinct(capture.levels)
    for name in dict.fromkeys([levels[0][0].name, levels[-1][0].name]):
        try:
            if name not in capture.executions:
                raise OtxgraphError("there are no kernel times to join them to")
            kernels = [k for k in capture.executions[name].kernels if k.kind == "kernel"]
            spec = runner.spec(name)
            counted = count_kernels(program, runner.options, runner.folder, spec, feed.values)
            check_same_launches([k.name for k in kernels], [name for name, _ in counted])
        except OtxgraphError as error:
            capture.warnings.append(
                f"--ncu: no counters at level {name}: {str(error).rstrip('.')}."
            )
            return
        for kernel, (_, counters) in zip(kernels, counted, strict=True):
            kernel.counters = counters
