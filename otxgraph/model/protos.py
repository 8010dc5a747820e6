"""Reading the fields of ONNX protobuf messages, and walking their subgraphs."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

_PLAIN_ATTRIBUTES = frozenset(
    onnx.AttributeProto.AttributeType.Value(name)
    for name in "FLOAT INT STRING FLOATS INTS STRINGS".split()
)
_LITERALS = {
    f"value_{kind}{plural}": dtype
    for kind, dtype in (("int", "int64"), ("float", "float32"), ("string", "object"))
    for plural in ("", "s")
}
# These types are stored packed, where NumPy gives each element a byte.
_PACKED_BITS = {
    number: int(found[1])
    for name, number in onnx.TensorProto.DataType.items()
    if (found := re.fullmatch(r"(?:U?INT|FLOAT)([1-7])(E.*)?", name))
}


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the default domain, or 0 if the model does not import it."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def import_domain(model: onnx.ModelProto, domain: str) -> None:
    if all(entry.domain != domain for entry in model.opset_import):
        model.opset_import.add(domain=domain, version=1)


def literal(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """A Constant node's value as the initializer that ORT makes of it, unless it is sparse."""
    for found in node.attribute if node.op_type == "Constant" else ():
        if found.type == onnx.AttributeProto.TENSOR:
            return found.t
        if found.name in _LITERALS and is_plain(found):
            value = onnx.helper.get_attribute_value(found)
            # Its type may belie its name.
            with suppress(ValueError, OverflowError, NotImplementedError):
                return onnx.numpy_helper.from_array(np.array(value, _LITERALS[found.name]))
    return None


def is_plain(attribute: onnx.AttributeProto) -> bool:
    return attribute.type in _PLAIN_ATTRIBUTES and not attribute.ref_attr_name


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    values = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(values, default)


def keep(field: Any, wanted: Callable[[Any], bool]) -> None:
    """Filter a repeated field in place."""
    for index in reversed(range(len(field))):
        if not wanted(field[index]):
            del field[index]


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """A node's subgraphs with the attribute that holds each."""
    for attribute in node.attribute:
        if attribute.type in _PLAIN_ATTRIBUTES:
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


def nested(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """These nodes and all those in their subgraphs."""
    found = list(nodes)
    for node in found:
        found.extend(inner for _, graph in subgraphs(node) for inner in graph.node)
    return found


def defined(graph: onnx.GraphProto) -> set[str]:
    """The names that a graph gives values to, without those of its subgraphs."""
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    names |= {sparse.values.name for sparse in graph.sparse_initializer}
    return names | {name for node in graph.node for name in node.output if name}


def captured(node: onnx.NodeProto) -> list[str]:
    """The outer values that a node's subgraphs use."""
    found = []
    for _, graph in subgraphs(node):
        own = defined(graph)
        used = [name for inner in graph.node for name in reads(inner)]
        found += [name for name in (*used, *(o.name for o in graph.output)) if name not in own]
    return found


def reads(node: onnx.NodeProto) -> list[str]:
    """Each value that a node or its subgraphs need, once."""
    return [name for name in dict.fromkeys([*node.input, *captured(node)]) if name]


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

    An attribute's declared type is not trusted: not every program looks at it.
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


def external_length(tensor: onnx.TensorProto) -> int:
    """The bytes that an external tensor takes in its file. Its entry need not state them."""
    bits = _PACKED_BITS.get(tensor.data_type, 8 * item_bytes(tensor))
    needed = (bits * abs(math.prod(tensor.dims)) + 7) // 8
    return int(external_entries(tensor).get("length", 0)) or needed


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
