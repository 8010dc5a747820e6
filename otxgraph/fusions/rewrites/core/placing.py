"""Putting written replacements into a model."""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, TensorProto, helper

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.sizes import Sizes, is_open
from otxgraph.fusions.rewrites.core.view import ORT_DOMAIN, View
from otxgraph.model.editable import EditableModel
from otxgraph.model.protos import import_domain


def put_in(model: EditableModel, builders: Sequence[Builder]) -> None:
    """The old nodes are left for :meth:`EditableModel.finish` to drop."""
    by_view: dict[View, list[Builder]] = {}
    for builder in builders:
        by_view.setdefault(builder.view, []).append(builder)
    for view, group in by_view.items():
        graph = model.homes[view.nodes[0].name]
        aliases: dict[str, str] = {}
        edges: dict[str, Sizes] = {}
        for builder in group:
            renamed = _add(model, graph, builder, aliases)
            edges |= {renamed.get(name, name): view.sizes[name] for name in _edges(builder)}
        # An Identity stays only for an output or a subgraph.
        for node in graph.node if aliases else ():
            while not aliases.keys().isdisjoint(node.input):
                node.input[:] = [aliases.get(name, name) for name in node.input]
        _declare(graph, {name: edges[name] for name in edges if name not in view.outputs})


def _add(
    model: EditableModel, graph: GraphProto, builder: Builder, aliases: dict[str, str]
) -> dict[str, str]:
    """Returns the old names that new tensors took. Where none can, it adds to ``aliases``."""
    view, nodes = builder.view, list(builder.nodes)
    made = {name for node in nodes for name in node.output} | {t.name for t in builder.constants}
    renamed: dict[str, str] = {}
    for old, new in builder.replaced.items():
        maker = model.nodes[view.producer[old].name]
        maker.output[list(maker.output).index(old)] = model.fresh(f"{old}/replaced")
        if new in made and new not in renamed and not (new in view.fixed and old in view.outputs):
            renamed[new] = old
        else:
            aliases[old] = renamed.get(new, new)
            name = model.fresh(f"{maker.name}/Identity")
            nodes.append(helper.make_node("Identity", [new], [old], name))
    for node in nodes:
        graph.node.append(node)
        for names in (graph.node[-1].input, graph.node[-1].output):
            names[:] = [renamed.get(name, name) for name in names]
        if node.domain == ORT_DOMAIN:
            import_domain(model.proto, ORT_DOMAIN)
    for tensor in builder.constants:
        graph.initializer.append(tensor)
        graph.initializer[-1].name = renamed.get(tensor.name, tensor.name)
    return renamed


def _edges(builder: Builder) -> list[str]:
    """The tensors whose fixed sizes ORT must still know.

    ONNX's inference takes an unknown width of Attention's values for 0, and loading then fails.
    """
    view = builder.view
    operands = [n for node in builder.nodes if node.op_type == "Attention" for n in node.input[:3]]
    return [
        name
        for name in (*builder.replaced.values(), *operands)
        if view.is_float(name) and name not in view.fixed and name not in view.inputs
    ]


def _declare(graph: GraphProto, tensors: Mapping[str, Sizes]) -> None:
    """State the fixed sizes of those that the graph makes, and keep the names of the open ones."""
    declared = {value.name: value for value in graph.value_info}
    for name in (name for node in graph.node for name in node.output if name in tensors):
        sizes = [None if is_open(size) else size for size in tensors[name]]
        value = declared.get(name) or graph.value_info.add(name=name)
        dims = value.type.tensor_type.shape.dim
        if not dims or len(dims) != len(sizes):
            value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, sizes))
            continue
        for dim, size in zip(dims, sizes, strict=True):
            if size is not None:
                dim.dim_value = size
