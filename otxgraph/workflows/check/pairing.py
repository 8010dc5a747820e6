"""The baseline's graph and an optimized one, made runnable and comparable tensor by tensor.

Marking a tensor as an output switches off the fusion that contains it. So ORT optimizes the model
untouched and saves the result, and tensors are read from that graph, run at ``disable``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.model.branches import conditions, take_branches
from otxgraph.model.convert import name_nodes
from otxgraph.model.graph import Graph, Node
from otxgraph.model.protos import all_graphs
from otxgraph.model.surgery import Body
from otxgraph.workflows.check.model_under_test import NotObservableError, Subject

_NCHWC = "com.microsoft.nchwc"


@dataclass(frozen=True)
class Pair:
    """Two graphs, and in the order of the first the tensors that should be equal in both."""

    before: Body
    after: Body
    shared: dict[str, None]


def make_pair(subject: Subject, level: str, steps: Sequence[Step], folded: bool) -> Pair:
    """Pair ``disable`` with a level.

    Args:
        folded: Also compare tensors that the level has turned into constants.
    """
    first, second = _saved(subject, "disable"), _saved(subject, level)
    open_branches(subject, first, second)
    for step in steps:
        _unblock(second, step)
    before, after = Body(first), Body(second)
    shared = (
        name
        for name in before.producer
        if name in before.outputs
        or (folded and name in after.stored)
        or (name in after.producer and not _rescaled(name, before, after))
    )
    return Pair(before, after, dict.fromkeys(shared))


def open_branches(subject: Subject, *models: onnx.ModelProto) -> None:
    """Replace in place each If by the branch that it takes, where the models agree on that."""
    disputed: set[str] = set()
    while names := conditions(models[0]).keys() - disputed:
        votes: dict[str, set[bool]] = {name: set() for name in sorted(names)}
        for model in models:
            asked = {name: tensor for name, tensor in conditions(model).items() if name in names}
            values = subject.read(Body(model), asked.values())
            for name, tensor in asked.items():
                votes[name].add(bool(np.all(values[tensor])))
        disputed |= {name for name, vote in votes.items() if len(vote) > 1}
        take_branches(models, {name: all(v) for name, v in votes.items() if name not in disputed})


def _saved(subject: Subject, level: str) -> onnx.ModelProto:
    path = subject.runner.folder / "saved.onnx"
    spec = subject.spec(level, graph_only=True, save_to=str(path))
    if failure := subject.trials.attempt(spec, {}, 0).failure:
        raise NotObservableError(f"ORT cannot save its graph at {level}: {failure.message}")
    model = onnx.ModelProto.FromString(path.read_bytes())
    path.unlink()
    name_nodes(model)
    for graph in all_graphs(model):
        for node in graph.node:
            if node.op_type in ("MemcpyFromHost", "MemcpyToHost"):
                node.op_type, node.domain = "Identity", ""  # ORT inserts the copies again.
    return model


def _rescaled(name: str, before: Body, after: Body) -> bool:
    """Merging two quantizations keeps the first one's name, for integers on another scale."""
    old, new = (body.nodes[body.producer[name]] for body in (before, after))
    if old.op_type != "QuantizeLinear" or new.op_type != old.op_type:
        return False

    def scale(body: Body, node: onnx.NodeProto) -> list[Any]:
        stored = (body.stored.get(tensor) for tensor in node.input[1:])
        return [onnx.numpy_helper.to_array(t).tolist() for t in stored if t and not t.external_data]

    return scale(before, old) != scale(after, new)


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
        out = helper.make_node("ReorderOutput", [inner], [plain], domain=_NCHWC, channels=channels)
        graph.node.extend(
            [out, helper.make_node("ReorderInput", [plain], [blocked], domain=_NCHWC)]
        )


def _blocked_result(step: Step, rewrite: Rewrite) -> tuple[str, str] | None:
    """The one blocked tensor that leaves a rewrite, and the old tensor that it holds."""
    before, after = step.matching.before, step.matching.after
    old, new = _leaving(before, rewrite.before), _leaving(after, rewrite.after)
    if len(old) != 1 or len(new) != 1 or new[0] in before.tensors:
        return None
    readers = after.consumers.get(new[0], ())
    is_blocked = any(n.domain == _NCHWC for n in (after.producer[new[0]], *readers))
    return (new[0], old[0]) if is_blocked and new[0].startswith("reorder") else None


def _leaving(graph: Graph, nodes: Sequence[Node]) -> list[str]:
    inside = {node.name for node in nodes}
    return [
        tensor
        for node in nodes
        for tensor in node.writes
        if tensor in graph.outputs
        or any(reader.name not in inside for reader in graph.consumers.get(tensor, ()))
    ]
