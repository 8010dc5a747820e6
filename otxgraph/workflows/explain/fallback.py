"""Which nodes ran on the CPU in place of the device, and why."""

from otxgraph.capture.records import CPU, Capture, distinct
from otxgraph.common.errors import WorkerError
from otxgraph.profiles.placement import place_events
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session_log import fallback_reasons


def cpu_reasons(runner: ModelRunner, capture: Capture, feed: Feed) -> dict[str, str]:
    """The last level's nodes on the CPU, each with the reason that ORT logs, or ``unknown``."""
    if runner.provider.name == CPU:
        return {}
    graphs = distinct(capture.levels)
    level, graph = graphs[-1]
    spec = runner.spec(level.name, Purpose.NEW_INPUTS)  # A replayed CUDA graph shows no nodes.
    try:
        if execution := capture.executions.get(level.name):
            on_cpu = execution.on_cpu
        else:
            events = runner.profile(spec, feed, 1).nodes
            placed = zip(events, place_events(events, graph), strict=True)
            on_cpu = [node.name for event, node in placed if node and event.provider == CPU]
        logged = fallback_reasons(runner.verbose_log(spec)) if on_cpu else {}
    except WorkerError as error:
        runner.warnings.append(f"Why nodes run on the CPU is unknown: {runner.describe(error)}.")
        return {}
    # Providers take their nodes after level basic. What the CPU fuses later keeps its output.
    _, assigned = [pair for pair in graphs if pair[0].name in ("disable", "basic")][-1]
    found = {}
    for name in on_cpu:
        makers = filter(None, map(assigned.producer.get, graph.by_name[name].writes))
        names = [name, *(maker.name for maker in makers)]
        found[name] = next(filter(None, map(logged.get, names)), "unknown")
    return found
