"""Switching optimizers off: those that ``--disable`` names, and those behind a harmful rewrite."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from otxgraph.analysis.attribution.account import heading, sites_by_optimizer
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.outputs import compare_outputs
from otxgraph.capture.records import Capture, WhatIf, distinct
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.progress import silent
from otxgraph.model.graph import Node
from otxgraph.runtime.ignored import require_optimizers
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.diff.run import record_levels


def parse_what_ifs(runner: ModelRunner, capture: Capture, asked: Iterable[str]) -> list[list[str]]:
    """Each item names optimizers to disable together. ORT would ignore a wrong name."""
    items = [asked] if isinstance(asked, str) else asked
    groups = [re.findall(r"[^\s,;]+", item) for item in items]
    if not groups:
        return []
    names = [name for group in groups for name in group or [""]]
    for name in names:
        if name in runner.deployed.without:
            raise OtxgraphError(f"--disable {name}: the session is already without it. Drop one.")
    require_optimizers("--disable", names, runner.optimizers(capture.levels[-1].name))
    return groups


def try_without(runner: ModelRunner, capture: Capture, feed: Feed, names: list[str]) -> WhatIf:
    """See what fires without them, and that the result runs. It is timed later, with the levels."""
    level, without = capture.levels[-1].name, runner.without(names)
    levels, failure = record_levels(without, silent)
    if len(levels) < len(capture.levels):
        return WhatIf(names, failure=failure.message if failure else None)
    levels = levels[: len(capture.levels)]
    graph = distinct(levels)[-1][1]
    tried = WhatIf(names, len(graph.nodes), dict(sites_by_optimizer(History(levels).steps)))
    if match(distinct(capture.levels)[-1][1], graph).identical:
        return tried
    try:
        (baseline,) = runner.outputs("disable", feed)
        (outputs,) = without.outputs(level, feed)
    except WorkerError as error:
        return WhatIf(names, failure=runner.describe(error))
    tried.changed = True
    if capture.deterministic:
        differences = compare_outputs(level, baseline, outputs, graph)
        tried.same_outputs = all(found.same for found in differences)
    return tried


def record_switches(runner: ModelRunner, analysis: Analysis) -> None:
    """For each harmful row of several optimizers, find the one that brings in its new kernels.

    The last is often not it: BiasSkipLayerNormFusion only adds a bias to another's fused node.
    """
    for gain in analysis.account.gains:
        row = heading(gain)
        candidates = row.switch(analysis.capture)
        if gain.estimate.verdict != "slower" or len(candidates) < 2:
            continue
        made = _ops(node for rewrite in gain.changes for node in rewrite.after)
        made -= _ops(node for rewrite in gain.changes for node in rewrite.before)
        with suppress(WorkerError):
            usual = _ops(runner.optimize(row.level)[0].nodes)
            for name in reversed(candidates if made else []):
                if made <= usual - _ops(runner.optimize(row.level, (name,))[0].nodes):
                    analysis.capture.switches[row.key] = [name]
                    break


def _ops(nodes: Iterable[Node]) -> Counter[tuple[str, str]]:
    return Counter((node.domain, node.op) for node in nodes)
