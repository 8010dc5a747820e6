"""The example models, as other exports of them might look."""

import random
from collections import defaultdict

import numpy as np
from onnx import TensorProto, helper, numpy_helper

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


def scrambled(model, seed=0):
    """Rename every node and tensor at random, and reverse the inputs and the outputs."""
    graph, numbers = model.graph, random.Random(seed)
    names = defaultdict(lambda: f"t{numbers.getrandbits(60):x}", {"": ""})
    for node in graph.node:
        node.name, node.doc_string = f"n{numbers.getrandbits(60):x}", ""
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
        del node.metadata_props[:]
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names[value.name]
    graph.input.reverse()
    graph.output.reverse()
    return model


def layers_with_weights(model):
    """The matrix products and convolutions that have a stored weight."""
    stored = {weight.name for weight in model.graph.initializer}
    kinds = "MatMul", "Gemm", "Conv"
    return [node for node in model.graph.node if node.op_type in kinds and node.input[1] in stored]


def damage(model, node, seed=0):
    """Add noise of a tenth of its size to a layer's weight."""
    weight = next(each for each in model.graph.initializer if each.name == node.input[1])
    values = numpy_helper.to_array(weight)
    noise = np.random.default_rng(seed).standard_normal(values.shape) * values.std() / 10
    weight.CopyFrom(numpy_helper.from_array((values + noise).astype(values.dtype), weight.name))
