"""The example models, as other exports of them might look."""

import random

from onnx import TensorProto, helper

from otxgraph.model.examples import build_example

ROOT_NODE = "/layer.1/mlp/norm/Sqrt"


def exposed(name="encoder", node=ROOT_NODE):
    """With an inner value as an extra output, which blocks the fusion around it."""
    model = build_example(name)
    value = next(each.output[0] for each in model.graph.node if each.name == node)
    model.graph.output.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, None))
    return model


def renamed(model):
    """With names that say nothing. Returns each node's new name."""
    graph = model.graph
    fixed = {value.name for value in (*graph.input, *graph.output)}
    tensors, names = {}, {}
    numbers = random.Random(0).sample(range(len(graph.node)), len(graph.node))
    for number, node in zip(numbers, graph.node, strict=True):
        names[node.name] = f"node_{number}"
        node.name = f"node_{number}"
        node.input[:] = [tensors.get(name, name) for name in node.input]
        if node.output[0] not in fixed:
            tensors[node.output[0]] = f"val_{number}"
            node.output[0] = f"val_{number}"
    return names
