"""Which ONNX nodes each layer of an engine stands for, and how that is known."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.groups import grouped
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node
from otxgraph.trt.analysis import names
from otxgraph.trt.engine import Engine, Layer, Role, engine_graph
from otxgraph.trt.rows import MemberRow

MAIN_OPS = ops.ANCHORS | ops.HEAVY


@dataclass
class Origin:
    """One layer, and what it was made from.

    Attributes:
        node: The layer in the engine's graph.
        members: Its ONNX nodes, by name.
        weights: The constants in its name.
        host: For a layer that only assists, the index of the layer that it assists.
    """

    layer: Layer
    node: Node
    members: dict[str, MemberRow] = field(default_factory=dict)
    weights: list[str] = field(default_factory=list)
    host: int | None = None

    def add(self, node: Node, evidence: str) -> None:
        self.members[node.name] = MemberRow(node.name, node.op, evidence)

    @property
    def ops(self) -> list[str]:
        return [member.op for member in self.members.values()]

    @property
    def role(self) -> Role:
        if self.layer.is_idle:
            return "idle"
        only_qdq = self.members and ops.QDQ.issuperset(self.ops)
        if self.layer.cause == "QDQ" or (only_qdq and self.node.op not in MAIN_OPS):
            return "qdq"
        return "reformat" if self.layer.is_copy else "compute"

    @property
    def main_member(self) -> str | None:
        """The node that its time is booked on: its MatMul or the like, else its first."""

        def rank(member: MemberRow) -> tuple[bool, ...]:
            return member.op not in MAIN_OPS, member.op in ops.QDQ, member.evidence == "between"

        return min(self.members.values(), key=rank).name if self.members else None


@dataclass
class Mapped:
    """An engine whose layers have origins.

    Attributes:
        sources: Every member by name. Without a model, only its name and a guess at its op.
        warnings: The engine's, and then those about its model.
    """

    engine: Engine
    graph: Graph
    origins: list[Origin]
    sources: dict[str, Node]
    model: Graph | None
    warnings: list[str]


def map_layers(engine: Engine, model: Graph | None = None) -> Mapped:
    """Find each layer's origins: by its metadata, else by its name, then by the model's edges.

    Raises:
        OtxgraphError: The engine was not built from ``model``.
    """
    graph = engine_graph(engine)
    origins = [Origin(layer, node) for layer, node in zip(engine.layers, graph.nodes, strict=True)]
    mapped = Mapped(engine, graph, origins, {}, model, list(engine.warnings))
    if model is None:
        _read_names(mapped)
    else:
        _look_up_names(mapped, model)
        _follow_edges(mapped, model)
    _find_hosts(mapped)
    return mapped


def _named(layer: Layer, index: names.NodeIndex | None = None) -> tuple[Sequence[str], str]:
    if layer.onnx_names:
        return layer.onnx_names, "metadata"
    if layer.serves is not None or layer.type in ("Constant", "signal", "wait"):
        return (), "name"
    return names.name_parts(layer.plain_name, index.exact if index else lambda _: None), "name"


def _read_names(mapped: Mapped) -> None:
    for origin in mapped.origins:
        found, evidence = _named(origin.layer)
        weights = set(filter(names.looks_like_weight, found if evidence == "name" else ()))
        if origin.node.op in MAIN_OPS and weights == set(found):
            weights = set()  # Some exporters name nodes as others do tensors.
        for name in found:
            if name in weights:
                origin.weights.append(name)
            else:
                scope = name.rpartition("/")[0].strip("/")
                mapped.sources[name] = Node(name, names.op_in_name(name), scope=scope)
                origin.add(mapped.sources[name], evidence)


def _look_up_names(mapped: Mapped, model: Graph) -> None:
    index = names.NodeIndex(model)
    known: set[str] = set()
    strangers: dict[str, None] = {}
    for origin in mapped.origins:
        found, evidence = _named(origin.layer, index)
        myelin = evidence == "name" and origin.layer.region is not None
        for name in found:
            if node := index.in_myelin(name) if myelin else index.exact(name):
                origin.add(node, evidence)
                known.add(name)
            elif name in model.tensors:
                origin.weights.append(name)
            else:
                strangers[name] = None
    mapped.sources = model.by_name
    said = f"{len(strangers)} of the {len(known) + len(strangers)} nodes that the layers name"
    example = next(iter(strangers), "")
    if len(strangers) > len(known):
        raise OtxgraphError(
            f"{mapped.engine.files[0]}: was not built from this model, which lacks {said}, such "
            f"as '{example}'. Give the ONNX file that trtexec was given."
        )
    if strangers:
        mapped.warnings.append(
            f"{mapped.engine.files[0]}: the model lacks {said}, such as '{example}'. Check that "
            "the engine was built from it."
        )


def _static(model: Graph) -> set[str]:
    """Nodes that compute constants or shapes, which TensorRT does on the host or not at all."""
    found: set[str] = set()
    for node in model.sorted_nodes:
        makers = (model.producer.get(t) for t in node.reads if not model.is_constant(t))
        from_static = all(maker and maker.name in found for maker in makers)
        if node.op in ("Shape", "Size") or (from_static and node.op not in ops.QDQ):
            found.add(node.name)
    return found


def _unformatted(tensor: str, graph: Graph, model: Graph, reading: bool) -> str | None:
    """The model's name for an engine's tensor, looking through reformats."""
    for _ in graph.nodes:
        name = re.sub(r"(?:\.\d+)?_myl\d+$| ?\[profile +\d+\]$", "", graph.tensors[tensor].name)
        if name in model.tensors:
            return name
        near = [graph.producer.get(tensor)] if reading else graph.consumers.get(tensor, [])
        copy = next((n for n in near if n and n.name.startswith("Reformatting CopyNode")), None)
        beyond = copy and (copy.inputs if reading else copy.outputs)
        if not beyond:
            break
        tensor = beyond[0]
    return None


def _follow_edges(mapped: Mapped, model: Graph) -> None:
    """Give layers the nodes that no layer names, such as a folded BatchNormalization."""
    taken = _static(model) | {name for origin in mapped.origins for name in origin.members}
    working = [o for o in mapped.origins if o.layer.serves is None and o.layer.type != "Constant"]

    def tensors(keys: Iterable[str], reading: bool) -> list[str | None]:
        return [_unformatted(key, mapped.graph, model, reading) for key in keys]

    def walk(origin: Origin, waiting: list[str], evidence: str) -> None:
        inputs = set(tensors(origin.node.inputs, True))
        steps = [(tensor, evidence) for tensor in waiting]
        for tensor, how in steps:
            node = model.producer.get(tensor)
            if tensor in inputs or not node or node.name in taken or node.name in origin.members:
                continue
            origin.add(node, how)
            steps += [(read, "between") for read in node.reads]

    # A tensor that several layers write is a concatenation, which is none of theirs.
    writers: dict[str | None, list[Origin]] = {}
    for origin in working:
        for tensor in tensors(origin.node.outputs, False):
            writers.setdefault(tensor, []).append(origin)
    for tensor, (origin, *others) in writers.items():
        if tensor and not others:
            walk(origin, [tensor], "tensor")
    taken |= {name for origin in working for name in origin.members}
    for origin in working:
        inputs = tensors(origin.node.inputs, True)
        # With an input that the model lacks, it is not known where the layer before ends.
        if origin.layer.is_region or (inputs and None not in inputs):
            walk(origin, [t for n in origin.members for t in model.by_name[n].reads], "between")
    for origin in working:
        origin.members = dict(sorted(origin.members.items(), key=lambda m: model.position[m[0]]))


def _find_hosts(mapped: Mapped) -> None:
    """Tie reformats, lone Q/DQ layers and layers without origins to a neighbour."""
    graph, origins = mapped.graph, mapped.origins
    by_name = {origin.layer.plain_name: i for i, origin in enumerate(origins)}
    regions = grouped(range(len(origins)), lambda i: origins[i].layer.region)
    for origin in origins:
        layer = origin.layer
        before = [graph.position[node.name] for node in graph.predecessors(origin.node)]
        after = [graph.position[node.name] for node in graph.successors(origin.node)]
        if layer.serves in by_name:
            origin.host = by_name[layer.serves]
        elif layer.serves is not None:
            # It serves a Myelin region whose kernels are listed singly.
            near = after if "for Input Tensor" in layer.name else before
            parts = names.name_parts(layer.serves)
            named = (j for j, other in enumerate(origins) if other.members.keys() & parts)
            origin.host = near[0] if near else next(named, None)
        elif origin.role == "qdq":
            near = before + after if origin.ops == ["DequantizeLinear"] else after + before
            origin.host = next(iter(near), None)
        elif not origin.members and layer.region is not None:
            region = regions[layer.region]
            near = [j for j in (*before, *after) if origins[j].layer.region == layer.region]
            origin.host = next((j for j in (*near, *region) if origins[j].members), region[0])
        elif not origin.members and not layer.is_region:
            origin.host = next(iter(before + after), None)
