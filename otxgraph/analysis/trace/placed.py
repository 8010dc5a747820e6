"""A profile on the graph that it ran."""

from dataclasses import dataclass

import numpy as np

from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.spans import Span
from otxgraph.analysis.trace.gains import Side
from otxgraph.analysis.trace.rows import Basis
from otxgraph.capture.records import Level
from otxgraph.common.errors import OtxgraphError
from otxgraph.model.graph import Graph, Node
from otxgraph.profiles.join import Source
from otxgraph.profiles.node_table import node_table
from otxgraph.profiles.placement import find_graph

AS_GIVEN = "file"  # The level of a model's file that is itself the graph that ran.


@dataclass(frozen=True)
class Placed:
    """A profile whose events have nodes.

    Attributes:
        nodes: The node of each event.
        levels: From the model as loaded up to ``graph``, which is the last one's.
    """

    source: Source
    model: str
    graph: Graph
    nodes: list[Node | None]
    levels: list[Level]

    def origins(self) -> list[list[str] | None]:
        """The model's nodes behind each event."""
        executed = History(self.levels).lineage.executed
        return [executed[node.name].origins if node else None for node in self.nodes]

    def side(self) -> Side:
        """The whole runs, without the first where there are more."""
        recording, file = self.source.recording, str(self.source.files[0])
        runs = sorted({event.run for event in recording.nodes if event.run is not None})
        if not runs:
            raise OtxgraphError(
                f"{file}: holds no whole inference to compare. Give ORT's own profile, of a few "
                "runs."
            )
        runs = runs[1:] or runs
        basis: Basis = "launch" if recording.is_asynchronous else "host"
        level = self.levels[-1].name
        names = [node.name if node else None for node in self.nodes]
        return Side(
            file=file,
            model=self.model,
            level=None if level == AS_GIVEN else level,
            graph=self.graph,
            basis="device" if recording.device else basis,
            latency_us=np.array([recording.runs[run][1] - recording.runs[run][0] for run in runs]),
            table=node_table(recording, names, runs, self.graph.by_name),
        )

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that were computed, by tensor."""
        return {
            tensor: shape
            for index, outputs in self.source.recording.shapes.items()
            if (node := self.nodes[index]) and len(node.writes) == len(outputs)
            for tensor, (_, shape) in zip(node.writes, outputs, strict=True)
        }


def place(source: Source, model: str, levels: list[Level], file: Graph) -> Placed | None:
    """The profile on the level whose graph ran, if there is one."""
    found = find_graph(source.recording.nodes, [level.graph for level in levels], file)
    if found is None:
        return None
    index, nodes = found
    return Placed(source, model, levels[index].graph or file, nodes, levels[: index + 1])


def shapes_differ(before: Placed, after: Placed, span: Span) -> bool:
    """Whether two profiles seem to be of different inputs."""
    old, new = before.shapes(), after.shapes()
    differs = {tensor: old[tensor] != new[tensor] for tensor in old.keys() & new.keys()}
    # A change of layout reshapes some unchanged nodes' tensors, but no output of the graph.
    kept = [
        differs[t] for name in span.kept for t in after.graph.by_name[name].writes if t in differs
    ]
    return any(differs.get(t) for t in after.graph.outputs) or sum(kept) > len(kept) / 2
