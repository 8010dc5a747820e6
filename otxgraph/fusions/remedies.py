"""The remedies to try on a model, and the model that each gives."""

from collections.abc import Mapping, Sequence

from onnx import ModelProto, helper

from otxgraph.fusions import opsets
from otxgraph.fusions.editor import Editor
from otxgraph.fusions.site import FIX_SHAPES, INFER_SHAPES, OFFLINE, UNLIST, Fix
from otxgraph.model.convert import shape_of
from otxgraph.model.editable import EditableModel
from otxgraph.model.protos import nested
from otxgraph.model.scope import is_static
from otxgraph.runtime.inputs.sizes import Decoder, label_shapes


def general_fixes(model: ModelProto) -> list[Fix]:
    """Changes to the file that are worth a try even if no miss asks for them."""
    graph, fixes = model.graph, []
    ops = {node.op_type for node in nested(graph.node)}
    stored = {tensor.name for tensor in graph.initializer}
    if any(value.name in stored for value in graph.input):
        fixes.append(UNLIST)
    if any(not is_static(shape_of(value.type)) for value in graph.input):
        fixes.append(FIX_SHAPES)
    if {"Softmax", "MatMul"} <= ops and ops & {"LayerNormalization", "ReduceMean"}:
        fixes.append(OFFLINE)
    return fixes


def apply_fixes(
    editor: Editor, fixes: Sequence[Fix], shapes: Mapping[str, Sequence[int]]
) -> ModelProto:
    """A changed copy of the editor's model. ``shapes`` are those at which to fix its inputs.

    Raises:
        ValueError: The fixes cannot be applied.
        TimeoutError: One of ORT's tools did not finish.
    """
    editable, edits = EditableModel(editor.model), [fix.edit for fix in fixes if fix.edit]
    try:
        for edit in edits:
            edit(editable)
    except KeyError as error:
        raise ValueError(f"the file has no node {error}") from error
    for value in editable.graph.input if FIX_SHAPES in fixes else ():
        if value.name in shapes and value.type.HasField("tensor_type"):
            dtype = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(dtype, shapes[value.name]))
    model = editable.finish() if edits else editable.proto
    targets = {fix.opset for fix in fixes if fix.opset}
    if len(targets) > 1:
        raise ValueError("its parts need different opsets")
    if targets:
        model = opsets.convert(model, *targets)
    if INFER_SHAPES in fixes:
        model = editor.run_tool("shapes", model)
    return editor.run_tool("transformers", model) if OFFLINE in fixes else model


def interface_changes(before: ModelProto, after: ModelProto) -> list[str]:
    """What a caller of ``before`` can no longer do."""
    old, new = ({v.name: shape_of(v.type) for v in model.graph.input} for model in (before, after))
    outputs = {value.name for value in after.graph.output}
    changes = [f"Output '{v.name}' is gone." for v in before.graph.output if v.name not in outputs]
    if unlisted := old.keys() - new.keys():
        changes.append(f"{len(unlisted)} of the initializers can no longer be overridden.")
    fixed = [name for name in old if is_static(new.get(name)) and not is_static(old[name])]
    if fixed and Decoder.find(label_shapes(old)).past:
        changes.append("The cache can no longer grow, so the model serves one step of decoding.")
    for name in fixed:
        changes.append(f"Input '{name}' takes only {'x'.join(map(str, new[name] or ()))}.")
    return changes
