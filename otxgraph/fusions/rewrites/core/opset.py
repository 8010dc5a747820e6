"""Converting a model to the higher opset that a rewrite has written ops of."""

from copy import deepcopy

import onnx
from onnx import ModelProto, helper

from otxgraph.fusions.opsets import convert
from otxgraph.fusions.rewrites.core.view import STANDARD
from otxgraph.model import protos
from otxgraph.model.convert import name_nodes

_SET_ASIDE = "otxgraph"  # ONNX's converter passes over the ops of another domain.


def raise_opset(model: ModelProto, opset: int) -> ModelProto:
    """A converted copy, in which all nodes have names.

    Raises:
        ValueError: ONNX cannot convert one of the ops.
    """
    if model.functions:
        raise ValueError("ONNX does not convert a model's functions")
    model = deepcopy(model)
    imports = deepcopy(list(model.opset_import))
    protos.import_domain(model, _SET_ASIDE)
    for node in protos.nested(model.graph.node):
        if node.domain in STANDARD and not onnx.defs.has(node.op_type, protos.opset_of(model)):
            node.domain = _SET_ASIDE
    converted = convert(model, opset).graph
    # Only its nodes are taken. The shapes that it adds would change what ORT fuses.
    stored = {tensor.name for tensor in model.graph.initializer}
    model.graph.initializer.extend(t for t in converted.initializer if t.name not in stored)
    del model.graph.node[:], model.opset_import[:]
    model.graph.node.extend(converted.node)
    for node in protos.nested(model.graph.node):
        if node.domain == _SET_ASIDE:
            node.domain = ""
    for entry in imports:
        version = opset if entry.domain in STANDARD else entry.version
        model.opset_import.add(domain=entry.domain, version=version)
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    name_nodes(model)
    return model


def can_raise_opset(model: ModelProto, opset: int) -> bool:
    try:
        raise_opset(model, opset)
    except ValueError:
        return False
    return True
