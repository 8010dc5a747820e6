"""One rule for each family of fusions.

A rule yields every place that computes what its optimizer fuses, fused or not, because later
rules build on them. It may list too many candidate blockers: a trial clears the harmless.
"""

from otxgraph.fusions.rules import (
    attention,
    bias_gelu,
    bias_softmax,
    constant_folding,
    conv_activation,
    conv_folding,
    embed_layer_norm,
    gelu,
    gemm_activation,
    layer_norm,
    matmul_add,
    matmul_scale,
    matmul_transpose,
    nchwc,
    qdq,
    quantized_matmul,
    reshape,
    skip_layer_norm,
)
from otxgraph.fusions.site import Rule

RULES: tuple[Rule, ...] = (
    gelu.find,
    layer_norm.find,
    attention.find,
    embed_layer_norm.find,
    skip_layer_norm.find,
    bias_gelu.find,
    bias_softmax.find,
    matmul_add.find,
    matmul_scale.find,
    matmul_transpose.find,
    gemm_activation.find,
    quantized_matmul.find,
    qdq.find,
    conv_folding.find,
    conv_activation.find,
    conv_activation.find_residual,
    nchwc.find,
    reshape.find,
    constant_folding.find,
)
