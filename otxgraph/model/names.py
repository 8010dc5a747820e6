"""Making sure that a file's names are text, and that each value has one."""

import functools
from collections import Counter
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

from otxgraph.common.errors import OtxgraphError
from otxgraph.model.protos import all_graphs, subgraphs, text


def is_utf8(data: bytes) -> bool:
    """Whether all the strings of a serialized model are."""
    try:
        _strict_model().FromString(data)
    except DecodeError:
        return False
    return True


@functools.cache
def _strict_model() -> type[Message]:
    """ONNX's schema as proto3, whose parser checks strings far faster than a walk would."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(
        onnx.ModelProto.DESCRIPTOR.file.serialized_pb
    )
    schema.syntax = "proto3"
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def escape_strings(message: Message) -> None:
    """Protobuf hands over bytes for a string that is not UTF-8."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                escape_strings(inner)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, text(value))
        elif field.type == field.TYPE_STRING:
            value[:] = map(text, value[:])


def check_values(model: onnx.ModelProto, label: str) -> None:
    """Raise where a name does not say which value is meant, so that no graph can be drawn."""
    for graph in all_graphs(model):
        written = Counter(name for node in graph.node for name in node.output if name)
        problems = [f"two nodes write '{name}'" for name, count in written.items() if count > 1]
        problems += [
            f"a node writes the input '{v.name}'" for v in graph.input if v.name in written
        ]
        if not all(value.name for value in (*graph.input, *graph.output)):
            problems.append("an input or an output has no name")
        for node in graph.node:
            held = [attribute for attribute, _ in subgraphs(node)]
            if len(held) > len(set(held)):
                problems.append(f"a node of type {node.op_type} has the same subgraph twice")
        if problems:
            raise OtxgraphError(f"{label}: is not a valid model: {problems[0]}. Export it again.")
