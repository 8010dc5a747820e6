"""The baseline's graph and an optimized one, made runnable and comparable tensor by tensor.

Marking a tensor as an output switches off the fusion that contains it. So ORT optimizes the model
untouched and saves the result, and tensors are read from that graph, run at ``disable``.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from otxgraph.analysis.check.parts import PartRunner
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.capture.records import LEVELS
from otxgraph.model.branches import conditions, take_branches
from otxgraph.model.convert import name_nodes
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import MEMCPY, NCHWC
from otxgraph.model.protos import all_graphs, nested
from otxgraph.model.scope import Scope


class Pair:
    """The graphs that ORT saved at ``disable`` and at ``level``. Both are edited in place.

    Args:
        folded: Also compare tensors that the level has turned into constants.

    Attributes:
        shared: The tensors that should be equal in both, in the order of the first.
    """

    def __init__(
        self,
        runner: PartRunner,
        first: onnx.ModelProto,
        second: onnx.ModelProto,
        history: History,
        level: str,
        folded: bool,
    ) -> None:
        self.level, self._history = level, history
        self._levels = LEVELS[: LEVELS.index(level) + 1]
        _make_runnable(first)
        _make_runnable(second)
        open_branches(runner, first, second)
        for step in history.steps:
            if step.target in self._levels:
                _unblock(second, step)
        self.before, self.after = before, after = Scope(first), Scope(second)
        self.shared = dict.fromkeys(
            name
            for name in before.producer
            if name in before.outputs
            or (folded and name in after.stored)
            or (name in after.producer and not _rescaled(name, before, after))
        )

    def rewrites_of(self, nodes: Iterable[onnx.NodeProto]) -> list[Rewrite]:
        """The rewrites that changed these nodes, or what earlier levels made of them."""
        lives = self._history.lives
        vertices = (("disable", node.name) for node in nested(nodes))
        found = lives.rewrites_of(lives.at[vertex] for vertex in vertices if vertex in lives.at)
        return [rewrite for rewrite in found if rewrite.level in self._levels]


def open_branches(runner: PartRunner, *models: onnx.ModelProto) -> None:
    """Replace in place each If by the branch that it takes, where the models agree on that."""
    disputed: set[str] = set()
    while names := conditions(models[0]).keys() - disputed:
        votes: dict[str, set[bool]] = {name: set() for name in sorted(names)}
        for model in models:
            asked = {name: tensor for name, tensor in conditions(model).items() if name in names}
            values = runner.read(Scope(model), asked.values())
            for name, tensor in asked.items():
                votes[name].add(bool(np.all(values[tensor])))
        disputed |= {name for name, vote in votes.items() if len(vote) > 1}
        take_branches(models, {name: all(v) for name, v in votes.items() if name not in disputed})


def _make_runnable(model: onnx.ModelProto) -> None:
    name_nodes(model)
    for graph in all_graphs(model):
        for node in graph.node:
            if node.op_type in MEMCPY:
                node.op_type, node.domain = "Identity", ""  # ORT inserts the copies again.


def _rescaled(name: str, before: Scope, after: Scope) -> bool:
    """Whether it holds integers on another scale, as after ORT merges two quantizations."""

    def scale(scope: Scope) -> list[Any]:
        values = map(scope.value, scope.producer[name].input[1:])
        return [value.tolist() for value in values if value is not None]

    quantized = all(scope.made_by(name, "QuantizeLinear") is not None for scope in (before, after))
    return quantized and scale(before) != scale(after)


def _unblock(model: onnx.ModelProto, step: Step) -> None:
    """Give tensors in NCHWc's blocked layout their old names and layout back, for a moment.

    Without this, a whole network of convolutions would be one place.
    """
    graph, before = model.graph, step.matching.before
    makers = {name: node for node in graph.node for name in node.output}
    for rewrite in step.rewrites:
        names = _blocked_result(step, rewrite)
        if names is None or names[0] not in makers or names[1] in makers:
            continue
        blocked, plain = names
        channels = (*(before.tensors[plain].shape or ()), None, None)[1]
        if not isinstance(channels, int) or channels % 4:
            continue
        inner = f"{plain}/blocked"
        makers[blocked].output[0] = inner
        out = helper.make_node("ReorderOutput", [inner], [plain], domain=NCHWC, channels=channels)
        graph.node.extend([out, helper.make_node("ReorderInput", [plain], [blocked], domain=NCHWC)])


def _blocked_result(step: Step, rewrite: Rewrite) -> tuple[str, str] | None:
    """The one blocked tensor that leaves a rewrite, and the old tensor that it holds."""
    before, after = step.matching.before, step.matching.after
    old, new = _leaving(before, rewrite.before), _leaving(after, rewrite.after)
    if len(old) != 1 or len(new) != 1 or new[0] in before.tensors:
        return None
    consumers = after.consumers.get(new[0], ())
    is_blocked = any(n.domain == NCHWC for n in (after.producer[new[0]], *consumers))
    return (new[0], old[0]) if is_blocked and new[0].startswith("reorder") else None


def _leaving(graph: Graph, nodes: Sequence[Node]) -> list[str]:
    inside = {node.name for node in nodes}
    return [
        tensor
        for node in nodes
        for tensor in node.writes
        if tensor in graph.outputs
        or any(user.name not in inside for user in graph.consumers.get(tensor, ()))
    ]
