"""``trt partitions``: what ``diff`` and ``explain`` can tell on a provider that compiles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from otxgraph.analysis.diff.history import History
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import CPU
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, make_directory
from otxgraph.common.progress import Progress, silent, within
from otxgraph.model.forms import AnyModel
from otxgraph.profiles.node_table import node_table
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.providers import CUDA, TENSORRT, WEBGPU
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions, SessionSpec
from otxgraph.trt.analysis.partitions import Assignment, add_times, describe
from otxgraph.trt.report.partitions import task_warning, write_partitions
from otxgraph.trt.results import Partitions
from otxgraph.workflows.diff.float16 import Sparing
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.job import job_for
from otxgraph.workflows.timing.latencies import measure_latencies

_WARM_UP, _PROFILED = 3, 10
_BUILD_TIMEOUT_S = 12 * DEFAULT_TIMEOUT_S  # TensorRT is silent while it builds.


def partitions(
    model: AnyModel,
    *,
    provider: str = "tensorrt",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = _BUILD_TIMEOUT_S,
    budget: float | None = None,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Partitions:
    """List the partitions that a provider compiles, their members, and what falls back.

    The arguments are those of :func:`otxgraph.explain`. The model is run only with a ``budget``.
    An :class:`otxgraph.Model` is run on its first sample, and its dataset is not scored.

    Raises:
        OtxgraphError: The model or an argument is unusable.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    options = deployed(options, **session)
    job = job_for(model, options, InputOptions(dims or {}, shapes or {}, inputs, seed))
    if budget is not None:
        check_budget(budget)
    progress("Reading the model", 0)
    with job.open() as runner:
        name = runner.provider.name
        if name in (CPU, CUDA, WEBGPU):
            raise OtxgraphError(f"--provider {provider}: compiles nothing. Use `otxgraph diff`.")
        feed = None if budget is None else job.feed(runner)
        if job.dataset:
            runner.warnings.append(task_warning(sampled=bool(feed) and inputs is None))
        directory = None if output_dir is None else make_directory(output_dir)
        progress("Compiling", 0.1)
        assignment, basic = _assignment(runner), _up_to_basic(runner)
        result = describe(assignment, runner.model, basic, runner.environment(), runner.warnings)
        if feed and budget is not None:
            try:
                node_us = _profile(runner, feed)
                latencies = _time(runner, feed, budget, seed, within(progress, 0.3, 1))
            except WorkerError as error:
                raise OtxgraphError(
                    f"{runner.model.label}: does not run on {name}: {runner.describe(error)}. "
                    "Check the input sizes; `otxgraph diff` lists the partitions without running "
                    "it."
                ) from error
            result = add_times(result, node_us, latencies, feed.inputs)
    if directory:
        write_partitions(result, directory)
    return Partitions(result.model, result.warnings, result)


def _spec(runner: ModelRunner, level: str) -> SessionSpec:
    """TensorRT builds each level's engines once, into a cache in the temporary folder."""
    options = runner.provider.options
    level = runner.levels[-1] if level == "all" else level
    if runner.provider.name == TENSORRT and not any("engine_cache" in key for key in options):
        folder = make_directory(runner.folder / f"engines-{level}")
        options = options | {
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(folder),
        }
    return runner.spec(level, provider_options=options)


def _assignment(runner: ModelRunner) -> Assignment:
    try:
        assignment = runner.assignment(_spec(runner, "all"))
    except WorkerError as error:
        raise OtxgraphError(
            f"{runner.model.label}: {runner.provider.name} cannot load it: "
            f"{runner.describe(error)}. Check --provider-option, or use another --provider."
        ) from error
    if assignment is None:
        raise OtxgraphError(
            f"ONNX Runtime {runner.description.version}: does not tell which nodes "
            "a provider took. Use 1.24 or newer."
        )
    return assignment


def _up_to_basic(runner: ModelRunner) -> History | None:
    """The graphs before any provider takes nodes, which the CPU provider can save."""
    options = replace(runner.options, provider="cpu", device_id=0, provider_options={})
    try:
        with ModelRunner(runner.model, options, runner.folder, runner.worker) as on_cpu:
            levels, _ = record_levels(on_cpu, silent, Sparing(on_cpu).optimize)
    except OtxgraphError:  # As with TensorRT's plugins.
        runner.warnings.append(
            "The CPU provider cannot load this model, so the rewrites at level basic and the "
            "origins of the nodes that they made are unknown."
        )
        return None
    return History(levels[:2], runner.model.graph)


def _profile(runner: ModelRunner, feed: Feed) -> dict[tuple[str, str], float]:
    """Each node's typical host time per inference, by name and op."""
    recording = runner.profile(_spec(runner, "all"), feed, _WARM_UP + _PROFILED)
    keys = [(event.name, event.op) for event in recording.nodes]
    table = node_table(recording, keys, range(_WARM_UP, _WARM_UP + _PROFILED))
    return table.by_node(typical(table.host_us))


def _time(
    runner: ModelRunner, feed: Feed, budget: float, seed: int, progress: Progress
) -> Latencies:
    """Time this provider without and with ORT's optimizers, and the next under its own name."""
    other = CUDA if runner.provider.name == TENSORRT else CPU
    device = {"device_id": runner.provider.options["device_id"]} if other == CUDA else {}
    specs = {level: _spec(runner, level) for level in ("disable", "all")}
    runner.try_running(specs["disable"], feed)
    specs[other] = runner.spec(runner.levels[-1], provider=other, provider_options=device)
    try:
        runner.try_running(specs[other], feed)
    except WorkerError as error:
        runner.warnings.append(f"It does not run on {other}: {runner.describe(error)}.")
        del specs[other]
    configurations = [runner.configuration(key, spec, feed) for key, spec in specs.items()]
    latencies = measure_latencies(configurations, budget, seed=seed, progress=progress)
    runner.warnings += latencies.warnings("all")
    return latencies
