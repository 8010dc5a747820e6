"""Trying remedies: each is applied to a copy of the model, validated and timed."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from itertools import count

from onnx import ModelProto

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
from otxgraph.model.protos import nested
from otxgraph.model.seeds import seeded
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.specs import SessionSpec
from otxgraph.workflows.advise.validator import OutputValidator
from otxgraph.workflows.timing.latencies import measure_latencies

# However small the budget, this much may go to remedies: with none tried there is no advice.
LEAST_S = 10.0
_RUNS_PER_REPLICATE, _REPLICATES = 8, 4


class Trials:
    """ORT's default on one feed, and remedies to hold against it.

    Attributes:
        specs: By its key, the session of the default and of each remedy that may be timed.
        models: The changed model of each remedy that is validated.

    Raises:
        WorkerError: The default does not run.
    """

    def __init__(self, editor: Editor, feed: Feed, seed: int) -> None:
        self.editor, self.runner, self.feed = editor, editor.runner, feed
        spec = editor.spec(seeded(editor.model), DEFAULT)
        self.specs = {DEFAULT: spec}
        self.models: dict[str, ModelProto] = {}
        self.validator = OutputValidator(self.runner, spec, feed, seed)
        self.default = Remedy(DEFAULT, ())
        self._acting = self._optimize(self.default, editor.model, spec)
        self._numbers, self._seeds = count(1), count(seed + 1)
        self._session_s = self._time_one_session(spec)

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
        general = worth_disabling(self.default.fires) + general_fixes(self.editor.model)
        if any(finding.miss.optimizer == QDQ for finding in findings):
            general.append(WITHOUT_QDQ)
        if thorough:
            general += map(disable, self._acting)
        return found | {(fix,): found.get((fix,), []) for fix in general}

    def untried(self, fixes: tuple[Fix, ...]) -> Remedy:
        detail = "There was no time for it; raise --budget."
        return Remedy(f"remedy-{next(self._numbers)}", fixes, detail=detail)

    def prepare(self, fixes: tuple[Fix, ...]) -> Remedy:
        """Apply the fixes, and see what ORT makes of the result and whether its outputs hold."""
        editor, remedy = self.editor, Remedy(f"remedy-{next(self._numbers)}", fixes)
        disabled, config = session_changes(fixes)
        own_weights = {"data_folder": None} if OFFLINE in fixes else {}
        try:
            model = apply_fixes(editor, fixes, {fed.name: fed.shape for fed in self.feed.inputs})
            spec = editor.spec(
                seeded(model), remedy.key, disabled=disabled, config=config, **own_weights
            )
            self._optimize(remedy, model, spec)
            self._validate(remedy, model, spec)
            remedy.interface = interface_changes(editor.model, model)
        except WorkerError as error:
            message = self.runner.describe(error).replace(str(self.runner.folder), "")
            message = re.sub(r"^Load model from \S+ ", "", message)
            remedy.outcome, remedy.detail = "fails", f"{message}."
        except TimeoutError:
            remedy.detail = (
                f"ORT's tool had not finished after {editor.tool_s:.0f} s; raise --budget."
            )
        except ValueError as error:
            remedy.outcome, remedy.detail = "fails", f"It cannot be applied: {error}."
        return remedy

    def room(self, seconds: float) -> int:
        """How many remedies a benchmark of that length can take, besides the default's two."""
        return int(seconds / (_REPLICATES * self._session_s)) - 2

    def time(self, remedies: Sequence[Remedy], seconds: float, progress: Progress) -> Latencies:
        """Time them against the default, and note each one's gain."""
        keys = [DEFAULT, *(remedy.key for remedy in remedies)]
        sessions = [self.runner.configuration(key, self.specs[key], self.feed) for key in keys]
        latencies = measure_latencies(sessions, seconds, seed=next(self._seeds), progress=progress)
        self.runner.warnings += latencies.benchmark_warnings
        for remedy in remedies:
            remedy.gain = latencies.gain(DEFAULT, remedy.key)
            if remedy.validated or remedy.gain.verdict == "slower":
                remedy.outcome = remedy.gain.verdict
        return latencies

    def _time_one_session(self, spec: SessionSpec) -> float:
        """The seconds that one session takes of a replicate, at the least."""
        start = time.monotonic()
        with self.runner.open(spec, self.feed.values) as session:
            opening = time.monotonic() - start
            return opening + _RUNS_PER_REPLICATE * min(session.time(2).total_us) / 1e6

    def _optimize(self, remedy: Remedy, model: ModelProto, spec: SessionSpec) -> list[str]:
        """Note how ORT's work differs from the default's. Returns the optimizers that acted."""
        optimized, saved = self.editor.optimize(
            model, disabled=spec.disabled, config=spec.config, data_folder=spec.data_folder
        )
        nodes = nested(optimized.graph.node)
        remedy.ops = Counter((node.domain, node.op_type, len(node.input)) for node in nodes)
        acting = acting_optimizers(saved.log, model)
        # The log does not say which of a transformer's rules fired.
        fired, usual = [name for name in acting if name in saved.log.fired], self.default.fires
        remedy.fires = [name for name in fired if name not in usual]
        remedy.stops = [name for name in usual if name not in fired]
        return acting

    def _validate(self, remedy: Remedy, model: ModelProto, spec: SessionSpec) -> None:
        validator = self.validator
        if remedy.ops == self.default.ops:
            remedy.outcome, remedy.detail = "no_effect", "ORT runs the same ops as without it."
        elif not validator.deterministic:
            remedy.outcome, remedy.detail = "unchecked", "The outputs vary from run to run."
        elif objection := validator.objection(spec, FIX_SHAPES in remedy.fixes):
            remedy.outcome, remedy.detail = "changes_results", f"Output {objection}."
            likewise = validator.no_worse(spec)
            quantizes = _quantized_kernels(remedy) > _quantized_kernels(self.default)
            if not likewise and quantizes and validator.same_unoptimized(spec):
                likewise = (
                    f"The edit is exact, but quantized kernels round in their own way: output "
                    f"{objection}. Judge it by its accuracy on real data."
                )
            if likewise:
                # It is timed, so that the user knows whether it is worth judging.
                remedy.outcome, remedy.detail, self.specs[remedy.key] = "unchecked", likewise, spec
        else:
            if validator.corrects(spec):
                remedy.corrects = True
                remedy.detail = "It restores the unoptimized model's outputs."
            remedy.validated, self.specs[remedy.key], self.models[remedy.key] = True, spec, model


def _quantized_kernels(remedy: Remedy) -> int:
    kernels = {"MatMulNBits", *(name for names in KERNELS.values() for name in names)}
    return sum(found for (_, op, _), found in (remedy.ops or {}).items() if op in kernels)
