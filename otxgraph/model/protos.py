"""Walks over ONNX protobuf messages, shared by the readers in this package."""

from collections.abc import Iterator
from typing import Any

import onnx

PLAIN_ATTRIBUTES = frozenset(
    onnx.AttributeProto.AttributeType.Value(name)
    for name in "FLOAT INT STRING FLOATS INTS STRINGS".split()
)


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """A node's subgraphs with the attribute that holds each."""
    for attribute in node.attribute:
        if attribute.type in PLAIN_ATTRIBUTES:
            continue
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for index, graph in enumerate(attribute.graphs):
            yield f"{attribute.name}[{index}]", graph


def all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """The main graph, then every subgraph, outer before inner."""
    found = [model.graph]
    for graph in found:
        found.extend(inner for node in graph.node for _, inner in subgraphs(node))
    return found


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every initializer and every Constant node's value."""
    for graph in all_graphs(model):
        yield from graph.initializer
        for node in graph.node:
            if node.op_type == "Constant":
                yield from (a.t for a in node.attribute if a.HasField("t"))


def all_tensors(
    model: onnx.ModelProto,
) -> tuple[list[onnx.TensorProto], list[onnx.SparseTensorProto]]:
    """The dense and the sparse tensors, wherever in the model they stand.

    An attribute's declared type is not trusted: not every reader of a model looks at it.
    """
    dense: list[onnx.TensorProto] = []
    sparse: list[onnx.SparseTensorProto] = []
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    bodies += [graph for t in model.training_info for graph in (t.initialization, t.algorithm)]
    lists: dict[str, list[Any]] = {"t": dense, "sparse_tensor": sparse, "g": bodies}
    plurals: dict[str, list[Any]] = {"tensors": dense, "sparse_tensors": sparse, "graphs": bodies}
    for body in bodies:
        attributes = [attribute for node in body.node for attribute in node.attribute]
        if isinstance(body, onnx.GraphProto):
            dense += body.initializer
            sparse += body.sparse_initializer
        else:
            attributes += body.attribute_proto
        for attribute in attributes:
            for field, value in attribute.ListFields():
                if field.name in lists:
                    lists[field.name].append(value)
                elif field.name in plurals:
                    plurals[field.name].extend(value)
    return dense + [part for each in sparse for part in (each.values, each.indices)], sparse


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Every tensor whose data is in another file."""
    return list(filter(is_external, all_tensors(model)[0]))


def item_bytes(tensor: onnx.TensorProto) -> int:
    """The size of one element in NumPy, or 1 if the type is unknown."""
    try:
        return int(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)
    except KeyError:
        return 1


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def external_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def set_external(tensor: onnx.TensorProto, entries: dict[str, str]) -> None:
    del tensor.external_data[:]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)


def text(value: str | bytes) -> str:
    """A field's bytes as text. Those that are not UTF-8 are escaped, and so stay apart."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")
