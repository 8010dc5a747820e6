"""Grouping the layers of two engines that do the same work."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import networkx as nx

from otxgraph.trt.analysis.names import is_counted
from otxgraph.trt.analysis.origins import MAIN_OPS, Mapped, Origin

# A node in more layers than this, such as a mask that each attention recomputes, would tie
# them all into one group.
_MAX_SPREAD = 3
_EVIDENCE = "nodes", "weights", "structure", "output"
Keys = list[set[Hashable]]
_Place = tuple[int, int]  # An engine, 0 or 1, and the index of a layer in it.


@dataclass
class Group:
    """Layers of both engines, or of one only.

    Attributes:
        evidence: What aligned them, the strongest first. Empty for a group of one engine.
    """

    sides: tuple[list[Origin], list[Origin]]
    evidence: list[str]


def align(a: Mapped, b: Mapped) -> tuple[list[Group], bool]:
    """Put each layer in exactly one group. Also returns whether the ONNX names are the same.

    A weaker kind of evidence joins only what the stronger kinds left without a counterpart.
    """
    both = a, b
    structure = _structure_keys(both)
    same = _same_names(both, structure)
    links: nx.MultiGraph[_Place] = nx.MultiGraph()
    links.add_nodes_from((side, i) for side in (0, 1) for i in range(len(both[side].origins)))
    _link(links, "nodes", [_node_keys(mapped, same) for mapped in both])
    _link(links, "weights", [_weight_keys(mapped, same) for mapped in both])
    _link(links, "structure", structure)
    # What is left joins the layer that it assists, or else one that it shares a node with.
    for side, i in _unaligned(links):
        if (host := both[side].origins[i].host) is not None:
            links.add_edge((side, i), (side, host))
    _join_parts(links, both)
    if same:
        _link(links, "output", [_output_keys(mapped) for mapped in both])

    groups = []
    for component in nx.connected_components(links):
        used = {edge.get("evidence") for _, _, edge in links.edges(component, data=True)}
        groups.append(Group(([], []), [kind for kind in _EVIDENCE if kind in used]))
        for side, i in sorted(component):
            groups[-1].sides[side].append(both[side].origins[i])
    return groups, same


def _unaligned(links: "nx.MultiGraph[_Place]") -> set[_Place]:
    """The layers that are linked to none of the other engine."""
    components = nx.connected_components(links)
    return {place for c in components if len({side for side, _ in c}) == 1 for place in c}


def _link(links: "nx.MultiGraph[_Place]", evidence: str, keys: Iterable[Keys]) -> None:
    """Link the layers that have a key which both engines have, if any of them is unaligned."""
    unaligned = _unaligned(links)
    sharing: dict[Hashable, list[_Place]] = {}
    for side, layers in enumerate(keys):
        for i, own in enumerate(layers):
            for key in own:
                sharing.setdefault(key, []).append((side, i))
    for places in sharing.values():
        if places[0][0] != places[-1][0] and not unaligned.isdisjoint(places):
            nx.add_path(links, places, evidence=evidence)


def _join_parts(links: "nx.MultiGraph[_Place]", both: tuple[Mapped, Mapped]) -> None:
    holders: dict[tuple[int, str], list[int]] = {}
    for side, mapped in enumerate(both):
        for i, origin in enumerate(mapped.origins):
            for name in origin.members:
                holders.setdefault((side, name), []).append(i)
    for side, i in _unaligned(links):
        others = (j for name in both[side].origins[i].members for j in holders[side, name])
        links.add_edge((side, i), (side, next((j for j in others if j != i), i)))


def _node_keys(mapped: Mapped, same: bool) -> Keys:
    spread = Counter(name for origin in mapped.origins for name in origin.members)
    keys: Keys = []
    for origin in mapped.origins:
        usable = [name for name in origin.members if same or not is_counted(name)]
        keys.append({name for name in usable if spread[name] <= _MAX_SPREAD} or set(usable))
    return keys


def _weight_keys(mapped: Mapped, same: bool) -> Keys:
    """A parameter keeps its name from one export to the next; a numbered constant does not."""
    spread = Counter(name for origin in mapped.origins for name in origin.weights)
    usable = {n for n in spread if spread[n] == 1 and (same or n.endswith((".weight", ".bias")))}
    return [{name for name in origin.weights if name in usable} for origin in mapped.origins]


def _output_keys(mapped: Mapped) -> Keys:
    outputs = set(mapped.graph.outputs)
    return [
        {mapped.graph.tensors[key].name for key in origin.node.outputs if key in outputs}
        for origin in mapped.origins
    ]


def _signatures(origin: Origin) -> list[Hashable]:
    """What a convolution or pooling computes, whatever its precision, layout and batch."""
    layer = origin.layer
    found: list[Hashable] = []
    # A fused Pad changes the input's size, and a fused pooling the output's.
    for side, ports in enumerate((layer.inputs, layer.outputs)):
        if layer.weights and ports and ports[0].shape:
            found.append((layer.weights, side, ports[0].shape[1:]))
    if "Pool" in layer.type and layer.outputs and layer.outputs[0].shape:
        found.append(layer.outputs[0].shape[1:])
    return found


def _depths(mapped: Mapped) -> list[dict[Hashable, int]]:
    """For each layer's signatures, the number of equal ones on the longest path to it."""
    found = []
    seen: dict[str, dict[Hashable, int]] = {}
    for origin in mapped.origins:
        depths: dict[Hashable, int] = {}
        for source in mapped.graph.predecessors(origin.node):
            for signature, depth in seen.get(source.name, {}).items():
                depths[signature] = max(depth, depths.get(signature, 0))
        found.append({signature: depths.get(signature, 0) + 1 for signature in _signatures(origin)})
        seen[origin.node.name] = depths | found[-1]
    return found


def _structure_keys(both: tuple[Mapped, Mapped]) -> list[Keys]:
    """Each signature with its depth, if both engines have as many of it at every depth.

    That depends on the edges alone, so parallel equal layers get one key and form one group.
    """
    engines = list(map(_depths, both))
    a, b = (Counter(key for own in layers for key in own.items()) for layers in engines)
    unequal = {signature for signature, _ in (a - b) + (b - a)}
    return [[{k for k in own.items() if k[0] not in unequal} for own in each] for each in engines]


def _same_names(both: tuple[Mapped, Mapped], structure: list[Keys]) -> bool:
    """Whether ``Conv_12`` is the same node in both: most names agree, and none contradicts."""
    keyed: list[dict[str, set[Hashable]]] = [{}, {}]
    for mapped, keys, found in zip(both, structure, keyed, strict=True):
        for origin, own in zip(mapped.origins, keys, strict=True):
            for name in origin.members:
                found.setdefault(name, set()).update(own)
    first, second = keyed
    shared = first.keys() & second.keys()
    return 2 * len(shared) >= min(len(first), len(second)) and not any(
        first[name] and second[name] and first[name].isdisjoint(second[name])
        for name in shared
        if both[0].sources[name].op in MAIN_OPS
    )
