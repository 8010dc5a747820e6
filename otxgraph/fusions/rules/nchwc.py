"""A Conv that could run in the CPU's blocked layout."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shapes
from otxgraph.fusions.site import Candidate, Known, Site
from otxgraph.model.editable import together, without_attributes
from otxgraph.model.ops import NCHWC
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, show

LAYOUT = "NchwcTransformer"
_BLOCK = 16  # With AVX-512. It is 8 with AVX2.


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for conv in scope.of_type("Conv"):
        shape, groups = scope.shape(conv.input[1]), attribute(conv, "group", 1)
        sizes = [size for size in shape or () if isinstance(size, int)]
        if len(sizes) != 4:
            message = f"The weights are {show(shape)}, and only 2-D convolutions are converted."
        elif groups > 1:
            message = (
                f"The weights are {show(shape)} in {groups} groups, whose channels do not fill "
                "the CPU's vector blocks."
            )
        else:
            message = f"The Conv has {sizes[1]} input channels, and ORT needs a multiple of 4."
        likely = len(sizes) != 4 or groups > 1 or bool(sizes[1] % 4)
        cure = "Conv2d" if len(sizes) == 3 and groups == 1 and not sizes[1] % 4 else ""
        aligned = suppose_shapes(conv.input, [1, _BLOCK, 8, 8], [_BLOCK, _BLOCK, 1, 1], [_BLOCK])
        edit = together(without_attributes(conv), aligned)
        yield Site(
            LAYOUT,
            [conv],
            conv.output[0],
            lambda result: any(node.domain == NCHWC for node in result.nodes),
            [Candidate("shape", conv.name, message, edit, None, likely, cure)],
            constants=dict.fromkeys(conv.input[1:]),
            missed=partial(_missed, conv),
            in_layout=True,
        )


def _missed(conv: NodeProto, result: Scope) -> bool:
    index = result.position.get(conv.name)
    kept = [] if index is None else [result.nodes[index]]
    # Fused with a residual it has a new name, but the same weights unless they were folded too.
    kept += result.consumers(conv.input[1])
    return any(node.op_type in ("Conv", "FusedConv") and node.domain != NCHWC for node in kept)
