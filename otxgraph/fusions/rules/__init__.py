"""One rule for each family of fusions.

A rule yields every place that computes what its optimizer fuses, fused or not, because later
rules build on them. It may list too many candidate blockers: a trial clears the harmless.
"""

from otxgraph.fusions.rules import (
    activation,
    addition,
    attention,
    conv,
    embed_layer_norm,
    folding,
    gelu,
    layer_norm,
    matmul,
    nchwc,
    quantized,
)
from otxgraph.fusions.site import Rule

RULES: tuple[Rule, ...] = (
    gelu.find,
    layer_norm.find,
    attention.find,
    embed_layer_norm.find,
    addition.find_skip_layer_norm,
    addition.find_bias_gelu,
    addition.find_bias_softmax,
    matmul.find_add,
    matmul.find_scale,
    matmul.find_transpose,
    activation.find_after_gemm,
    quantized.find_integer_matmul,
    quantized.find_qdq,
    conv.find_folding,
    activation.find_after_conv,
    conv.find_residual,
    nchwc.find,
    folding.find_reshape,
    folding.find_constant,
)
