"""Replacing an If by the branch that it takes, so that the tensors inside can be read."""

from collections.abc import Iterable, Mapping

import onnx
from onnx import helper

from otxgraph.model.convert import name_nodes
from otxgraph.model.protos import defined, nested, subgraphs


def conditions(model: onnx.ModelProto) -> dict[str, str]:
    """The condition of each If in the main graph, by the node's name."""
    return {
        node.name: node.input[0]
        for node in model.graph.node
        if node.op_type == "If" and node.domain in ("", "ai.onnx")
    }


def take_branches(models: Iterable[onnx.ModelProto], choices: Mapping[str, bool]) -> None:
    """Inline the chosen branch of the named Ifs in place, naming tensors alike in all models."""
    models = list(models)
    for name, choice in choices.items():
        taken = {tensor for model in models for tensor in _names_outside(model.graph, name)}
        for model in models:
            _inline(model, name, "then_branch" if choice else "else_branch", taken)
    for model in models:
        name_nodes(model)


def _names_outside(graph: onnx.GraphProto, name: str) -> set[str]:
    others = nested(node for node in graph.node if node.name != name)
    return defined(graph).union(*(defined(inner) for n in others for _, inner in subgraphs(n)))


def _inline(model: onnx.ModelProto, name: str, attribute: str, taken: set[str]) -> None:
    graph = model.graph
    position = next((i for i, node in enumerate(graph.node) if node.name == name), None)
    if position is None:
        return
    node = graph.node[position]
    branch = dict(subgraphs(node))[attribute]
    names = {local: f"{local}@{name}" for local in defined(branch) & taken}
    computed = {tensor for inner in branch.node for tensor in inner.output}
    copies = []
    for result, output in zip(branch.output, node.output, strict=True):
        if output and result.name in computed:
            computed.remove(result.name)
            names[result.name] = output
        elif output:
            copies.append(
                helper.make_node("Identity", [names.get(result.name, result.name)], [output])
            )
    _rename(branch, names)
    graph.initializer.extend(branch.initializer)
    graph.sparse_initializer.extend(branch.sparse_initializer)
    graph.value_info.extend(branch.value_info)
    if branch.initializer:
        model.ir_version = max(model.ir_version, 4)
    for offset, inner in enumerate([*branch.node, *copies], 1):
        graph.node.insert(position + offset, inner)
    del graph.node[position]


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for info in (*graph.value_info, *graph.output):
        info.name = names.get(info.name, info.name)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name = names.get(tensor.name, tensor.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for _, inner in subgraphs(node):
            shadowed = defined(inner)
            _rename(inner, {old: new for old, new in names.items() if old not in shadowed})
