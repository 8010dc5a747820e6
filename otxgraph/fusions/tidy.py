"""The file's graph as ORT's fusions meet it: after folding and elimination, in the file's names.

ORT's own saved graph will not do. At every level it inlines ops that lack a kernel and wraps
float16 nodes in Casts, which hides the patterns as they were written.
"""

import math
from contextlib import suppress
from copy import deepcopy

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from otxgraph.common.errors import WorkerError
from otxgraph.fusions.counterfactuals import zeros
from otxgraph.fusions.editor import Editor
from otxgraph.model import protos
from otxgraph.model.editable import prune, sort_nodes
from otxgraph.model.scope import graphs
from otxgraph.model.weights import SMALL, embed_weights, is_weight

# Off while ORT cleans the graph: at level basic, these merge nodes or rename tensors.
_BASIC_FUSIONS = tuple(
    """MatMulAddFusion GeluFusionL1 LayerNormFusionL1 TransposeOptimizer DivMulFusion ConvBNFusion
    ConvAddFusion ConvMulFusion GemmSumFusion GemmTransposeFusion FuseReluClip Pad_Fusion
    NotWhereFusion MatMul_BatchNormalization_Fusion QDQPropagationTransformer
    DoubleQDQPairsRemover WeightBiasQuantization""".split()
)
# Each small constant's type, shape and bytes.
_Contents = dict[str, tuple[int, tuple[int, ...], bytes]]


def tidy_view(editor: Editor) -> ModelProto:
    """The editor's model, cleaned as ORT cleans it and with the types that ORT infers."""
    cleaned, saved = editor.optimize(editor.model, level="basic", disabled=_BASIC_FUSIONS)
    embed_weights(cleaned, saved.data_folder, SMALL)
    view = _tidy(editor.model, cleaned)
    exposing = _exposing(view)
    infer_types(view)
    with suppress(WorkerError):
        exposed, _ = editor.optimize_hollow(exposing, level="basic", disabled=_BASIC_FUSIONS)
        typed = {value.name: value for value in exposed.graph.output if value.HasField("type")}
        protos.keep(view.graph.value_info, lambda value: value.name not in typed)
        view.graph.value_info.extend(typed.values())
    _drop_idle_casts(view)
    return view


def _tidy(model: ModelProto, cleaned: ModelProto) -> ModelProto:
    """A copy without weights, given what ORT made of the model with only its cleaning on."""
    view = deepcopy(model)
    after = graphs(cleaned)
    for key, graph in reversed(graphs(view).items()):
        sort_nodes(graph)
        _store_constants(graph, after.get(key, GraphProto()))
        if key in after:
            _drop_idle(graph, {node.name for node in after[key].node})
        prune(graph)
    return view


def infer_types(view: ModelProto) -> None:
    """Annotate with ONNX's inference, which for want of better stands in for ORT's."""
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        view.CopyFrom(onnx.shape_inference.infer_shapes(view))
    declared = {dim.dim_param for v in view.graph.input for dim in v.type.tensor_type.shape.dim}
    for graph in protos.all_graphs(view):
        for value in (*graph.value_info, *graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param.startswith("unk__") and dim.dim_param not in declared:
                    dim.ClearField("dim_param")  # ORT invents no names.


def _exposing(view: ModelProto) -> ModelProto:
    """Every value as an output: those are the only ones whose inferred shapes ORT saves."""
    model = deepcopy(view)
    known = {value.name: value for value in model.graph.value_info}
    outputs = {value.name for value in model.graph.output}
    for node in model.graph.node:
        for name in node.output:
            if name and name not in outputs:
                model.graph.output.append(known.get(name, onnx.ValueInfoProto(name=name)))
    # And only when it has changed the graph (1.32), so give it an Identity to remove.
    fed, idle, result = (f"otxgraph/bait/{index}" for index in range(3))
    model.graph.input.append(helper.make_tensor_value_info(fed, TensorProto.FLOAT, [1]))
    model.graph.node.append(helper.make_node("Identity", [fed], [idle], idle))
    model.graph.node.append(helper.make_node("Neg", [idle], [result], result))
    model.graph.output.add(name=result)
    return model


def _store_constants(graph: GraphProto, cleaned: GraphProto) -> None:
    folded = {tensor.name: tensor for tensor in cleaned.initializer}
    twins = {node.name: node for node in cleaned.node}
    stored = {tensor.name for tensor in graph.initializer}
    made = {name for node in graph.node for name in node.output}
    for node in graph.node:
        twin = twins.get(node.name)
        same = twin and (twin.op_type, len(twin.input)) == (node.op_type, len(node.input))
        for slot, name in enumerate(twin.input if twin and same else ()):
            # It was folded under another name: a duplicate's, or one from ReshapeFusion.
            if name in folded and node.input[slot] in made and node.input[slot] not in folded:
                node.input[slot] = name
                if name not in stored and name not in made:
                    stored.add(name)
                    graph.initializer.append(folded[name])
        value = protos.literal(node)
        if value is not None or all(name in folded for name in node.output):
            for name in node.output:
                graph.initializer.append(folded[name] if value is None else value)
                graph.initializer[-1].name = name
                stored.add(name)
    protos.keep(graph.node, lambda node: not stored.issuperset(node.output))
    for tensor in graph.initializer:
        large = is_weight(tensor) and tensor.data_type != TensorProto.STRING
        if large or protos.is_external(tensor):
            tensor.CopyFrom(zeros(tensor.name, tensor.data_type, tensor.dims))


def _pinned(graph: GraphProto) -> set[str]:
    """Names that cannot be changed from here, as a subgraph or the caller refers to them."""
    captured = {name for node in graph.node for name in protos.captured(node)}
    return captured | {value.name for value in graph.output}


def _drop_idle(graph: GraphProto, survivors: set[str]) -> None:
    """Bypass what ORT eliminated as doing nothing, or as a duplicate."""
    fixed = _pinned(graph)
    # ORT does not look at an initializer that nothing reads, which may be malformed.
    read = {name for node in graph.node for name in node.input} - {v.name for v in graph.input}
    content = {
        t.name: (t.data_type, tuple(t.dims), onnx.numpy_helper.to_array(t).tobytes())
        for t in graph.initializer
        if not protos.is_external(t) and t.name in read
    }
    alias: dict[str, str] = {}
    first: dict[object, NodeProto] = {}
    for node in graph.node:
        node.input[:] = [alias.get(name, name) for name in node.input]
        work = (
            node.op_type,
            len(node.output),
            *(content.get(name, name) for name in node.input),
            *(found.SerializeToString() for found in node.attribute),
        )
        twin = first.setdefault(work, node)
        if not fixed.isdisjoint(node.output) or any(protos.subgraphs(node)):
            continue
        if twin.name != node.name and not {twin.name, node.name} <= survivors:
            pairs = zip(node.output, twin.output, strict=True)
            alias.update((old, alias.get(new, new)) for old, new in pairs if old and new)
        elif node.name not in survivors and (source := _passed_on(node, content)):
            alias[node.output[0]] = source
    _rename_outputs(graph, survivors)


def _passed_on(node: NodeProto, content: _Contents) -> str | None:
    """The input that a node which ORT removed hands on unchanged, if it does."""
    if node.op_type in ("Identity", "Dropout"):
        return node.input[0]
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        for slot in (1, 0) if node.op_type in ("Add", "Mul") else (1,):
            dtype, dims, data = content.get(node.input[slot], (0, (), b""))
            if dtype and math.prod(dims) == 1:
                neutral = 1 if node.op_type in ("Mul", "Div") else 0
                if data == helper.tensor_dtype_to_np_dtype(dtype).type(neutral).tobytes():
                    return node.input[1 - slot]
    return None


def _rename_outputs(graph: GraphProto, survivors: set[str]) -> None:
    """Where ORT removes an Identity before an output, its producer takes the output's name."""
    outputs = {value.name for value in graph.output}
    for node in graph.node:
        if node.op_type == "Identity" and node.name not in survivors and node.output[0] in outputs:
            source = node.input[0]
            users = [each for each in graph.node if source in (*each.input, *each.output)]
            if len(users) == 2 and source in users[0].output and source not in outputs:
                users[0].output[list(users[0].output).index(source)] = node.output[0]
                node.output[0] = source
                del node.input[:]


def _drop_idle_casts(view: ModelProto) -> None:
    """Bypass Casts to the type that a value has already. It takes the annotations to know."""
    for graph in protos.all_graphs(view):
        fixed = _pinned(graph)
        values = (*graph.input, *graph.value_info)
        dtypes = {value.name: value.type.tensor_type.elem_type for value in values}
        dtypes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        alias: dict[str, str] = {}
        for node in graph.node:
            node.input[:] = [alias.get(name, name) for name in node.input]
            free = node.op_type == "Cast" and node.output[0] not in fixed
            if free and dtypes.get(node.input[0]) == protos.attribute(node, "to"):
                alias[node.output[0]] = node.input[0]
        prune(graph)
