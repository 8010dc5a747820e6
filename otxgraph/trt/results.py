"""What the functions of ``otxgraph.trt`` return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from otxgraph.report.frames import DataFrame, PublicResult, frame
from otxgraph.trt import rows
from otxgraph.trt.analysis.origins import Mapped
from otxgraph.trt.analysis.partitions import PartitionsResult

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class EngineLayers(PublicResult):
    """One engine's layers, with the ONNX nodes that each stands for.

    Attributes:
        warnings: What to know before relying on the result.
    """

    warnings: list[str]
    _result: rows.LayersResult = field(repr=False)
    _mapped: Mapped = field(repr=False)

    @property
    def layers(self) -> DataFrame:
        """One row per layer."""
        return frame(self._result.layers, "name op role precision time_us nodes assists tactic")

    @property
    def rewrites(self) -> DataFrame:
        """ONNX nodes before and layers after, as in :attr:`otxgraph.Diff.rewrites`."""
        return frame(self._result.rewrites, "level kind optimizers scope before after")

    @property
    def findings(self) -> DataFrame:
        """Costly reformats, unfused Q/DQ and layers in higher precision."""
        return frame(self._result.findings, "code layer time_us share message remedy")

    def graph(self) -> "nx.MultiDiGraph[str]":
        """The layers, in the form that :func:`otxgraph.load` gives."""
        return self._mapped.graph.to_networkx()

    def model_graph(self) -> "nx.MultiDiGraph[str] | None":
        """The ONNX model's graph, if it was given."""
        return self._mapped.model.to_networkx() if self._mapped.model else None


@dataclass(frozen=True)
class EngineComparison(PublicResult):
    """Where the difference between two engines comes from. A gain is time that B saves.

    Attributes:
        warnings: What to know before relying on the result.
    """

    a: EngineLayers = field(repr=False)
    b: EngineLayers = field(repr=False)
    warnings: list[str]
    _result: rows.EngineComparisonResult = field(repr=False)

    @property
    def groups(self) -> DataFrame:
        """One row per group of layers. Every layer of both engines is in one."""
        return frame(self._result.groups, " ".join(rows.GroupRow.__struct_fields__))

    @property
    def gains(self) -> DataFrame:
        """One row per kind of group, and one for reformats and Q/DQ."""
        return frame(self._result.gains, "kind sites a_us b_us gain_us")


@dataclass(frozen=True)
class Partitions(PublicResult):
    """A model on a provider that compiles, whose graph ORT cannot save.

    Attributes:
        model: The model as it was named.
        warnings: What to know before relying on the result.
    """

    model: str
    warnings: list[str]
    _result: PartitionsResult = field(repr=False)

    @property
    def partitions(self) -> DataFrame:
        """One row per compiled part of the graph."""
        return frame(self._result.partitions, "name nodes time_us")

    @property
    def fallback(self) -> DataFrame:
        """One row per node that another provider runs."""
        return frame(self._result.fallback, "name op domain provider origins time_us")


@dataclass(frozen=True)
class Processed(PublicResult):
    """What ``process`` did.

    Attributes:
        commands: trtexec's arguments for each step that needs it.
        files: What was written.
        warnings: What to know before relying on the files.
    """

    commands: dict[str, list[str]]
    files: list[Path]
    warnings: list[str]

    @property
    def _result(self) -> rows.ProcessResult:
        return rows.ProcessResult(self.commands, list(map(str, self.files)), warnings=self.warnings)
