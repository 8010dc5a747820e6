"""Two files whose names do not settle how they correspond, matched by running them."""

from dataclasses import replace
from pathlib import Path

from otxgraph.analysis.attribution.work import weight_bytes
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.records import Capture, distinct
from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.common.progress import Progress
from otxgraph.model.networks import ModelOrNetwork, model_for_ort
from otxgraph.model.weights import fits_one_file
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.diff.run import DiffRun
from otxgraph.workflows.job import job_for
from otxgraph.workflows.pair.run import matched_pair


def diff_by_value(
    models: tuple[ModelOrNetwork, ModelOrNetwork],
    options: RunOptions,
    static: DiffRun,
    progress: Progress,
) -> DiffRun:
    """The two graphs as ORT loads them, unoptimized.

    ``static``, which has every node of the files, where the values bear it out. Also where the
    models cannot be run, or hold more weights than one file does.
    """
    options = replace(options, session=type(options.session)(level="disable"))
    graphs = static.history.graphs.values()
    sizes = (sum(weight_bytes(graph, node) for node in graph.nodes) for graph in graphs)
    if not fits_one_file(int(max(sizes))):
        return static
    try:
        sources = [model_for_ort(model, "") for model in models]
        if any(Path(source).is_fifo() for source in sources):  # It was read already.
            return static
        jobs = [job_for(source, options, InputOptions()) for source in sources]
        with matched_pair(jobs, progress, weigh_layers=False) as matched:
            matched.gather_warnings()
    except MachineError:
        raise
    except OtxgraphError:
        return static
    capture = matched.capture
    if not capture.pair or capture.pair.problem or capture.pair.weights_differ:
        return static
    if static.is_certain and _agrees(static.history.steps[0], capture):
        return static
    history = History(capture.levels, pair=capture.pair)
    warnings = [
        "Names and topology do not show what is what, so both were run and matched by value."
    ]
    return replace(
        static,
        environment=capture.environment,
        history=history,
        warnings=warnings + capture.warnings,
    )


def _agrees(step: Step, capture: Capture) -> bool:
    """Whether the nodes that compute one value are kept as one, or are in one rewrite."""
    assert capture.pair
    old: dict[str, object] = {was: was for was in step.matching.kept.values()}
    new: dict[str, object] = dict(step.matching.kept)
    for index, rewrite in enumerate(step.rewrites):
        old |= dict.fromkeys((node.name for node in rewrite.before), index)
        new |= dict.fromkeys((node.name for node in rewrite.after), index)
    before, after = (graph.producer for _, graph in distinct(capture.levels))
    for match in capture.pair.matches:
        if match.evidence == "values" and match.before in before and match.after in after:
            was, now = old.get(before[match.before].name), new.get(after[match.after].name)
            if None not in (was, now) and was != now:
                return False
    return True
