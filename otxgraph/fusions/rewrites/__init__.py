"""The catalogue of rewrites that keep a model's outputs, and may make it faster."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from onnx import ModelProto

from otxgraph.fusions.rewrites import (
    attention,
    attention_3d,
    attention_biases,
    conv1d,
    conv_before_resize,
    conv_transpose,
    folded_scales,
    gemm,
    linear_as_conv,
    multi_head_attention,
    packed_linears,
    residual_sum,
    rms_norm,
    rotary,
    shape_arithmetic,
    transposes,
    winograd,
)
from otxgraph.fusions.rewrites.core.match import Match, Need, Rewrite
from otxgraph.fusions.rewrites.core.opset import can_raise_opset, raise_opset
from otxgraph.fusions.rewrites.core.placing import put_in
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.fusions.rewrites.core.weights import store_weights
from otxgraph.model.editable import EditableModel, unlist
from otxgraph.model.protos import opset_of

__all__ = ["STAGES", "Match", "Need", "Rewrite", "apply_matches", "find_matches", "store_weights"]

LOWEST_OPSET = 11
_ORT_OPS = frozenset[Need]({"ort_ops"})
# A stage is matched on the model that the stages before it have left. Within one, the rewrite that
# is likelier to pay comes before its rivals.
STAGES: tuple[tuple[Rewrite, ...], ...] = (
    (
        conv_before_resize.REWRITE,
        attention.REWRITE,
        multi_head_attention.REWRITE,
        attention_3d.REWRITE,
        rotary.REWRITE,
        rms_norm.REWRITE,
        residual_sum.REWRITE,
    ),
    (
        linear_as_conv.REWRITE,
        conv1d.REWRITE,
        conv_transpose.REWRITE,
        winograd.REWRITE,
        gemm.REWRITE,
        transposes.REWRITE,
        folded_scales.REWRITE,
        packed_linears.REWRITE,
        attention_biases.REWRITE,
    ),
    (shape_arithmetic.REWRITE,),
)


def find_matches(model: ModelProto, folder: Path, rewrites: Iterable[Rewrite]) -> list[Match]:
    """Every site of these rewrites, in their order.

    Args:
        model: Its nodes have unique names.
        folder: Where its external data is. No layer's weights are read.
    """
    if opset_of(model) < LOWEST_OPSET:
        return []
    views, matches = View(model, folder).with_bodies(), []
    for rewrite in rewrites:
        opset = rewrite.opset if rewrite.opset > opset_of(model) else None
        found = []
        for builder in (builder for view in views for builder in rewrite.find(view)):
            if nodes := tuple(node.name for node in builder.finish()):
                needs = rewrite.needs | _ORT_OPS if builder.needs_ort() else rewrite.needs
                found.append(Match(rewrite.name, nodes, builder, needs, builder.assumption, opset))
        if found and (opset is None or can_raise_opset(model, opset)):
            matches += found
    return matches


def apply_matches(model: ModelProto, matches: Sequence[Match]) -> ModelProto:
    """A copy of the model with these matches, which one call of :func:`find_matches` gave.

    Raises:
        ValueError: Two of them are rivals.
    """
    for node, count in Counter(node for match in matches for node in match.nodes).items():
        if count > 1:
            raise ValueError(f"two rewrites replace the node '{node}'")
    editable = EditableModel(model)
    if matches and model.ir_version < 4:  # There, each new initializer would have to be an input.
        unlist(editable)
        editable.proto.ir_version = 4
    put_in(editable, [match.replacement for match in matches])
    opset = max((match.opset or 0 for match in matches), default=0)
    return raise_opset(editable.finish(), opset) if opset else editable.finish()
