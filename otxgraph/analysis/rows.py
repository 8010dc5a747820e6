"""The rows that the results of several commands have."""

from typing import Self

from msgspec.structs import astuple

from otxgraph.analysis.statistics import Estimate, Verdict
from otxgraph.capture.records import Environment, Input
from otxgraph.common.rows import Row
from otxgraph.model.graph import Node


class EnvironmentRow(Environment, omit_defaults=False):
    """An environment as JSON shows it: with every key, where a saved one leaves out defaults."""

    @classmethod
    def of(cls, environment: Environment) -> Self:
        return cls(*astuple(environment))


class InputRow(Row, frozen=True):
    """One model input as it was fed, and in words where its values came from."""

    name: str
    dtype: str
    shape: list[int]
    values: str

    @classmethod
    def of(cls, fed: Input) -> Self:
        return cls(fed.name, fed.dtype, list(fed.shape), fed.values)


class NodeRow(Row, frozen=True):
    name: str
    op: str
    domain: str

    @classmethod
    def of(cls, node: Node) -> Self:
        return cls(node.name, node.op, node.domain)


class EstimateRow(Row, frozen=True):
    """Time saved, with its 95% interval. A row that has these keys among its own extends this."""

    gain_us: float
    low_us: float
    high_us: float
    verdict: Verdict


class OptionalEstimateRow(Row, frozen=True):
    """The same where nothing may have been measured. All four are then None."""

    gain_us: float | None
    low_us: float | None
    high_us: float | None
    verdict: Verdict | None

    @property
    def measured(self) -> EstimateRow | None:
        if self.gain_us is None or self.low_us is None or self.high_us is None or not self.verdict:
            return None
        return EstimateRow(self.gain_us, self.low_us, self.high_us, self.verdict)


UNMEASURED = None, None, None, None


def figures(found: Estimate) -> tuple[float, float, float, Verdict]:
    """The first four fields of an estimate's row: ``LevelRow(*figures(found), level=name)``."""
    return float(found.gain_us), float(found.low_us), float(found.high_us), found.verdict


def optional_figures(
    found: Estimate | None,
) -> tuple[float | None, float | None, float | None, Verdict | None]:
    return figures(found) if found else UNMEASURED
