"""``diff`` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.lookup import find_node, similar_names
from otxgraph.analysis.diff.rows import DiffResult, NodeLineageRow
from otxgraph.analysis.networks import level_graph, lineage_graph
from otxgraph.analysis.rows import EnvironmentRow
from otxgraph.capture.records import Environment, Failure
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import as_json
from otxgraph.model.graph import collector_paused
from otxgraph.model.networks import ModelOrNetwork, model_for_ort
from otxgraph.report.frames import DataFrame, PublicResult, frame
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.diff.run import diff_files, diff_levels

if TYPE_CHECKING:
    import networkx as nx

    from otxgraph.analysis.attribution.analysis import Analysis


@dataclass(frozen=True)
class Diff(PublicResult):
    """What ORT changed from each level to the next, or what differs between two files.

    Attributes:
        model: The model as it was named.
        file_nodes: The nodes in the file, before ORT loaded it.
        environment: The ORT version, provider and machine. Two files are compared without ORT.
        failure: The first level that did not work, if any. The results end before it.
        warnings: What to know before relying on the result.
        other: The second file, if there is one. The levels are then ``before`` and ``after``.
    """

    model: str
    file_nodes: int
    environment: Environment = field(repr=False)
    failure: Failure | None
    warnings: list[str]
    _history: History = field(repr=False)
    other: str | None = field(default=None, kw_only=True)
    _aliases: dict[str, str] = field(default_factory=dict, kw_only=True, repr=False)

    @cached_property
    @collector_paused()
    def _result(self) -> DiffResult:
        return DiffResult(
            model=self.model,
            other=self.other,
            file_nodes=self.file_nodes,
            environment=EnvironmentRow.of(self.environment),
            levels=self._history.level_rows(),
            rewrites=self._history.rewrite_rows(),
            lineage=self._history.lineage_row(),
            failure=self.failure,
            warnings=self.warnings,
        )

    @property
    def levels(self) -> DataFrame:
        """One row per level."""
        return frame(self._history.level_rows(), "level nodes")

    @property
    def rewrites(self) -> DataFrame:
        """One row per place that changed."""
        return frame(
            self._history.rewrite_rows(),
            "level kind optimizers scope before after module_class source",
        )

    @property
    def lineage(self) -> DataFrame:
        """One row per node of the file: its fate, and the executed nodes that do its work."""
        rows = self._history.lineage.nodes.values()
        return frame(rows, "name op scope fate level optimizers into steps")

    @property
    def executed(self) -> DataFrame:
        """One row per node of the last level: its origins in the file, or why it was inserted."""
        return frame(self._history.lineage.executed.values(), "name op scope origins inserted")

    def node(self, name: str) -> dict[str, Any]:
        """The lineage of one node, in both directions.

        Args:
            name: From the file, from any level's graph or from a profile; or a tensor's name.

        Returns:
            ``matches``, the nodes of that name, and the records of the file's ``nodes`` and of
            the ``executed`` nodes that they are linked with.

        Raises:
            OtxgraphError: Nothing has that name.
        """
        return dict(as_json(self._node(name)))

    def _node(self, name: str) -> NodeLineageRow:
        if found := find_node(self._history.lineage, name, self._aliases):
            return found
        similar = similar_names(self._history.lineage, name)
        remedy = "A name from a profile needs the same ONNX Runtime and --provider."
        raise OtxgraphError(
            f"--node {name}: {self.model} has no such node or tensor at any level. "
            + (f"Similar: {', '.join(similar)}." if similar else remedy)
        )

    def graph(self, level: str = "all") -> "nx.MultiDiGraph[str]":
        """ORT's graph at a level, in the form that :func:`otxgraph.load` gives.

        Each node also has its ``origins`` in the file and its ``cluster``. In an explanation it
        has ``time_us``, ``flops`` and ``bytes``, and each edge its producer's ``time_us``.
        """
        if level == "all":  # The last that was asked for.
            level = "after" if self.other else self.environment.session.level
        levels = self._history.same_as
        if level not in levels:
            raise OtxgraphError(f"level {level}: is not here. Use {', '.join(levels)}.")
        return level_graph(self._history, level, self._measured)

    def lineage_graph(self) -> "nx.DiGraph[tuple[str, str]]":
        """An edge from each ``(level, name)`` to the nodes of the next level that do its work."""
        return lineage_graph(self._history, self._measured)

    @property
    def _measured(self) -> "Analysis | None":
        return None

    def _repr_html_(self) -> str:
        from otxgraph.report.notebook import diff_html

        return diff_html(self._result, self._history)


def diff(
    model: ModelOrNetwork,
    other: "ModelOrNetwork | None" = None,
    *,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Diff:
    """Find what ORT rewrites at each level, and with which optimizers. Nothing is run.

    Given ``other``, compare the two files as they are instead. They are run, and matched by
    value, unless names settle it. Either may be a NetworkX graph that otxgraph gave, or a subgraph
    of one. The remaining arguments are those of :func:`otxgraph.explain`.

    Raises:
        OtxgraphError: The model or an argument is unusable.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, None, python, timeout, custom_ops
    )
    options = deployed(options, **session)
    progress("Reading the model", 0)
    if other is None:
        run = diff_levels(model_for_ort(model, "Give two graphs, or the model."), options, progress)
    else:
        run = diff_files(model, other)
        if any(session.values()):
            run.warnings.append("Two files are compared without ORT, so no session option applies.")
        if not run.is_settled_by_names:
            from otxgraph.workflows.pair.diff import diff_by_value

            run = diff_by_value((model, other), options, run, progress)
    about = run.model, run.file_nodes, run.environment, run.failure, run.warnings
    return Diff(*about, run.history, other=run.other, _aliases=run.aliases)
