"""A site as a model of its own, and the suspects that every family shares.

An excerpt keeps all that a fusion looks at: types, shapes as far as ORT knows them, which values
are constant, and who else reads them. It loads in milliseconds whatever the model's size.
"""

from functools import partial

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from otxgraph.fusions.edits import UPSTREAM, Draft, filled
from otxgraph.fusions.scope import FLOATS, Scope, reads
from otxgraph.fusions.site import UNLIST, Fix, Site, Suspect

_READER = "otxgraph/reader/"


def cut(view: ModelProto, scope: Scope, site: Site) -> ModelProto:
    graph = GraphProto(name="excerpt")
    made = [name for node in site.nodes for name in node.output if name]
    for name in dict.fromkeys(name for node in site.nodes for name in reads(node)):
        if name in made:
            continue
        if name in scope.stored:
            graph.initializer.append(scope.stored[name])
        if not scope.is_constant(name):
            # Some fusions tell a computed value from a fed one.
            computed = not scope.is_given(name) and scope.dtype(name) in FLOATS
            fed = UPSTREAM + name if computed else name
            graph.input.append(
                helper.make_tensor_value_info(fed, scope.dtype(name), scope.shape(name))
            )
            if computed:
                graph.node.append(helper.make_node("Abs", [fed], [name], fed))
    graph.node.extend(site.nodes)
    for name in made:
        if name in scope.outputs:
            graph.output.add(name=name)
        elif name in scope.types:
            graph.value_info.append(ValueInfoProto(name=name, type=scope.types[name]))
        others = _outside_readers(scope, site, name)
        if others or name == site.output:
            op = "Shape" if others and set(others) == {"Shape"} and name != site.output else "Size"
            graph.node.append(helper.make_node(op, [name], [_READER + name], _READER + name))
            graph.output.add(name=_READER + name)
    model = ModelProto(ir_version=view.ir_version, graph=graph, opset_import=view.opset_import)
    if all(entry.domain != "com.microsoft" for entry in model.opset_import):
        model.opset_import.add(domain="com.microsoft", version=1)
    return model


def fingerprint(excerpt: ModelProto) -> tuple[object, ...]:
    """Equal for excerpts that differ only in their names and weights."""
    numbers: dict[str, int] = {}

    def number(name: str) -> int:
        return numbers.setdefault(name, len(numbers))

    graph = excerpt.graph
    parts: list[object] = [
        (
            n.op_type,
            *map(number, (*n.input, *n.output)),
            *(a.SerializeToString() for a in n.attribute),
        )
        for n in graph.node
    ]
    for values in (graph.input, graph.output, graph.value_info):
        parts.append(tuple((number(v.name), v.type.SerializeToString()) for v in values))
    scope = Scope(graph, 0)
    for tensor in graph.initializer:
        value = scope.value(tensor.name)
        small = value is not None and (value.size == 1 or tensor.data_type not in FLOATS)
        content = value.tobytes() if small and value is not None else b""
        parts.append((number(tensor.name), tensor.data_type, tuple(tensor.dims), content))
    return tuple(parts)


def common_suspects(scope: Scope, site: Site) -> list[Suspect]:
    return [*_leaks(scope, site), *_variables(scope, site), *_types(scope, site)]


def _outside_readers(scope: Scope, site: Site, tensor: str) -> list[str]:
    inside = {node.name for node in site.nodes}
    return [node.op_type for node in scope.readers(tensor) if node.name not in inside]


def _leaks(scope: Scope, site: Site) -> list[Suspect]:
    found = []
    explained = {(suspect.code, suspect.node) for suspect in site.suspects}
    for node in site.nodes[:-1]:
        for name in node.output:
            if name in scope.outputs and name not in site.shared:
                drop = partial(Draft.drop_outputs, names=[name])
                fix = Fix("drop_output", f"Drop the output '{name}'", "", drop)
                message = f"The {node.op_type}'s result '{name}' is also an output of the graph."
                found.append(
                    Suspect("graph_output", node.name, message, drop, None if scope.key else fix)
                )
        leaking = [
            name
            for name in node.output
            if name and name not in site.shared and _outside_readers(scope, site, name)
        ]
        if leaking and ("extra_consumer", node.name) not in explained:
            ops = " and ".join(dict.fromkeys(_outside_readers(scope, site, leaking[0])))
            message = (
                f"The {node.op_type}'s result '{leaking[0]}' is also read by {ops}, outside the "
                "pattern, so it has to be kept."
            )
            found.append(Suspect("extra_consumer", node.name, message, unread(leaking)))
    return found


def unread(tensors: list[str]) -> "partial[None]":
    """Suppose that nothing outside the excerpt read these."""
    return partial(Draft.drop_outputs, names=[_READER + name for name in tensors])


def _variables(scope: Scope, site: Site) -> list[Suspect]:
    found = []
    for name, value in site.constants.items():
        node = next((node for node in site.nodes if name in node.input), None)
        if node is None or not name or scope.is_constant(name):
            continue
        start = f"The {node.op_type}'s input '{name}'"
        if name in scope.stored:
            message = f"{start} is an initializer, but also a graph input, so it is not constant."
            lift = partial(Draft.unlist, names=[name])
            found.append(Suspect("not_constant", node.name, message, lift, UNLIST))
        elif scope.dtype(name):
            how = "fed" if scope.is_given(name) else "computed"
            dims = [size if isinstance(size, int) else 1 for size in scope.shape(name) or ()]
            tensor = filled(name, scope.dtype(name), dims, 2 if value is None else value)
            message = f"{start} is {how} at run time, and ORT needs a constant."
            lift = partial(Draft.suppose_constant, tensor=tensor)
            found.append(Suspect("not_constant", node.name, message, lift))
    return found


def _types(scope: Scope, site: Site) -> list[Suspect]:
    if any(suspect.code == "dtype" for suspect in site.suspects):
        return []
    for node in site.nodes:
        # A Cast or a comparison has one type going in and another coming out.
        for dtype in map(scope.dtype, (node.output[0], node.input[0])):
            arithmetic = node.op_type in ("MatMul", "Gemm", "Conv") and dtype
            if (dtype in FLOATS or arithmetic) and dtype != TensorProto.FLOAT:
                name = helper.tensor_dtype_to_np_dtype(dtype).name
                message = f"The {node.op_type} works in {name}, which this provider does not fuse."
                lift = partial(Draft.suppose_float, dtypes={dtype, *FLOATS}, exact=site.constants)
                likely = dtype != TensorProto.FLOAT16
                return [Suspect("dtype", node.name, message, lift, None, likely)]
    return []
