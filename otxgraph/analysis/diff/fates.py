"""Within one region: what became of each old node, and where each new one came from."""

from dataclasses import dataclass, field

from otxgraph.analysis.diff.counterparts import layout_of
from otxgraph.analysis.diff.dropped import UNUSED, Fate
from otxgraph.analysis.diff.matching import same_input
from otxgraph.analysis.diff.regions import Cut, Piece, Region
from otxgraph.model.graph import Node
from otxgraph.model.ops import PRECISION_CAST

# No fusion makes this many nodes out of this many, so such a piece says nothing of each.
_MANY = 8
WIDENED = Fate("converted", "to float32")
_CANCELLED = Fate("removed", "it cancelled against another Transpose")
_REASONS = {
    "Cast": "a neighbour works in another type",
    "MemcpyFromHost": "its input is made on the CPU and read on the device",
    "MemcpyToHost": "its input is made on the device and read on the CPU",
    "ReorderInput": "its consumers work in the NCHWc layout",
    "ReorderOutput": "its input is in the NCHWc layout, which its consumers do not take",
    "Transpose": "a neighbour works in another layout",
    "QuantizeLinear": "quantization was extended to this value",
    "DequantizeLinear": "quantization was extended to this value",
    "DynamicQuantizeLinear": "its consumers take quantized input",
}


@dataclass
class Links:
    """How the two sides of a region relate.

    Attributes:
        fates: For each old node.
        origins: For each new node, the old nodes whose work it does.
        inserted: For each new node that does no old node's work, why it is there.
        certain: False where a node could not be accounted for.
    """

    fates: dict[str, Fate] = field(default_factory=dict)
    origins: dict[str, tuple[str, ...]] = field(default_factory=dict)
    inserted: dict[str, str] = field(default_factory=dict)
    certain: bool = True


def link(cut: Cut, region: Region) -> Links:
    links = Links()
    for piece in region.pieces:
        _link_new(cut, region, piece, links)
    into: dict[str, list[Node]] = {}
    for node in region.after:
        for name in links.origins.get(node.name, ()):
            into.setdefault(name, []).append(node)
    for node in region.before:
        links.fates[node.name] = _fate(cut, region, links, node, into.get(node.name, []))
    return links


def _fate(cut: Cut, region: Region, links: Links, node: Node, into: list[Node]) -> Fate:
    pushed = region.pushed and node.op == "Transpose"
    if into and not pushed:
        alone = all(len(links.origins[new.name]) == 1 for new in into)
        return _replaced(cut, region, node, alone, into)
    if pushed and links.certain:
        return Fate("moved", "past other nodes") if into else _CANCELLED
    if node.name in cut.dropped.fates:
        return cut.dropped.fates[node.name]
    if node.op == "If":
        return Fate("removed", "its condition is constant")
    if not links.certain:
        return Fate("changed", "it is in a region too large to resolve")
    return _CANCELLED if node.op == "Transpose" else UNUSED


def _link_new(cut: Cut, region: Region, piece: Piece, links: Links) -> None:
    old = (piece.host or piece).old
    if len(old) > _MANY and len(piece.new) > _MANY:
        links.certain = False
        return
    # A Transpose lives on as a Transpose where it was pushed, or in a Reorder that does both.
    carriers = [
        n for n in piece.new if n.op.startswith("Reorder") and n.attributes.get("channels_last")
    ]
    transposes = [node.name for node in old if node.op == "Transpose"] if carriers else []
    if region.pushed:
        carriers = [node for node in piece.new if node.op == "Transpose"]
        nodes = (*region.before, *old) if carriers else old
        transposes = list(dict.fromkeys(node.name for node in nodes if node.op == "Transpose"))
    names = tuple(node.name for node in old if node.name not in transposes)
    ops = {node.op for node in old}
    # Among the nodes of an inlined function, a Cast or a Transpose is the function's own.
    inlined = cut.matching.loading and not any(map(cut.parts.is_twin, old))
    only_glue = bool(piece.old) and all(node.op in _REASONS for node in piece.new)
    for node in piece.new:
        if transposes and node in carriers:
            links.origins[node.name] = tuple(transposes)
        elif node.name in cut.parts.twins:
            links.origins[node.name] = names or (cut.parts.twins[node.name].name,)
        elif node.name.startswith(PRECISION_CAST) and node.op == "Cast" and not only_glue:
            links.inserted[node.name] = "the provider has no float16 kernel for a neighbour"
        elif node.op in _REASONS and (
            not old
            or (node.op.startswith(("Memcpy", "Reorder")) and not only_glue)
            or not (inlined or only_glue or (piece.old and node.op in ops))
        ):
            links.inserted[node.name] = _REASONS[node.op]
        elif old:
            links.origins[node.name] = names or tuple(other.name for other in old)
        else:
            links.inserted[node.name] = "it does the work of no earlier node"


def _replaced(cut: Cut, region: Region, node: Node, alone: bool, new: list[Node]) -> Fate:
    twin = next((n for n in new if cut.parts.twins.get(n.name) is node), None)
    layout = twin and cut.parts.layouts.get(twin.name)
    if twin and layout and (twin.domain != node.domain or (alone and not layout_of(node))):
        return Fate("converted", f"to {layout}")
    if not alone:
        return Fate("fused")
    if twin is None and cut.matching.loading and [n.op for n in new] != [node.op]:
        return Fate("inlined", "its function's body runs in its place")
    twin = twin or (new[0] if len(new) == 1 else None)
    if twin is None or twin.op != node.op:
        return Fate("changed", "into " + ", ".join(dict.fromkeys(n.op for n in new)))
    if twin.parent != node.parent and node.parent in cut.parts.taken:
        return Fate("moved", "out of its branch")
    if region.pushed:
        return Fate("converted", "to work on transposed tensors")
    fresh = {*twin.reads, *twin.writes} - {*node.reads, *node.writes}
    if any(tensor.startswith(PRECISION_CAST) for tensor in fresh):
        return WIDENED
    return Fate("changed", _difference(cut, node, twin))


def _difference(cut: Cut, old: Node, new: Node) -> str:
    """What differs between two nodes of one op, such as ``attribute pads, weight w``."""
    before = cut.matching.before
    names = sorted({*old.attributes, *new.attributes})
    found = [f"attribute {n}" for n in names if old.attributes.get(n) != new.attributes.get(n)]
    if old.domain != new.domain:
        found.append("domain")
    if len(old.inputs) != len(new.inputs):
        found.append("number of inputs")
    for was, now in zip(old.inputs, new.inputs, strict=False):
        if was and not same_input(cut.matching, was, now):
            tensor = before.tensors[was]
            kind = "weight" if tensor.digest or tensor.literal else "input"
            found.append(f"{kind} {tensor.name}")
    return ", ".join(found) or "the type or layout of its tensors"
