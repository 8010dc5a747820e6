"""What the algorithms need of the model under test: runs of its parts, and verdicts on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import onnx

from otxgraph.analysis.check.rows import LevelResult, Verdict
from otxgraph.analysis.determinism import Baseline, random_tensors
from otxgraph.analysis.outputs import ComparisonRow, Tolerance, compare, precisions
from otxgraph.model.graph import Graph
from otxgraph.model.ops import PRECISION_CAST
from otxgraph.model.scope import Scope

Values = dict[str, Any]


class Comparer:
    """Compares the tensors of one model, each at the tolerance that suits it.

    Attributes:
        unstable: Tensors that vary without optimization, and so are not compared.
    """

    def __init__(
        self, graph: Graph, provider: str, tolerance: Tolerance, unstable: set[str], seeded: bool
    ) -> None:
        self.graph, self._provider, self._tolerance = graph, provider, tolerance
        self._precision = precisions(graph)
        # A call of a function does not show whether it draws.
        hidden = seeded and graph.has_functions
        self._drawn = set(graph.tensors) if hidden else random_tensors(graph)
        self.unstable = unstable

    def compare(self, name: str, want: Any, got: Any) -> ComparisonRow:
        tolerance = replace(self._tolerance, top_class=name in self.graph.outputs)
        return compare(want, got, tolerance, self.precision(name)).row()

    def precision(self, name: str) -> str | None:
        return self._precision.get(self.file_name(name))

    def file_name(self, tensor: str) -> str:
        """The file's name for a tensor that ORT computes in float32 or keeps on a device."""
        known = self.graph.tensors
        bare = tensor.removesuffix(f"_{self._provider}").removeprefix(PRECISION_CAST)
        return bare if tensor not in known and bare in known else tensor

    def judge(self, level: str, baseline: Values, runs: Iterable[Values]) -> LevelResult:
        """Each output as in the first run that has it wrong, or else as in the last."""
        found: dict[str, ComparisonRow] = {}
        for number, outputs in enumerate(runs):
            for name, want in baseline.items():
                if number and self._may_draw(name):
                    continue  # A seeded op draws other numbers in its second run.
                if name not in self.unstable and (name not in found or found[name].same):
                    found[name] = self.compare(name, want, outputs.get(name))
        if not all(each.same for each in found.values()):
            return LevelResult(level, "differs", found)
        verdict: Verdict = "same" if len(found) == len(baseline) else "nondeterministic"
        return LevelResult(level, verdict, found)

    def _may_draw(self, name: str) -> bool:
        return name in self._drawn or (bool(self._drawn) and name not in self.graph.tensors)


def against_itself(baseline: Baseline) -> LevelResult:
    outputs = {name: found.row() for name, found in baseline.reruns.items()}
    return LevelResult("disable", "same" if baseline.deterministic else "nondeterministic", outputs)


def newly_wrong(levels: list[LevelResult]) -> dict[str, list[str]]:
    """By level, the outputs that it is the first to get wrong."""
    wrong: dict[str, list[str]] = {}
    for level in levels[1:]:
        known = {name for names in wrong.values() for name in names}
        if names := [n for n, found in level.outputs.items() if not found.same and n not in known]:
            wrong[level.level] = names
    return wrong


class NotObservableError(Exception):
    """Why a part of the model could not be run or read."""


@dataclass(frozen=True)
class Part:
    """A model that shows the fault, with its inputs and its outputs at ``disable``."""

    model: onnx.ModelProto
    nodes: list[int]
    inputs: Values
    baseline: Values
    fault: LevelResult


class PartRunner(Protocol):
    """Runs models cut from one model, on the values given and on that model's own ``inputs``."""

    comparer: Comparer
    inputs: Values
    weight_bytes: int
    seconds: float  # What a session of the whole model takes.

    def evaluate(self, part: onnx.ModelProto, values: Values) -> Values:
        """The outputs at ``disable``. Raises NotObservableError if it does not run."""

    def test_part(self, part: Part, disabled: Iterable[str]) -> LevelResult:
        """Its outputs at the level of its fault against its baseline."""

    def embed_weights(self, part: onnx.ModelProto) -> None:
        """Read its external weights into it."""

    def read(self, scope: Scope, tensors: Iterable[str]) -> Values:
        """Values from inside a model, which runs as it stands: at ``disable``."""
        names = dict.fromkeys(tensors)
        return self.evaluate(scope.extract(scope.ancestors(names), names), {}) if names else {}
