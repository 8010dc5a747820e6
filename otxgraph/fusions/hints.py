"""How to remove a blocker where the model was written: in PyTorch, or in ORT's quantizer.

Each hint was followed once on a real export, with torch 2.13 and ORT 1.32, and removed its miss.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from otxgraph.capture.misses import Code
from otxgraph.fusions.rules.qdq import QDQ
from otxgraph.fusions.site import FIX_SHAPES, UNLIST, Candidate, Site
from otxgraph.model.graph import SourceLine

_FUNCTIONAL = "torch.nn.functional"
# Before opset 20, the older exporter spells it out in a way that ORT does not match.
_TANH_GELU = f'call `{_FUNCTIONAL}.gelu(x, approximate="tanh")`, and export at opset 20 or later'


@dataclass(frozen=True)
class _Hint:
    """For a blocker with this code, at a node of one of ``ops`` if any are given."""

    optimizer: str
    code: Code
    text: str
    ops: tuple[str, ...] = ()


_TORCH = (
    _Hint(
        "SimplifiedLayerNormFusion",
        "pattern",
        "divide by `torch.sqrt(...)` in place of multiplying by `torch.rsqrt(...)`",
        ("Reciprocal",),
    ),
    _Hint(
        "SimplifiedLayerNormFusion",
        "pattern",
        "write `x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight`",
    ),
    _Hint("LayerNormFusion", "pattern", f"call `{_FUNCTIONAL}.layer_norm`"),
    _Hint("GeluFusion", "pattern", f"call `{_FUNCTIONAL}.gelu(x)`"),
    _Hint("GeluFusion", "constant_value", f"call `{_FUNCTIONAL}.gelu(x)`"),
    _Hint("FastGeluFusion", "pattern", _TANH_GELU),
    _Hint("FastGeluFusion", "constant_value", _TANH_GELU),
    _Hint("QuickGeluFusion", "pattern", "write `x * torch.sigmoid(a * x)`"),
    _Hint(
        "ConvActivationFusion", "pattern", "apply the activation before the pooling", ("MaxPool",)
    ),
    _Hint(
        "MatMulAddFusion",
        "shape",
        "give the layer `x.flatten(0, -2)` and reshape its result, or export with fixed sizes",
        ("MatMul",),
    ),
    _Hint(
        "MatMul_BatchNormalization_Fusion",
        "pattern",
        "merge the two layers with `torch.nn.utils.fuse_linear_bn_eval` before the export",
    ),
    _Hint("DivMulFusion", "pattern", "write `a / x` in place of `a * (1 / x)`"),
    _Hint(
        "GatherSliceToSplitFusion",
        "not_constant",
        "call `x.split(size, dim)` with a number in place of `x.chunk(...)`",
    ),
)
_ACTIVATIONS = {
    "HardSwish": f"{_FUNCTIONAL}.hardswish",
    "HardSigmoid": f"{_FUNCTIONAL}.hardsigmoid",
    "LeakyRelu": f"{_FUNCTIONAL}.leaky_relu",
    "Relu": "torch.relu",
    "Clip": "torch.clamp",
    "Sigmoid": "torch.sigmoid",
    "Tanh": "torch.tanh",
}
_EXPORT = {
    FIX_SHAPES: "export without `dynamic_shapes` or `dynamic_axes`, if the sizes never change",
    UNLIST: "export with `keep_initializers_as_inputs=False`",
}
_ONE_ATTENTION = (
    "export with `dynamo=True, opset_version=23`, which keeps `scaled_dot_product_attention` as "
    "one Attention op"
)
_AS_2D = f"call `{_FUNCTIONAL}.conv2d` on `x.unsqueeze(2)` and `weight.unsqueeze(2)`, and squeeze"
_UINT8 = "In ORT's quantizer: pass `activation_type=QuantType.QUInt8` to `quantize_static`."


def hint(
    site: Site, blockers: Sequence[Candidate], producer: str, source: SourceLine | None
) -> str | None:
    """None unless there is one for every blocker, in the terms of the model's ``producer``."""
    if site.optimizer == QDQ:
        unsigned = all(blocker.cure == "uint8" for blocker in blockers)
        return _UINT8 if unsigned and producer == "onnx.quantize" else None
    if producer != "pytorch" and source is None:
        return None
    texts = [_in_torch(site, blocker) for blocker in blockers]
    sdpa = any("scaled_dot_product_attention" in node.name for node in site.nodes)
    if sdpa and site.optimizer == "AttentionFusion":
        texts = [_ONE_ATTENTION]
    return f"In PyTorch: {'; '.join(dict.fromkeys(texts))}." if all(texts) else None


def _in_torch(site: Site, blocker: Candidate) -> str:
    if blocker.cure == "Conv2d":
        return _AS_2D
    if blocker.fix is None and site.optimizer != "GatherSliceToSplitFusion":
        return ""  # No other code computes the same.
    if blocker.cure in _ACTIVATIONS:
        return f"call `{_ACTIVATIONS[blocker.cure]}`"
    op = next((node.op_type for node in site.nodes if node.name == blocker.node), "")
    for each in _TORCH:
        fits = site.optimizer.startswith(each.optimizer) and blocker.code == each.code
        if fits and (op in each.ops or not each.ops):
            return each.text
    return _EXPORT.get(blocker.fix, "") if blocker.fix else ""
