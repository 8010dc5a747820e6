"""``trt partitions``: what ``diff`` and ``explain`` can tell on a provider that compiles."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from otxgraph.analysis.results.records import Record
from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import CPU
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, make_directory
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.runtime.benchmark import fit_together
from otxgraph.runtime.inputs.feed import Feed, InputOptions, make_feed
from otxgraph.runtime.providers import CUDA, TENSORRT, WEBGPU
from otxgraph.runtime.runner import ModelRunner, Progress, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions, SessionSpec
from otxgraph.runtime.timing import Variant
from otxgraph.trt.analysis.partitions import Partitions, add_times, describe
from otxgraph.trt.report.partitions_page import write_page
from otxgraph.workflows.diff.run import diff
from otxgraph.workflows.timing.unprofiled import race

_WARM_UP, _PROFILED = 3, 10
_BUILD_TIMEOUT_S = 12 * DEFAULT_TIMEOUT_S  # TensorRT is silent while it builds.


def partitions(
    model: StrPath,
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
) -> Partitions:
    """List the partitions that a provider compiles, their members, and what falls back.

    The arguments are those of :func:`otxgraph.explain`. The model is run only with a ``budget``.

    Raises:
        OtxgraphError: The model or an argument is unusable.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    if budget is not None and not 0 <= budget < 1e6:
        raise OtxgraphError(f"--budget {budget}: must be a number of seconds, 0 or more.")
    progress("Reading the model", 0)
    with open_runner(model, options) as runner:
        name, label, warnings = runner.provider.name, runner.model.label, runner.warnings
        if name in (CPU, CUDA, WEBGPU):
            raise OtxgraphError(f"--provider {provider}: compiles nothing. Use `otxgraph diff`.")
        wanted = InputOptions(dims or {}, shapes or {}, inputs, seed)
        feed = None if budget is None else make_feed(runner.model, wanted)
        directory = None if output_dir is None else make_directory(output_dir)
        progress("Compiling", 0.1)
        record = describe(_assignment(runner), name, runner.model.graph, _plain(runner))
        record["environment"] = msgspec.structs.asdict(runner.environment())
        if feed and budget is not None:
            try:
                add_times(record, name, _profile(runner, feed))
                _time(runner, record, feed, budget, seed, progress)
            except WorkerError as error:
                raise OtxgraphError(
                    f"{label}: does not run on {name}: {runner.describe(error)}. Check the "
                    "input sizes; `otxgraph diff` lists the partitions without running it."
                ) from error
    result = Partitions(label, warnings, record)
    if directory:
        write_page(result.to_dict(), directory)
    return result


def _spec(runner: ModelRunner, level: str, **changes: Any) -> SessionSpec:
    """TensorRT builds each level's engines once, into a cache in the temporary folder."""
    options = runner.provider.options
    if runner.provider.name == TENSORRT and not any("engine_cache" in key for key in options):
        folder = make_directory(runner.folder / f"engines-{level}")
        options = options | {
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(folder),
        }
    return runner.spec(level, provider_options=options, **changes)


def _assignment(runner: ModelRunner) -> Any:
    try:
        assignment = runner.worker.call("assignment", spec=_spec(runner, "all"))
    except WorkerError as error:
        raise OtxgraphError(
            f"{runner.model.label}: {runner.provider.name} cannot load it: "
            f"{runner.describe(error)}. Check --provider-option, or use another --provider."
        ) from error
    if assignment is None:
        raise OtxgraphError(
            f"ONNX Runtime {runner.worker.description['version']}: does not tell which nodes "
            "a provider took. Use 1.24 or newer."
        )
    return assignment


def _plain(runner: ModelRunner) -> Record | None:
    options = runner.options
    try:
        return diff(
            runner.model.label,
            provider="cpu",
            python=options.python,
            custom_ops=options.custom_ops,
        ).to_dict()
    except OtxgraphError:  # As with TensorRT's plugins.
        runner.warnings.append(
            "The CPU provider cannot load this model, so the rewrites at level basic and the "
            "origins of the nodes that they made are unknown."
        )
        return None


def _profile(runner: ModelRunner, feed: Feed) -> dict[tuple[str, str], float]:
    """Each node's typical host time per inference, by name and op."""
    worker = runner.worker
    spec = _spec(runner, "all", profile_prefix=str(runner.folder / "partitions"))
    worker.call("set_feed", name="model", feed=feed.values)
    worker.call("open", key="profiled", spec=spec, feed="model")
    worker.call("time", key="profiled", runs=_WARM_UP + _PROFILED)
    recording = read_ort_profile(Path(worker.call("close", key="profiled")[0]))
    runs: dict[tuple[str, str], list[float]] = {}
    for event in recording.nodes:
        if event.run is not None and _WARM_UP <= event.run < _WARM_UP + _PROFILED:
            times = runs.setdefault((event.name, event.op), [0.0] * _PROFILED)
            times[event.run - _WARM_UP] += event.self_us
    return {key: float(typical(times)) for key, times in runs.items()}


def _time(
    runner: ModelRunner, record: Record, feed: Feed, budget: float, seed: int, progress: Progress
) -> None:
    """What ORT's optimizers gain on this provider, and what the provider gains on the next."""
    worker, provider = runner.worker, runner.provider
    other = CUDA if provider.name == TENSORRT else CPU
    device = {"device_id": provider.options["device_id"]} if other == CUDA else {}
    specs = {level: _spec(runner, level) for level in ("disable", "all")}
    specs["other"] = runner.spec("all", provider=other, provider_options=device)
    for key in ("disable", "other"):
        try:
            worker.call("set_feed", name="model", feed=feed.values)
            worker.call("open", key=key, spec=specs[key], feed="model")
            worker.call("time", key=key, runs=1)
            worker.call("close", key=key)
        except WorkerError as error:
            if key != "other":
                raise
            runner.warnings.append(f"It does not run on {other}: {runner.describe(error)}.")
            del specs[key]
    timed = race(
        worker,
        [Variant(key, spec, "model") for key, spec in specs.items()],
        {"model": feed.values},
        budget=budget,
        seed=seed,
        progress=lambda stage, done: progress(stage, 0.3 + 0.7 * done),
        together=fit_together(runner.model.weight_bytes, len(specs) + 1, None),
    )
    runner.warnings += timed.warnings("all")
    total = timed.gain("disable", "all")
    for level in record["levels"]:
        level["latency_us"] = timed.latency_us(level["level"]) if level["level"] in specs else None
    record |= {
        "inputs": msgspec.to_builtins(feed.inputs),
        "total": total.to_dict() | {"level": "all"},
        # Nothing inside a partition can be timed, so all of the gain is unexplained.
        "gains": [],
        "remainder_us": total.gain_us,
        "against": None,
    }
    if "other" in specs:
        record["against"] = {"provider": other, "latency_us": timed.latency_us("other")}
        record["against"] |= timed.gain("other", "all").to_dict()
