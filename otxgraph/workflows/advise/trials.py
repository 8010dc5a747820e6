"""Trying remedies: each is applied to a copy of the model, validated and timed."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from onnx import ModelProto

from otxgraph.analysis.determinism import random_nodes
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.remedies import DEFAULT, Remedy
from otxgraph.common.errors import WorkerError
from otxgraph.common.progress import Progress
from otxgraph.fusions.editor import Editor, acting_optimizers
from otxgraph.fusions.remedies import apply_fixes, general_fixes, interface_changes
from otxgraph.fusions.rules.qdq import QDQ
from otxgraph.fusions.rules.qdq_group import KERNELS
from otxgraph.fusions.site import (
    FIX_SHAPES,
    OFFLINE,
    WITHOUT_QDQ,
    Fix,
    disable,
    session_changes,
    worth_disabling,
)
from otxgraph.fusions.survey import Finding
from otxgraph.model.graph import Graph
from otxgraph.model.seeds import seeded
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timers import Counts
from otxgraph.workflows.advise.validator import OutputValidator
from otxgraph.workflows.timing.latencies import measure_latencies

# However small the budget, this much may go to remedies: with none tried there is no advice.
LEAST_S = 10.0
NO_EFFECT = "ORT runs the same ops as without it."
_SLOW_S = 0.04
_LOADS, _FEWEST_RUNS, _MOST_RUNS = 3, 6, 15
_RUNS_PER_REPLICATE, _REPLICATES = 8, 4


class Trials:
    """ORT's default on one feed, and remedies to hold against it.

    Attributes:
        specs: By its key, the session of the default and of each remedy that may be timed.
        opening_s: Roughly what a session of the default takes to load, and ``latency_s`` to run.
        graph: The one that the default runs.

    Raises:
        WorkerError: The default does not run.
    """

    def __init__(self, editor: Editor, feed: Feed, seed: int) -> None:
        self.editor, self.runner, self.feed = editor, editor.runner, feed
        spec = editor.spec(seeded(editor.model), DEFAULT)
        self.specs = {DEFAULT: spec}
        self.default = Remedy(DEFAULT, ())
        self.graph = self.optimize(self.default, editor.model, spec, Remedy("", ()))
        self._numbers, self._seeds = count(1), count(seed + 1)
        # Random numbers may decide sizes, so sessions that draw them must stay in step.
        self.counts = Counts(warm_up=2) if random_nodes(self.runner.model.graph) else Counts()
        start = time.monotonic()
        with self.runner.open(spec, feed.values) as session:
            self.opening_s = time.monotonic() - start
            self.latency_s = min(session.time(2).total_us) / 1e6
        longer = 2 if self.latency_s > _SLOW_S else 4
        self.validator = OutputValidator(self.runner, spec, feed, seed, longer)

    def propose(
        self, findings: Sequence[Finding], thorough: bool
    ) -> dict[tuple[Fix, ...], list[int]]:
        """The remedy of each miss, with the misses' indexes, then those that need no miss.

        Args:
            thorough: End with the optimizers that seldom do harm.
        """
        found: dict[tuple[Fix, ...], list[int]] = {}
        for index, finding in enumerate(findings):
            if finding.fixes:
                found.setdefault(finding.fixes, []).append(index)
        general = worth_disabling(self.default.fired) + general_fixes(self.editor.model)
        if any(finding.miss.optimizer == QDQ for finding in findings):
            general.append(WITHOUT_QDQ)
        if thorough:
            general += map(disable, self.default.acting)
        return found | {(fix,): found.get((fix,), []) for fix in general}

    def untried(self, fixes: tuple[Fix, ...]) -> Remedy:
        detail = "There was no time for it; raise --budget."
        return Remedy(f"remedy-{next(self._numbers)}", fixes, detail=detail)

    def prepare(self, fixes: tuple[Fix, ...]) -> Remedy:
        """Apply the fixes, and see what ORT makes of the result and whether its outputs hold."""
        editor, remedy = self.editor, Remedy(f"remedy-{next(self._numbers)}", fixes)
        disabled, config = session_changes(fixes)
        own_weights = {"data_folder": None} if OFFLINE in fixes else {}
        with self.noting_failure(remedy):
            model = apply_fixes(editor, fixes, {fed.name: fed.shape for fed in self.feed.inputs})
            spec = editor.spec(
                seeded(model), remedy.key, disabled=disabled, config=config, **own_weights
            )
            self.optimize(remedy, model, spec, self.default)
            if self.judge(remedy, spec, self.default):
                self.specs[remedy.key] = spec
            remedy.interface = interface_changes(editor.model, model)
        return remedy

    def room(self, seconds: float) -> int:
        """How many remedies a benchmark of that length can take, besides the default's two."""
        session_s = self.opening_s + _RUNS_PER_REPLICATE * self.latency_s
        return int(seconds / (_REPLICATES * session_s)) - 2

    def measure(
        self, specs: Mapping[str, SessionSpec], seconds: float, progress: Progress
    ) -> Latencies:
        """Time whole sessions against the first."""
        sessions = [self.runner.configuration(key, spec, self.feed) for key, spec in specs.items()]
        counts, each_s = self.counts, seconds / _REPLICATES / (len(specs) + 1)
        if each_s < _LOADS * self.opening_s and _SLOW_S < self.latency_s < self.opening_s / 5:
            # More processes would spend nearly all of their time on loading.
            runs = int((each_s - self.opening_s) / self.latency_s)
            counts = Counts(warm_up=2, runs=max(min(runs, _MOST_RUNS), _FEWEST_RUNS))
        latencies = measure_latencies(
            sessions, seconds, seed=next(self._seeds), progress=progress, counts=counts
        )
        self.runner.warnings += latencies.benchmark_warnings
        return latencies

    def time(self, remedies: Sequence[Remedy], seconds: float, progress: Progress) -> Latencies:
        """Time them against the default, and note each one's gain."""
        keys = [DEFAULT, *(remedy.key for remedy in remedies)]
        latencies = self.measure({key: self.specs[key] for key in keys}, seconds, progress)
        for remedy in remedies:
            remedy.gain = latencies.gain(DEFAULT, remedy.key)
            if remedy.validated or remedy.gain.verdict == "slower":
                remedy.outcome = remedy.gain.verdict
        return latencies

    def optimize(self, remedy: Remedy, model: ModelProto, spec: SessionSpec, base: Remedy) -> Graph:
        """ORT's graph for a copy. It notes how that differs from the graph of ``base``."""
        saved = self.runner.save(replace(spec, threads=1))
        graph = self.runner.read_graph(saved.path)
        remedy.ops = Counter((node.domain, node.op, len(node.inputs)) for node in graph.nodes)
        remedy.acting = acting_optimizers(saved.log, model)
        # The log does not say which of a transformer's rules fired.
        remedy.fired = [name for name in remedy.acting if name in saved.log.fired]
        remedy.compare_with(base)
        return graph

    def judge(self, remedy: Remedy, spec: SessionSpec, base: Remedy) -> bool:
        """Note whether its outputs hold. Returns whether it is worth timing."""
        validator = self.validator
        if remedy.ops == base.ops:
            remedy.outcome, remedy.detail = "no_effect", NO_EFFECT
        elif not validator.deterministic:
            remedy.outcome, remedy.detail = "unchecked", "The outputs vary from run to run."
        elif objection := validator.objection(spec, FIX_SHAPES in (*base.fixes, *remedy.fixes)):
            remedy.outcome, remedy.detail = "changes_results", f"Output {objection}."
            likewise = validator.no_worse(spec)
            quantizes = _quantized_kernels(remedy) > _quantized_kernels(base)
            if not likewise and quantizes and validator.same_unoptimized(spec):
                likewise = (
                    f"The edit is exact, but quantized kernels round in their own way: output "
                    f"{objection}. Judge it by its accuracy on real data."
                )
            if likewise:
                # It is timed, so that the user knows whether it is worth judging.
                remedy.outcome, remedy.detail = "unchecked", likewise
                return True
        else:
            if validator.corrects(spec):
                remedy.corrects = True
                remedy.detail = "It restores the unoptimized model's outputs."
            remedy.validated = True
        return remedy.validated

    @contextmanager
    def noting_failure(self, remedy: Remedy) -> Iterator[None]:
        """Whatever goes wrong with a changed model in the block is a finding about it."""
        try:
            yield
        except WorkerError as error:
            message = self.runner.describe(error).replace(str(self.runner.folder), "")
            message = re.sub(r"^Load model from \S+ ", "", message)
            remedy.outcome, remedy.detail = "fails", f"{message}."
        except TimeoutError:
            seconds = self.editor.tool_s
            remedy.detail = f"ORT's tool had not finished after {seconds:.0f} s; raise --budget."
        except ValueError as error:
            remedy.outcome, remedy.detail = "fails", f"It cannot be applied: {error}."


def _quantized_kernels(remedy: Remedy) -> int:
    kernels = {"MatMulNBits", *(name for names in KERNELS.values() for name in names)}
    return sum(found for (_, op, _), found in (remedy.ops or {}).items() if op in kernels)
