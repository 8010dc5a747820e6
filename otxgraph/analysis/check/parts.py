"""What the algorithms need of the model under test."""

from collections.abc import Iterable
from typing import Protocol

import onnx

from otxgraph.analysis.check.comparer import Comparer, Values
from otxgraph.analysis.check.rows import LevelResult
from otxgraph.model.scope import Scope


class NotObservableError(Exception):
    """Why a part of the model could not be run or read."""


class PartRunner(Protocol):
    """Runs models cut from one model, on the values given and on that model's own ``inputs``."""

    comparer: Comparer
    inputs: Values
    weight_bytes: int
    seconds: float  # What a session of the whole model takes.

    def evaluate(self, part: onnx.ModelProto, values: Values) -> Values:
        """The outputs at ``disable``. Raises NotObservableError if it does not run."""

    def test_part(
        self,
        part: onnx.ModelProto,
        values: Values,
        baseline: Values,
        level: str,
        disabled: Iterable[str],
    ) -> LevelResult:
        """The outputs at ``level`` against ``baseline``."""

    def read(self, scope: Scope, tensors: Iterable[str]) -> Values:
        """Values from inside a model, which runs as it stands: at ``disable``."""
        names = dict.fromkeys(tensors)
        return self.evaluate(scope.extract(scope.ancestors(names), names), {}) if names else {}
