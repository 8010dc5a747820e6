"""Finding inputs that a model runs on."""

from contextlib import suppress
from dataclasses import replace

from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.common.units import abridged
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.inputs.caches import prompt_for, with_cache
from otxgraph.runtime.inputs.feed import Feed, InputOptions, make_feed
from otxgraph.runtime.inputs.fitting import Sizes, fit
from otxgraph.runtime.providers import TENSORRT
from otxgraph.runtime.runner import ModelRunner


def feed_for(runner: ModelRunner, wanted: InputOptions) -> Feed:
    """Inputs for a model, at sizes that it runs at, and for a decoder with a cache of its own."""
    model, fixed = runner.model, runner.options.session.fixed_dims
    for name, size in wanted.dims.items():
        if fixed.get(name, size) != size:
            raise OtxgraphError(f"--dim {name}={size}: but it is fixed at {fixed[name]}. Drop one.")
    wanted = replace(wanted, dims={**wanted.dims, **fixed})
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
            feed = with_cache(feed, *runner.outputs("disable", make_feed(model, prompt)))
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
        raise runner.baseline_error(error, feed) from error
    fitted = error and fit(feed.assumed, str(error), attempt, model.graph.position)
    if not fitted:
        return feed
    changed = [f"{name}={size}" for name, size in fitted.items() if size != feed.assumed[name]]
    runner.warnings.append(
        f"The model fails at the sizes first assumed. {abridged(changed, 6)} came from ONNX "
        "Runtime's error; check that the model is used that way."
    )
    return at(fitted)


def _trial(runner: ModelRunner, feed: Feed) -> WorkerError | None:
    """What goes wrong in one run of the baseline. Raises WorkerError if it does not load."""
    try:
        runner.try_running(runner.spec("disable"), feed)
    except WorkerError as error:
        if error.stage == "create":
            raise
        return error
    return None
