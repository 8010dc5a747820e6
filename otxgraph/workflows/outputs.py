"""Finding inputs that a model runs on, and whether every level gives the baseline's outputs."""

import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

from otxgraph.analysis.outputs import compare_outputs
from otxgraph.capture.records import Capture, Failure, distinct
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.client import Worker
from otxgraph.runtime.inputs.caches import prompt_for, with_cache
from otxgraph.runtime.inputs.feed import Feed, InputOptions, from_wire, make_feed
from otxgraph.runtime.inputs.fitting import Sizes, fit
from otxgraph.runtime.providers import CUDA, TENSORRT
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import SessionSpec

_LISTED = 6


def record_outputs(runner: ModelRunner, capture: Capture, feed: Feed) -> None:
    """Add the comparison to ``capture``, and drop the first level that fails and all after it."""
    try:
        baseline, again = run_outputs(runner, "disable", feed, 2)
    except WorkerError as error:
        raise does_not_run(runner, feed, error) from error
    capture.deterministic = all(
        found.same for found in compare_outputs("", baseline, again, runner.model.graph)
    )
    for level, _ in distinct(capture.levels)[1:]:
        try:
            (outputs,) = run_outputs(runner, level.name, feed, 1)
        except WorkerError as error:
            capture.failure = Failure(level.name, "run", error.kind, runner.describe(error))
            del capture.levels[[each.name for each in capture.levels].index(level.name) :]
            return
        if capture.deterministic:
            capture.outputs += compare_outputs(level.name, baseline, outputs, runner.model.graph)


def feed_for(runner: ModelRunner, wanted: InputOptions) -> Feed:
    """Inputs for a model, at sizes that it runs at, and for a decoder with a cache of its own."""
    model = runner.model
    if model.graph.has_functions:  # Only once they are inlined does it show what they index.
        with suppress(WorkerError):
            model = replace(model, graph=runner.optimize("disable")[0])
    feed = make_feed(model, wanted)
    if runner.provider.name == TENSORRT:  # Each session would build engines.
        return feed
    if feed.assumed:
        feed = _fitted(runner, model, wanted, feed)
    if prompt := prompt_for(model.graph, feed, wanted.seed):
        with suppress(WorkerError):  # Some decoders take no prompt, and keep the random cache.
            feed = with_cache(feed, *run_outputs(runner, "disable", make_feed(model, prompt), 1))
    return feed


def _fitted(runner: ModelRunner, model: Prepared, wanted: InputOptions, feed: Feed) -> Feed:
    """``feed`` if it runs, or else one at other assumed sizes that does, if any are found."""

    def at(sizes: Sizes) -> Feed:
        return replace(
            make_feed(model, replace(wanted, dims={**wanted.dims, **sizes})), assumed=sizes
        )

    def attempt(sizes: Sizes) -> str | None:
        try:
            error = _trial(runner, at(sizes))
        except MachineError:
            raise
        except OtxgraphError as refused:
            return str(refused)
        return str(error) if error else None

    try:
        error = _trial(runner, feed)
    except WorkerError:
        return feed  # It does not load, which the caller will find and explain.
    if error and error.kind != "error":
        raise does_not_run(runner, feed, error) from error
    fitted = error and fit(feed.assumed, str(error), attempt, model.graph.position)
    if not fitted:
        return feed
    changed = [f"{name}={size}" for name, size in fitted.items() if size != feed.assumed[name]]
    runner.warnings.append(
        f"The model fails at the sizes first assumed. {_some(changed, ', ')} came from ONNX "
        "Runtime's error; check that the model is used that way."
    )
    return at(fitted)


def _trial(runner: ModelRunner, feed: Feed) -> WorkerError | None:
    """What goes wrong in one run of the baseline. Raises WorkerError if it does not load."""
    worker = runner.worker
    worker.call("set_feed", name="model", feed=feed.values)
    worker.call("open", key="trial", spec=runner.spec("disable"), feed="model")
    try:
        worker.call("time", key="trial", runs=1)
    except WorkerError as error:
        if error.kind == "error":
            worker.call("close", key="trial")
        return error
    worker.call("close", key="trial")
    return None


def does_not_run(runner: ModelRunner, feed: Feed, error: WorkerError) -> OtxgraphError:
    """The error for a baseline that loads, but fails on its inputs."""
    fed = [f"{i.name} {'x'.join(map(str, i.shape))}".strip() for i in feed.inputs]
    flags = [f"--dim {shlex.quote(f'{name}={size}')}" for name, size in feed.assumed.items()]
    sizes = "Set sizes with --dim or --shape"
    if flags:
        sizes = f"Correct the sizes that were assumed ({_some(flags, ' ')})"
    return OtxgraphError(
        f"{runner.model.label}: does not run, even with optimization off: "
        f"{runner.describe(error)}.\nIt was fed {_some(fed, ', ') or 'nothing'}. {sizes}, "
        "or give real values with --inputs."
    )


def _some(items: list[str], separator: str) -> str:
    return separator.join(items[:_LISTED] + ["..."] * (len(items) > _LISTED))


def run_outputs(runner: ModelRunner, level: str, feed: Feed, runs: int) -> list[dict[str, Any]]:
    """The outputs of each of some runs of the model at a level."""
    return run_session(runner.worker, runner.spec(level), feed.values, runs)


def run_session(
    worker: Worker, spec: SessionSpec, values: dict[str, Any], runs: int = 1
) -> list[dict[str, Any]]:
    """The outputs of each of some runs of one session."""
    if spec.provider == CUDA:
        # TF32's rounding depends on the kernel chosen, and would hide or mimic a wrong rewrite.
        spec = replace(spec, provider_options=spec.provider_options | {"use_tf32": "0"})
    worker.call("set_feed", name="model", feed=values)
    worker.call("open", key="outputs", spec=spec, feed="model")
    results = [worker.call("outputs", key="outputs") for _ in range(runs)]
    worker.call("close", key="outputs")
    return [{name: from_wire(value) for name, value in result.items()} for result in results]
