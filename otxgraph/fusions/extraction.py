"""A site as a model of its own, and the candidate blockers that every fusion shares.

An extracted subgraph keeps all that a fusion looks at: types, shapes as far as ORT knows them,
which values are constant, and who else reads them. It loads in milliseconds for any model.
"""

import math
from collections.abc import Iterator
from functools import partial

from onnx import ModelProto, TensorProto, TypeProto, helper, numpy_helper

from otxgraph.fusions.counterfactuals import (
    DOWNSTREAM,
    UPSTREAM,
    filled,
    suppose_constant,
    suppose_float,
    suppose_unread,
)
from otxgraph.fusions.site import UNLIST, Candidate, Fix, Site
from otxgraph.model.editable import drop_outputs, unlist
from otxgraph.model.protos import import_domain, is_external
from otxgraph.model.scope import FLOATS, Scope


def extract(scope: Scope, site: Site) -> ModelProto:
    """The site's nodes, with stand-ins for those that feed and read them."""
    members = scope.in_order(site.nodes + site.neighbours)
    nodes = [scope.position[node.name] for node in members]
    made = [name for node in members for name in node.output if name]
    fed = {name: TypeProto() for name in scope.needs(nodes) if name not in scope.stored}
    model = scope.extract(nodes, dict.fromkeys(n for n in made if n in scope.outputs), fed)
    graph = model.graph
    for value in graph.input:
        name = value.name
        value.CopyFrom(helper.make_tensor_value_info(name, scope.dtype(name), scope.shape(name)))
        if not scope.is_given(name) and scope.dtype(name) in FLOATS:
            # Some fusions tell a computed value from a fed one.
            value.name = UPSTREAM + name
            position = len(graph.node) - len(nodes)
            graph.node.insert(position, helper.make_node("Abs", [value.name], [name], value.name))
    for name in made:
        if name in scope.types and name not in scope.outputs:
            graph.value_info.add(name=name, type=scope.types[name])
        others = _outside_consumers(scope, site, name)
        is_result = name == site.output and not any(name in n.input for n in site.neighbours)
        stand_ins = [DOWNSTREAM + name] if others or is_result else []
        if len(others) > 1 and scope.producer[name].op_type == "DequantizeLinear":
            # ORT copies it for each consumer, and then treats its input as shared.
            stand_ins.append(f"{DOWNSTREAM}again/{name}")
        op = "Shape" if set(others) == {"Shape"} and name != site.output else "Size"
        for stand_in in stand_ins:
            graph.node.append(helper.make_node(op, [name], [stand_in], stand_in))
            graph.output.add(name=stand_in)
    import_domain(model, "com.microsoft")
    return model


def fingerprint(subgraph: ModelProto) -> tuple[object, ...]:
    """Equal for subgraphs that differ only in their names and weights."""
    numbers: dict[str, int] = {}

    def number(name: str) -> int:
        return numbers.setdefault(name, len(numbers))

    graph = subgraph.graph
    parts: list[object] = []
    for node in graph.node:
        attributes = (found.SerializeToString() for found in node.attribute)
        parts.append((node.op_type, *map(number, (*node.input, *node.output)), *attributes))
    for values in (graph.input, graph.output, graph.value_info):
        parts.append(tuple((number(v.name), v.type.SerializeToString()) for v in values))
    for tensor in graph.initializer:
        is_weight = math.prod(tensor.dims) != 1 and tensor.data_type in FLOATS
        skipped = is_weight or is_external(tensor)
        content = b"" if skipped else numpy_helper.to_array(tensor).tobytes()
        parts.append((number(tensor.name), tensor.data_type, tuple(tensor.dims), content))
    return tuple(parts)


def common_candidates(scope: Scope, site: Site) -> list[Candidate]:
    return [*_leaks(scope, site), *_variables(scope, site), *_types(scope, site)]


def _outside_consumers(scope: Scope, site: Site, tensor: str) -> list[str]:
    inside = {node.name for node in site.nodes + site.neighbours}
    return [node.op_type for node in scope.consumers(tensor) if node.name not in inside]


def _leaks(scope: Scope, site: Site) -> Iterator[Candidate]:
    explained = {(candidate.code, candidate.node) for candidate in site.candidates}
    for node in site.nodes[:-1]:
        for name in node.output:
            if name in scope.outputs and name not in site.shared:
                edit, remedy = drop_outputs(name), f"Drop the output '{name}'"
                fix = None if scope.key else Fix("drop_output", remedy, "", edit)
                message = f"The {node.op_type}'s result '{name}' is also an output of the graph."
                yield Candidate("graph_output", node.name, message, edit, fix)
        own = (name for name in node.output if name and name not in site.shared)
        leaking = [name for name in own if _outside_consumers(scope, site, name)]
        if leaking and ("extra_consumer", node.name) not in explained:
            ops = " and ".join(dict.fromkeys(_outside_consumers(scope, site, leaking[0])))
            message = (
                f"The {node.op_type}'s result '{leaking[0]}' is also read by {ops}, outside the "
                "pattern, so it has to be kept."
            )
            yield Candidate("extra_consumer", node.name, message, suppose_unread(leaking))


def _variables(scope: Scope, site: Site) -> Iterator[Candidate]:
    for name, value in site.constants.items():
        node = next((node for node in site.nodes if name in node.input), None)
        if node is None or not name or scope.is_constant(name):
            continue
        start = f"The {node.op_type}'s input '{name}'"
        if name in scope.stored:
            message = f"{start} is an initializer, but also a graph input, so it is not constant."
            edit = partial(unlist, only=name)
            yield Candidate("not_constant", node.name, message, edit, UNLIST)
        elif scope.dtype(name):
            how = "fed" if scope.is_given(name) else "computed"
            dims = [size if isinstance(size, int) else 1 for size in scope.shape(name) or ()]
            tensor = filled(name, scope.dtype(name), dims, 2 if value is None else value)
            message = f"{start} is {how} at run time, and ORT needs a constant."
            yield Candidate("not_constant", node.name, message, suppose_constant(tensor))


def _types(scope: Scope, site: Site) -> list[Candidate]:
    if any(candidate.code == "dtype" for candidate in site.candidates):
        return []
    for node in site.nodes:
        # A Cast or a comparison has one type going in and another coming out.
        for dtype in map(scope.dtype, (node.output[0], node.input[0])):
            arithmetic = node.op_type in ("MatMul", "Gemm", "Conv") and dtype
            if (dtype in FLOATS or arithmetic) and dtype != TensorProto.FLOAT:
                name = helper.tensor_dtype_to_np_dtype(dtype).name
                message = f"The {node.op_type} works in {name}, which this provider does not fuse."
                edit = suppose_float({dtype, *FLOATS}, site.constants)
                likely = dtype != TensorProto.FLOAT16
                return [Candidate("dtype", node.name, message, edit, None, likely)]
    return []
