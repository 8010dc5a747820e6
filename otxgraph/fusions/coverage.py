"""Which of ORT's optimizers the rules look for, and which of a session's they do not."""

import re
from collections.abc import Collection

from otxgraph.capture.records import ALWAYS_ON
from otxgraph.model.optimizers import RULES

SEARCHED = frozenset(
    """AttentionFusion BiasDropoutFusion BiasGeluFusion BiasSkipLayerNormFusion BiasSoftmaxFusion
    ClipQuantRewrite ConstantFolding ConvActivationFusion ConvAddActivationFusion ConvAddFusion
    ConvBNFusion ConvMulFusion DivMulFusion DynamicQuantizeMatMulFusion EmbedLayerNormFusion
    FastGeluFusion FuseReluClip GatherSliceToSplitFusion GatherToSliceFusion GeluFusion
    GemmActivationFusion GemmSumFusion GemmTransposeFusion GroupQueryAttentionFusion
    GroupQueryAttentionPreNormFusion LabelEncoderFusion LayerNormFusion MatMulActivationFusion
    MatMulAddFusion MatMulIntegerToFloatFusion MatMulNBitsFusion MatMulScaleFusion
    MatMul_BatchNormalization_Fusion MatmulTransposeFusion NchwcTransformer NhwcTransformer
    NotWhereFusion Pad_Fusion QDQSelectorActionTransformer QuickGeluFusion ReluQuantRewrite
    ReshapeFusion SimplifiedLayerNormFusion SkipLayerNormFusion SliceConcatToSpaceToDepthFusion
    SwiGluFusion""".split()
)
# These remove, move or retype nodes, and make no one node out of several.
FUSE_NOTHING = frozenset(
    """Avx2WeightS8ToU8Transformer CastChainElimination CastElimination
    CommonSubexpressionElimination ConstantSharing DoubleQDQPairsRemover EliminateDropout
    EliminateIdentity EliminateSlice ExpandElimination FreeDimensionOverrideTransformer
    FuseFp16InitializerToFp32NodeTransformer GeluApproximation NoopElimination
    PreShapeNodeElimination QDQFinalCleanupTransformer QDQPropagationTransformer
    QDQS8ToU8Transformer TransposeOptimizer TransposeOptimizer_CPUExecutionProvider
    UnsqueezeElimination WeightBiasQuantization WhereDummyDq""".split()
)


def family(optimizer: str) -> str:
    """Without the level, by which newer releases tell two runs of one fusion apart."""
    return re.sub(r"L\d$", "", optimizer)


def in_session(ran: Collection[str], without: Collection[str]) -> set[str]:
    """The optimizers of a session, given the transformers in its log and what it disables."""
    names = {name for transformer in ran for name in RULES.get(transformer, [transformer])}
    return names - ALWAYS_ON - set(without)


def not_searched(optimizers: Collection[str]) -> list[str]:
    return sorted(name for name in optimizers if family(name) not in SEARCHED)


def may_fuse(optimizers: Collection[str]) -> list[str]:
    """Those of which that is not ruled out."""
    return [name for name in optimizers if name not in FUSE_NOTHING]
