"""Converting a model to another opset.

ONNX's converter goes up well, but has no way down for most ops after opset 14. Going down is
nearly always a matter of spelling, which is done here. The outputs are compared afterwards.
"""

import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from otxgraph.model.editable import EditableModel
from otxgraph.model.protos import attribute, import_domain, is_external, keep, literal, opset_of
from otxgraph.model.scope import Scope, scopes

_LAST_AXIS_ONLY = ("Softmax", "LogSoftmax", "Hardmax")
_END = 2**63 - 1


def convert(model: ModelProto, opset: int) -> ModelProto:
    """A copy at another opset.

    Raises:
        ValueError: An op cannot be written there.
    """
    if opset > opset_of(model):
        try:
            return onnx.version_converter.convert_version(model, opset)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ValueError(str(error).rpartition("failed: ")[2]) from error
        except onnx.shape_inference.InferenceError as error:
            raise ValueError(str(error)) from error
    editable = EditableModel(model)
    for scope in scopes(model).values():
        for node in scope.nodes:
            if node.domain in ("", "ai.onnx"):
                _lower(editable, scope, node, opset)
    for entry in editable.proto.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = opset
    return editable.finish()


def _lower(editable: EditableModel, scope: Scope, old: NodeProto, opset: int) -> None:
    writer, op = editable.beside(old.name), old.op_type
    node = writer.node
    if op in ("LayerNormalization", "SimplifiedLayerNormalization"):
        return  # ORT has them at every opset.
    if op == "Gelu" and opset < 20:
        node.op_type = "FastGelu" if attribute(old, "approximate") == b"tanh" else "Gelu"
        node.domain = "com.microsoft"
        del node.attribute[:]
        import_domain(editable.proto, node.domain)
        return
    if op == "Shape" and old.attribute and opset < 15:
        ends = [writer.constant([attribute(old, *end)]) for end in (("start", 0), ("end", _END))]
        writer.replace_with(writer.op("Slice", writer.op("Shape", old.input[0]), *ends))
        return
    if op == "Resize" and opset < 13:  # Until then, one that is unused had to be an empty tensor.
        node.input[1:3] = [
            name or writer.constant([], TensorProto.FLOAT) for name in old.input[1:3]
        ]
    if op in _LAST_AXIS_ONLY and opset < 13 <= scope.opset:
        axis, rank = attribute(old, "axis", -1), scope.rank(old.input[0])
        if axis != -1 and rank is not None and axis != rank - 1:
            raise ValueError(f"{op} over an inner axis means something else at opset {opset}")
        editable.set_attribute(old.name, "axis", axis)
    try:
        now, then = (onnx.defs.get_schema(op, version) for version in (scope.opset, opset))
    except onnx.defs.SchemaError as error:
        raise ValueError(f"opset {opset} has no {op}") from error
    if len(old.input) == 2 and then.max_input == 1:
        name, values = now.inputs[1].name, _integers(scope, old.input[1])
        if name not in then.attributes or values is None:
            raise ValueError(f"{op} takes one input at opset {opset}")
        del node.input[1]
        editable.set_attribute(old.name, name, values or None)
    for found in old.attribute:
        if found.name not in then.attributes and (op, found.name) != ("Split", "num_outputs"):
            default = now.attributes[found.name].default_value
            usual = default.name and helper.get_attribute_value(default)
            if usual != helper.get_attribute_value(found) and not _idle_allowzero(scope, old):
                raise ValueError(f"{op} has no '{found.name}' at opset {opset}")
    keep(node.attribute, lambda found: found.name in then.attributes)


def _integers(scope: Scope, tensor: str) -> list[int] | None:
    constant = scope.made_by(tensor, "Constant")
    stored = literal(constant) if constant else scope.stored.get(tensor)
    if stored is None or is_external(stored):
        return None
    return [int(item) for item in numpy_helper.to_array(stored).ravel()]


def _idle_allowzero(scope: Scope, node: NodeProto) -> bool:
    """It matters only where a size is 0, which a computed shape has only for an empty tensor."""
    return node.op_type == "Reshape" and 0 not in (_integers(scope, node.input[1]) or ())
