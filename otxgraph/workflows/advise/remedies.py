"""Applying remedies to a copy of the model, checking its outputs, and timing it."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.advice import Remedy
from otxgraph.common.errors import WorkerError
from otxgraph.fusions import opsets
from otxgraph.fusions.site import FIX_SHAPES, INFER_SHAPES, OFFLINE, UNLIST, Fix, disable
from otxgraph.fusions.survey import Finding, sentence
from otxgraph.model import protos
from otxgraph.model.convert import shape_of
from otxgraph.model.editable import EditableModel
from otxgraph.model.optimizers import RULES
from otxgraph.model.scope import is_static
from otxgraph.runtime.benchmark import fit_together, gpu_of
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.inputs.sizes import Decoder, label_shapes
from otxgraph.runtime.runner import Progress
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timing import Variant
from otxgraph.workflows.advise.editor import Lab, actors
from otxgraph.workflows.advise.validator import Referee, seeded
from otxgraph.workflows.timing.unprofiled import race

DEFAULT = "default"
# However small the budget, this much may go to remedies: with none tried there is no advice.
LEAST_S = 10.0
# These only take work away, so that disabling one is seldom worth a timing.
_HARMLESS = frozenset(
    "ConstantFolding ConstantSharing CommonSubexpressionElimination ReshapeFusion".split()
).union(RULES["Level1_RuleBasedTransformer"])
_RUNS_PER_REPLICATE, _REPLICATES = 8, 4


@dataclass
class Candidate:
    """A remedy with what it takes to run it.

    ``spec`` is set if it may be timed, and ``model`` too if its outputs hold.
    """

    key: str
    fixes: tuple[Fix, ...]
    remedy: Remedy
    spec: SessionSpec | None = None
    model: ModelProto | None = None
    graph: object = None
    actors: Sequence[str] = ()

    @property
    def narrows(self) -> bool:
        """Whether some callers of the original could not use it."""
        return any(fix.kind in ("fix_shapes", "drop_output") for fix in self.fixes)


def worth_disabling(names: Iterable[str]) -> list[Fix]:
    return [disable(name) for name in names if name not in _HARMLESS]


class Bench:
    """ORT's default on one feed, and candidates to hold against it.

    Attributes:
        tool_s: The time that ORT's offline tools get. On thousands of nodes they take minutes.

    Raises:
        WorkerError: The default does not run.
    """

    def __init__(self, lab: Lab, feed: Feed, seed: int) -> None:
        self.lab, self.feed, self._seed = lab, feed, seed
        self.default = Candidate(DEFAULT, (), Remedy("ORT's default", [], []))
        self.spec = self.default.spec = lab.spec(seeded(lab.model), DEFAULT)
        self.referee = Referee(lab, self.spec, feed, seed)
        self._actors: list[str] = []
        self._describe(self.default, lab.model, self.spec)
        self._actors = self.default.remedy.fires
        self.tool_s = math.inf
        self._made = 0
        self._tools: dict[tuple[str, bytes], ModelProto] = {}
        self.cost_s = self._cost()

    def propose(
        self, findings: Sequence[Finding], thorough: bool
    ) -> dict[tuple[Fix, ...], list[int]]:
        """The remedy of each miss, then those that need none to be worth a try.

        Args:
            thorough: End with the optimizers that seldom do harm.
        """
        found: dict[tuple[Fix, ...], list[int]] = {}
        for index, finding in enumerate(findings):
            if finding.fixes:
                found.setdefault(finding.fixes, []).append(index)
        graph = self.lab.model.graph
        ops = {node.op_type for each in protos.all_graphs(self.lab.model) for node in each.node}
        stored = {tensor.name for tensor in graph.initializer}
        general = worth_disabling(self._actors)
        if any(value.name in stored for value in graph.input):
            general.append(UNLIST)
        if any(not is_static(shape_of(value.type)) for value in graph.input):
            general.append(FIX_SHAPES)
        if {"Softmax", "MatMul"} <= ops and ops & {"LayerNormalization", "ReduceMean"}:
            general.append(OFFLINE)
        if thorough:
            general += [disable(name) for name in self.default.actors if name in _HARMLESS]
        return found | {(fix,): found.get((fix,), []) for fix in general}

    def untried(self, fixes: tuple[Fix, ...]) -> Candidate:
        self._made += 1
        disabled = list(dict.fromkeys(name for fix in fixes for name in fix.disabled))
        remedy = Remedy(sentence(fixes), [*dict.fromkeys(fix.kind for fix in fixes)], disabled)
        remedy.config = dict(entry for fix in fixes for entry in fix.config)
        remedy.detail = "There was no time for it; raise --budget."
        return Candidate(f"remedy-{self._made}", fixes, remedy)

    def prepare(self, fixes: tuple[Fix, ...]) -> Candidate:
        """Apply the fixes, and see what ORT makes of the result and whether its outputs hold."""
        candidate = self.untried(fixes)
        remedy, disabled = candidate.remedy, tuple(candidate.remedy.disabled)
        remedy.detail = ""
        try:
            model = self._apply(fixes, candidate.key)
            own_weights = {"data_folder": None} if OFFLINE in fixes else {}
            spec = self.lab.spec(
                seeded(model), candidate.key, disabled=disabled, config=remedy.config, **own_weights
            )
            remedy.interface = _interface(self.lab.model, model)
            self._describe(candidate, model, spec)
            if candidate.graph == self.default.graph:
                remedy.outcome, remedy.detail = "no_effect", "ORT runs the same ops as without it."
            elif not self.referee.deterministic:
                remedy.outcome, remedy.detail = "unchecked", "The outputs vary from run to run."
            elif objection := self.referee.objection(spec, FIX_SHAPES in fixes):
                remedy.outcome, remedy.detail = "changes_results", f"Output {objection}."
                if likewise := self.referee.no_worse(spec):
                    # It is timed, so that the user knows whether it is worth judging.
                    remedy.outcome, remedy.detail, candidate.spec = "unchecked", likewise, spec
            else:
                candidate.spec, candidate.model = spec, model
                if self.referee.corrects(spec):
                    remedy.corrects = True
                    remedy.detail = "It restores the unoptimized model's outputs."
        except WorkerError as error:
            message = self.lab.runner.describe(error).replace(str(self.lab.runner.folder), "")
            message = re.sub(r"^Load model from \S+ ", "", message)
            remedy.interface = []  # That of a broken model says nothing.
            remedy.outcome, remedy.detail = "fails", f"{message}."
        except TimeoutError:
            remedy.detail = (
                f"ORT's tool had not finished after {self.tool_s:.0f} s; raise --budget."
            )
        except ValueError as error:
            remedy.outcome, remedy.detail = "fails", f"It cannot be applied: {error}."
        return candidate

    def room(self, seconds: float) -> int:
        """How many candidates a race of that length can take, besides the default's two."""
        return int(seconds / (_REPLICATES * self.cost_s)) - 2

    def time(
        self, candidates: Sequence[Candidate], seconds: float, progress: Progress
    ) -> Latencies:
        """Time them against the default, and note each one's gain."""
        runner = self.lab.runner
        variants = [Variant(c.key, c.spec, "model") for c in (self.default, *candidates) if c.spec]
        with gpu_of(runner) as card:
            together = fit_together(runner.model.weight_bytes, len(variants) + 1, card)
        self._seed += 1
        result = race(
            runner.worker,
            variants,
            {"model": self.feed.values},
            budget=seconds,
            seed=self._seed,
            progress=progress,
            together=together,
        )
        for candidate in candidates:
            candidate.remedy.gain = result.gain(DEFAULT, candidate.key)
            if candidate.model or candidate.remedy.gain.verdict == "slower":
                candidate.remedy.outcome = candidate.remedy.gain.verdict
        return result

    def _cost(self) -> float:
        """The seconds that one session takes of a replicate, at the least."""
        worker, start = self.lab.runner.worker, time.monotonic()
        worker.call("set_feed", name="model", feed=self.feed.values)
        worker.call("open", key="cost", spec=self.spec, feed="model")
        opening = time.monotonic() - start
        latency_us = min(total for total, _ in worker.call("time", key="cost", runs=2))
        worker.call("close", key="cost")
        return float(opening + _RUNS_PER_REPLICATE * latency_us / 1e6)

    def _describe(self, candidate: Candidate, model: ModelProto, spec: SessionSpec) -> None:
        optimized, log = self.lab.optimize(
            model, disabled=spec.disabled, config=spec.config, data_folder=spec.data_folder
        )
        nodes = [node for graph in protos.all_graphs(optimized) for node in graph.node]
        candidate.graph = Counter((node.domain, node.op_type, len(node.input)) for node in nodes)
        # The log does not say which of a transformer's rules fired.
        candidate.actors = actors(log, model)
        fired = [name for name in candidate.actors if name in log.fired]
        candidate.remedy.nodes = len(nodes)
        candidate.remedy.fires = [name for name in fired if name not in self._actors]
        candidate.remedy.stops = [name for name in self._actors if name not in fired]

    def _apply(self, fixes: tuple[Fix, ...], key: str) -> ModelProto:
        editable = EditableModel(self.lab.model)
        for fix in fixes:
            try:
                if fix.edit:
                    fix.edit(editable)
            except KeyError as error:
                raise ValueError(f"the file has no node {error}") from error
        if FIX_SHAPES in fixes:
            shapes = {fed.name: fed.shape for fed in self.feed.inputs}
            for value in editable.graph.input:
                if value.name in shapes and value.type.HasField("tensor_type"):
                    del value.type.tensor_type.shape.dim[:]
                    for size in shapes[value.name]:
                        value.type.tensor_type.shape.dim.add(dim_value=size)
        model = editable.finish() if any(fix.edit for fix in fixes) else editable.proto
        targets = {fix.opset for fix in fixes if fix.opset}
        if len(targets) > 1:
            raise ValueError("its parts need different opsets")
        for target in targets:
            model = opsets.convert(model, target)
        if INFER_SHAPES in fixes:
            model = self._tool("shapes", model, key)
        return self._tool("transformers", model, key) if OFFLINE in fixes else model

    def _tool(self, tool: str, model: ModelProto, key: str) -> ModelProto:
        source, lab = self.lab.spec(model, "source").path, self.lab
        known = tool, model.SerializeToString()
        if known not in self._tools:
            target = lab.runner.folder / f"{key}-{tool}.onnx"
            worker = lab.runner.worker
            usual, worker.timeout = worker.timeout, min(worker.timeout, self.tool_s)
            paths = {"source": source, "target": str(target), "data_folder": str(lab.data_folder)}
            try:
                worker.call("rewrite", tool=tool, **paths)
            except WorkerError as error:
                if error.kind == "hang":
                    raise TimeoutError from error
                raise ValueError(f'ORT\'s tool stopped with "{error}"') from error
            finally:
                worker.timeout = usual
            self._tools[known] = ModelProto.FromString(target.read_bytes())
        return self._tools[known]


def _interface(before: ModelProto, after: ModelProto) -> list[str]:
    inputs = {value.name: value for value in after.graph.input}
    outputs = {value.name for value in after.graph.output}
    changes = [f"Output '{v.name}' is gone." for v in before.graph.output if v.name not in outputs]
    if unlisted := sum(value.name not in inputs for value in before.graph.input):
        changes.append(f"{unlisted} of the initializers can no longer be overridden.")
    fixed = {}
    for value in before.graph.input:
        kind = inputs.get(value.name, value).type
        if is_static(shape_of(kind)) and not is_static(shape_of(value.type)):
            fixed[value.name] = "x".join(map(str, shape_of(kind) or ()))
    declared = {value.name: shape_of(value.type) for value in before.graph.input}
    if fixed and Decoder.find(label_shapes(declared)).past:
        changes.append("The cache can no longer grow, so the model serves one step of decoding.")
    changes += [f"Input '{name}' takes only {sizes}." for name, sizes in fixed.items()]
    return changes


def anew(candidate: Candidate) -> Candidate:
    """The same session, to be timed without touching what was noted of it."""
    return replace(candidate, remedy=replace(candidate.remedy))
