"""Fusions that the CPU provider lacks: SwiGLU, BiasDropout, and two into GroupQueryAttention."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shapes
from otxgraph.fusions.rules.addition import unequal_addends
from otxgraph.fusions.site import Candidate, Known, Site, by_edit, in_the_way, lacks, makes
from otxgraph.model.editable import together, with_attribute
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, other, show
from otxgraph.runtime.providers import CUDA

_PROJECTIONS = ("MatMul", "MatMulNBits")
_RMS_NORM = "SimplifiedLayerNormalization"


def find_swiglu(scope: Scope, known: Known) -> Iterator[Site]:
    for gate in known.of("QuickGeluFusion"):
        for mul in scope.consumers(gate.output, "Mul")[:1]:
            up = other(mul, gate.output)
            if up in scope.stored or up == gate.output:
                continue
            site = Site("SwiGluFusion", [mul], gate.output, makes("SwiGLU"), only_on=CUDA)
            a, b = scope.shape(gate.source), scope.shape(up)
            if not a or a != b or None in a:
                message = (
                    f"The gate is {show(a)} and the other factor {show(b)}; ORT needs one shape."
                )
                edit = suppose_shapes([gate.source, up], [2, 8], [2, 8])
                site.candidates = [by_edit("shape", mul, message, edit)]
            yield site.building_on(scope, gate)


def find_bias_dropout(scope: Scope, known: Known) -> Iterator[Site]:
    """ORT removes a Dropout that does nothing, so only one that trains, or whose mask is read."""
    for dropout in scope.of_type("Dropout"):
        if add := scope.made_by(dropout.input[0], "Add"):
            site = Site("BiasDropoutFusion", [add, dropout], add.output[0], makes("BiasDropout"))
            site.only_on = CUDA
            if 1 not in map(scope.rank, add.input):
                edit = suppose_shapes(add.input, [2, 8], [2, 8])
                site.candidates = unequal_addends(
                    scope, add, scope.rank(add.output[0]) or 1, edit, True
                )
            yield site


def find_rotary(scope: Scope, known: Known) -> Iterator[Site]:
    """Three projections packed into one, with the rotary positions inside the attention."""
    for attention in scope.of_type("GroupQueryAttention"):
        turns = [scope.made_by(name, "RotaryEmbedding") for name in attention.input[:2]]
        rotary = list(filter(None, turns))
        if len(rotary) < 2 or attribute(attention, "do_rotary"):
            continue
        nodes, candidates = [*rotary, attention], list[Candidate]()
        for tensor in (rotary[0].input[0], rotary[1].input[0], attention.input[2]):
            path = scope.behind(tensor, ("Add", "Reshape", "Cast"), *_PROJECTIONS)
            nodes += path
            candidates += in_the_way(path[1:], "between a projection and the attention")
            if not path:
                message = f"The input '{tensor}' does not come straight from a MatMul."
                candidates.append(Candidate("pattern", attention.name, message))
        fired = lacks("RotaryEmbedding")
        site = Site("GroupQueryAttentionFusion", scope.in_order(nodes), attention.input[0], fired)
        site.candidates, site.only_on = candidates, CUDA
        site.constants = {n.input[1]: None for n in nodes if n.op_type in _PROJECTIONS}
        yield site


def find_head_norms(scope: Scope, known: Known) -> Iterator[Site]:
    """Qwen3's RMS norm over each head of the query and the key."""
    for attention in scope.of_type("GroupQueryAttention"):
        paths = [_head_norm(scope, name) for name in attention.input[:2]]
        if len(paths) < 2 or not all(paths):
            continue
        nodes = scope.in_order([*paths[0], *paths[1], attention])
        norms = [node for node in nodes if node.op_type == _RMS_NORM]
        site = Site("GroupQueryAttentionPreNormFusion", nodes, norms[0].output[0], lacks(_RMS_NORM))
        site.candidates, site.only_on = list(_head_norm_candidates(attention, norms)), CUDA
        site.constants = {norm.input[1]: None for norm in norms}
        yield site


def _head_norm(scope: Scope, tensor: str) -> list[NodeProto]:
    """Reshape, the norm and Reshape, or nothing."""
    after = scope.behind(tensor, ["Reshape"], _RMS_NORM)
    before = scope.made_by(after[0].input[0], "Reshape") if len(after) == 2 else None
    return [before, *after] if before else []


def _head_norm_candidates(attention: NodeProto, norms: list[NodeProto]) -> Iterator[Candidate]:
    def set_on_both(name: str, value: float) -> Candidate:
        edit = together(*(with_attribute(norm, name, value) for norm in norms))
        return by_edit(
            "attribute", norms[0], f"ORT needs the {name} of both norms to be {value:.7g}.", edit
        )

    if not attribute(attention, "do_rotary"):
        message = "ORT takes the norms only into an attention that has do_rotary=1."
        yield Candidate("attribute", attention.name, message)
    if any(attribute(norm, "axis", -1) != -1 for norm in norms):
        yield set_on_both("axis", -1)
    if len({attribute(norm, "epsilon") for norm in norms}) > 1:
        yield set_on_both("epsilon", attribute(norms[0], "epsilon", 1e-5))
