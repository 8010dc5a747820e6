"""The families of quantized graphs, in the notation of ``variants``, to whose list they add."""

from functools import partial

from otxgraph.fusions.rules.qdq import QDQ
from otxgraph.fusions.rules.qdq_group import KERNELS, MOVES, WEIGHTED
from tests.fusions.variants import IMAGE, family, leaks

IN = "q = Q(x, F(0.1), uint8(3)) d = DQ(q, F(0.1), uint8(3))"
OUT = "r = Q(m, F(0.1), uint8(3)) y = DQ(r, F(0.1), uint8(3))"
WIDE = "uint8", "uint16"
SIGNED_AND_SHARED = "uint8", "int8", "r =", "z = Neg(d) r ="

WEIGHTS = "w = DQ(int8{8,8,3,3}, F(0.1), int8(0))"
BIAS = "b = DQ(int32{8}, F(0.01), int32(0))"
twin = family(QDQ, IMAGE, f"{IN} {WEIGHTS} {BIAS} m = Conv(d, w, b) {OUT}", opset=21)
leaks(twin, "m", "r =")
twin = partial(twin, alone=True)
twin("16 bits", "dtype", *WIDE, says="are uint16, and QLinearConv takes 8 bits")
twin(
    "16 bits before opset 21",
    "dtype",
    *WIDE,
    " Q(",
    " com.microsoft.Q(",
    "DQ",
    "com.microsoft.DQ",
    opset=17,
)
twin("int8", None, "uint8", "int8")
twin("int8, shared", "dtype", *SIGNED_AND_SHARED, also="z", remedy="respell")
twin("4-bit weights", "dtype", "int8{", "int4{", "int8(0)", "int4(0)")
twin("half", "dtype", dtype="float16")
twin("stored float bias", None, BIAS, "", "w, b", "w, W[8]")
twin("fed bias", "dtype", BIAS, "", fed="T[8] b")
twin("8-bit bias", "dtype", "int32", "int8", remedy="respell")
twin("bias scale", "constant_value", "F(0.01)", "F(0.5)", remedy="respell", atol=0.11)
twin("fed scale", "not_constant", IN, IN.replace("F(0.1)", "k"), fed="T k")
twin("float input", "pattern", IN, "d = Neg(x)")
twin("float result", "pattern", OUT, "y = Neg(m)")
RELU = "m = Conv(d, w, b)", "c = Conv(d, w, b) m = Relu(c)"
twin("relu", "pattern", *RELU, remedy="respell", says="the type's minimum, 0, and it is 3")
twin("relu at zero", None, *RELU, "uint8(3)", "uint8(0)")
twin("relu, int8", "pattern", *RELU, "uint8", "int8", remedy="respell")
twin("clip", "pattern", *RELU, "Relu(c)", "Clip(c, F(0), F(1))", remedy="respell")
twin("leaky", "pattern", *RELU, "Relu", "LeakyRelu", remedy=None)
twin("pool between", None, *RELU, "Relu", "MaxPool<kernel_shape=[2,2]>")

WEIGHTS = "w = DQ(int8{32,8}, F(0.1), int8(0))"
twin = family(QDQ, "T[4,32] x", f"{IN} {WEIGHTS} m = MatMul(d, w) {OUT}", opset=21)
twin("MatMul, 16 bits", "dtype", *WIDE)
twin("MatMul to float", None, OUT, "y = Neg(m)")
twin("MatMul to float, 16 bits", "dtype", OUT, "y = Neg(m)", *WIDE)
twin("MatMul to a float relu", "pattern", OUT, "r = Relu(m) y = Neg(r)", remedy="respell")
twin("MatMul, float weights", "pattern", WEIGHTS, "", "d, w", "d, W[32,8]")
twin("MatMul, by row", "attribute", WEIGHTS, "w = DQ<axis=0>(int8{32,8}, W[32])")
twin("MatMul, blocks", "attribute", WEIGHTS, "w = DQ<axis=0,block_size=16>(int8{32,8}, W[2,8])")
GEMM = "m = MatMul(d, w)", f"{BIAS} m = Gemm(d, w, b)"
twin("Gemm", None, *GEMM)
twin("Gemm, beta", "attribute", *GEMM, "Gemm", "Gemm<beta=2.0>")
FLOAT_BIAS = "MatMul(d, w)", "Gemm(d, w, W[8])", OUT, "y = Neg(m)"
twin("Gemm, float bias", "dtype", *FLOAT_BIAS, remedy="respell", atol=0.005)

CALLS = {
    "Add": "Add(d, d)",
    "Mul": "Mul(d, d)",
    "Concat": "Concat<axis=0>(d, d)",
    "Where": "Where(k, d, d)",
    "AveragePool": "AveragePool<kernel_shape=[2,2]>(d)",
    "MaxPool": "MaxPool<kernel_shape=[2,2]>(d)",
    "Reshape": "Reshape(d, I[-1])",
    "Expand": "Expand(d, I[2,1,1,1])",
    "Tile": "Tile(d, I[2,1,1,1])",
    "Slice": "Slice(d, I[0], I[2], I[1])",
    "GatherElements": "GatherElements<axis=1>(d, int64{1,2,6,6})",
    "DepthToSpace": "DepthToSpace<blocksize=2>(d)",
    "Resize": 'Resize(d, "", F[1,1,2,2])',
    "Split": "Split<num_outputs=1>(d)",
    **{op: f"{op}(d, I[0])" for op in ("Squeeze", "Unsqueeze", "Gather")},
}
RESCALED = OUT, OUT.replace("0.1", "0.2")
for op in (*KERNELS, *MOVES):
    if op in (*WEIGHTED, "ArgMax"):
        continue
    call = CALLS.get(op, f"{op}(d)")
    twin = family(QDQ, f"{IMAGE}, bool[1] k", f"{IN} m = {call} {OUT}", opset=21)
    if op in KERNELS:
        twin(f"{op}, 16 bits", "dtype", *WIDE)
    else:
        twin(f"{op}, rescaled", "constant_value", *RESCALED)
    if op == "Add":
        twin("Add, float operand", "pattern", "d, d", "d, F(2)")
        twin("Add, int8", "dtype", "uint8", "int8", remedy="respell")
        STORED = "uint8", "int8", "m = Add(d, d)", "c = DQ(int8{6}, F(0.1), int8(1)) m = Add(d, c)"
        twin("Add, stored int8", "dtype", *STORED, remedy="respell", says="stored as int8")
        twin("Add, relu", "pattern", "m = Add(d, d)", "a = Add(d, d) m = Relu(a)", remedy="respell")
        twin("Add, by channel", "shape", IN, "q = Q(x, W[8]) d = DQ(q, W[8])")
    if op == "Resize":
        twin("Resize, linear", "attribute", "Resize", 'Resize<mode="linear">')
    if op == "Flatten":
        twin("Flatten, no zero point", "pattern", ", uint8(3)", "", remedy="respell")
    if op == "MaxPool":
        twin("MaxPool, 16 bits", "dtype", *WIDE)
        twin("MaxPool, negative scale", "constant_value", "0.1", "-0.1")
twin = family(QDQ, IMAGE, f"{IN} m = ArgMax(d) y = Cast<to=1>(m)", opset=21)
twin("ArgMax, 16 bits", "dtype", *WIDE)

WEIGHTS = "DQ<axis=0,block_size=16>(int4{96,32}, W[6,32])"
twin = family(QDQ, "T[4,96] x", f"w = {WEIGHTS} y = MatMul(x, w)", opset=21)
twin = partial(twin, alone=True)
BLOCKS = "block_size=16", "block_size=48", "W[6,32]", "W[2,32]"
twin("blocks of 48", "attribute", *BLOCKS, remedy="respell", says="block_size is 48")
twin(
    "blocks of 48, zero points", "attribute", *BLOCKS, "32])", "32], int4{2,32})", remedy="respell"
)
twin("blocks of 8", "attribute", "size=16", "size=8", "W[6,", "W[12,", remedy=None)
twin("blocks of columns", "attribute", "axis=0", "axis=1", "W[6,32]", "W[96,2]")
twin("negative axis", "attribute", "axis=0", "axis=-2", remedy="respell")
twin("by row", "attribute", WEIGHTS, "DQ<axis=0>(int8{96,32}, W[96])")
twin("one scale in a vector", "shape", WEIGHTS, "DQ(int8{96,32}, W[1])", remedy="respell")
twin("3-D weights", "shape", WEIGHTS, "DQ(int8{1,96,32}, F(0.1))")
twin("16-bit weights", "dtype", "int4", "int16")
twin("listed scales", "not_constant", listed=3, remedy="unlist")
twin(
    "shared weights",
    "extra_consumer",
    "y = M",
    "n = Neg(x) z = MatMul(n, w) y = M",
    also="z",
    remedy="respell",
)
TURNED = WEIGHTS, "DQ<axis=1,block_size=16>(int4{32,96}, W[32,6])"
twin("transB", "attribute", *TURNED, "MatMul", "Gemm<transB=1>", remedy="respell")
twin(
    "transposed",
    "pattern",
    *TURNED,
    "y = MatMul(x, w)",
    "t = Transpose(w) y = MatMul(x, t)",
    remedy="respell",
)
twin("alpha", "attribute", "MatMul", "Gemm<alpha=2.0>")
twin("2-D bias", "shape", "MatMul(x, w)", "Gemm(x, w, W[1,32])", remedy="respell")
twin("quantized result", "pattern", "y = MatMul(x, w)", f"m = MatMul(x, w) {OUT}")
twin(
    "relu after",
    "pattern",
    "y = MatMul(x, w)",
    "m = MatMul(x, w) r = Relu(m) y = Neg(r)",
    remedy="respell",
)

twin = family(
    "MatMulNBitsFusion",
    "T[4,32] x",
    """m = com.microsoft.MatMulNBits<K=32,N=8,bits=4,block_size=32>(x, uint8{8,1,16}, W[8,1])
    y = Add(m, W[8])""",
)
leaks(twin, "m")
twin("2-D bias", "shape", "W[8])", "W[1,8])", remedy="respell", alone=True)
twin("residual", "shape", "W[8])", "k)", fed="T[4,8] k", remedy=None)
twin("sub", "pattern", "Add", "Sub", remedy="respell")

twin = family("ReluQuantRewrite", IMAGE, f"n = Neg(x) m = Relu(n) {OUT}".replace("(3)", "(0)"))
leaks(twin, "m", "r =")
twin("zero point", "constant_value", "uint8(0)", "uint8(3)")
twin("no zero point", "pattern", ", uint8(0)", "", remedy="respell")
CLIP = "Relu(n)", "Clip(n, F(0), F(30))"
twin("usual", None, *CLIP, of="ClipQuantRewrite")
twin("wide range", "constant_value", *CLIP, "F(30)", "F(6)", of="ClipQuantRewrite")

twin = family(
    "NhwcTransformer",
    "uint8[1,4,6,6] x",
    """c = QLinearConv(x, F(1), U(0), int8{4,4,3,3}, F(1), int8(0), F(1), U(0))
    y = Cast<to=1>(c)""",
)
twin("unknown rank", "shape", "uint8[1,4,6,6]", "uint8[]")
