"""Sets of op types, and the names that ORT gives to what it adds to a graph."""

NCHWC = "com.microsoft.nchwc"  # The domain of the ops that work in ORT's blocked channel layout.
PRECISION_CAST = "InsertedPrecisionFreeCast_"  # Starts the name of a float16 value's float32 form.


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


ANCHORS = _ops(
    """MatMul MatMulInteger Gemm FusedMatMul FusedGemm QLinearMatMul MatMulNBits
    MatMulIntegerToFloat DynamicQuantizeMatMul QGemm GemmFloat8 GemmFastGelu MatMulBnb4
    MatMulInteger16 FusedMatMulActivation TransposeMatMul"""
)

CONVOLUTIONS = _ops(
    """Conv ConvInteger ConvTranspose QLinearConv FusedConv NhwcConv NhwcFusedConv DeformConv
    QLinearConvTranspose ConvTransposeWithDynamicPads"""
)

# Layers in their own right. A walk through them would take in a whole CNN or attention block.
HEAVY = CONVOLUTIONS | _ops(
    """Attention QAttention MultiHeadAttention GroupQueryAttention Einsum MoE QMoE
    LSTM GRU RNN DynamicQuantizeLSTM If Loop Scan"""
)

STOPS = HEAVY | _ops("Reshape Squeeze Unsqueeze Shape CategoryMapper")

ELEMENTWISE = _ops(
    """Add Sub Mul Div Pow Mod Sum Mean Min Max
    Equal Greater GreaterOrEqual Less LessOrEqual IsNaN IsInf
    And Or Xor Not Where BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
    Relu LeakyRelu PRelu ThresholdedRelu Elu Selu Celu Gelu FastGelu QuickGelu BiasGelu Mish
    Swish Sigmoid HardSigmoid HardSwish Tanh Softplus Softsign Shrink Clip
    Softmax LogSoftmax Hardmax BiasSoftmax
    Abs Neg Sign Sqrt Reciprocal Exp Log Erf Floor Ceil Round
    Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh
    QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax"""
)

# ONNX's own that always draw. Dropout does only while training.
RANDOM_OPS = _ops(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli"
)

MEMCPY = _ops("MemcpyFromHost MemcpyToHost")
QDQ = _ops("QuantizeLinear DequantizeLinear")
# These hand a value on in another layout, type or place. The carriers include quantizers.
GLUE = MEMCPY | _ops("Cast ReorderInput ReorderOutput Reshape Transpose")
CARRIERS = GLUE | QDQ | {"DynamicQuantizeLinear"}
