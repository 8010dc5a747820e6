"""Why each node that ran on the CPU did not run on the device."""

from contextlib import suppress

from otxgraph.capture.records import Capture, distinct
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session_log import fallback_reasons


def cpu_reasons(runner: ModelRunner, capture: Capture) -> dict[str, str]:
    """The reasons that ORT logs for the last level's nodes on the CPU, by node name."""
    graphs = distinct(capture.levels)
    level, graph = graphs[-1]
    execution = capture.executions.get(level.name)
    if not execution or not execution.on_cpu:
        return {}
    logged: dict[str, str] = {}
    with suppress(WorkerError):
        logged = fallback_reasons(runner.verbose_log(runner.spec(level.name)))
    # Providers take their nodes after level basic. What the CPU fuses later keeps its output.
    _, assigned = [pair for pair in graphs if pair[0].name in ("disable", "basic")][-1]
    found = {}
    for name in execution.on_cpu:
        makers = filter(None, map(assigned.producer.get, graph.by_name[name].writes))
        names = [name, *(maker.name for maker in makers)]
        if reason := next(filter(None, map(logged.get, names)), None):
            found[name] = reason
    return found
