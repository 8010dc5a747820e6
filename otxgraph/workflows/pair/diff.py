"""Two files whose names and topology leave doubt, matched by running them."""

from dataclasses import replace
from pathlib import Path

from otxgraph.analysis.attribution.work import weight_bytes
from otxgraph.analysis.diff.history import History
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

    ``static`` where they cannot be run, or hold more weights than one file does.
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
    history = History(capture.levels, pair=capture.pair)
    warnings = ["Names and topology left doubt, so both were run and matched by value."]
    return replace(
        static,
        environment=capture.environment,
        history=history,
        warnings=warnings + capture.warnings,
    )
