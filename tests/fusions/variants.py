"""Small models for every family: one that fuses, and a twin for each blocker.

A twin is its family's text with some pieces replaced. ``W[...]`` in the text is a weight of that
shape. ``F``, ``I`` and ``U`` make a float, int64 or uint8 constant: a vector with brackets, and a
scalar with parentheses. ``T`` is the float type. Other integers are named by their type, as in
``int4(0)``, and with braces are weights of that shape. ``Q`` and ``DQ`` quantize and dequantize.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import onnx

from tests.support import parse

_DTYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "int32": np.int32}


@dataclass
class Variant:
    """``blocker`` is None where it fuses."""

    optimizer: str
    name: str
    blocker: str | None
    text: str
    opset: int
    options: dict = field(default_factory=dict)

    def model(self):
        dtype = self.options.get("dtype", "float")
        weights = {}

        def store(found):
            kind, name = found[1], f"w{len(weights)}"
            numbers = [float(part) for part in found[3].split(",") if part.strip()]
            if kind == "W":
                values = np.random.default_rng(len(weights)).uniform(0.1, 0.5, [*map(int, numbers)])
            else:
                values = np.array(numbers if found[2] == "[" else numbers[0])
            weights[name] = values.astype({"I": np.int64, "U": np.uint8}.get(kind, _DTYPES[dtype]))
            return name

        def store_integers(found):
            name, numbers = f"w{len(weights)}", [int(part) for part in found[3].split(",")]
            random = np.random.default_rng(len(weights))
            values = random.integers(0, 4, numbers) if found[2] == "{" else np.array(numbers[0])
            kind = onnx.TensorProto.DataType.Value(found[1].upper())
            weights[name] = values.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
            return name

        text = re.sub(r"\b([WFIU])([\[(])([-\d., e]*)[\])]", store, self.text)
        text = re.sub(r"\b(u?int\d+)([({])([-\d, ]*)[)}]", store_integers, text)
        text = re.sub(r"\bDQ\b", "DequantizeLinear", re.sub(r"\bQ\b", "QuantizeLinear", text))
        model = parse(re.sub(r"\bT\b", dtype, text), self.opset, **weights)
        model.opset_import.add(domain="com.microsoft", version=1)
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        model.opset_import[1].version = self.options.get("ml", 3)
        if self.options.get("listed"):
            for tensor in model.graph.initializer:
                if len(tensor.dims) >= self.options["listed"] - 1 and tensor.data_type == 1:
                    describe = onnx.helper.make_tensor_value_info
                    model.graph.input.append(describe(tensor.name, tensor.data_type, tensor.dims))
        return model


VARIANTS = []


def family(optimizer, inputs, body, opset=17):
    """Returns a function that adds a twin. ``listed=N`` lists weights of rank N-1 and up.

    A twin may name the kind of its ``remedy``, words that its blocker ``says``, that it is the
    model's only miss (``alone``), and that it needs the ``blocked`` layout.
    """

    def twin(name, blocker, *edits, also="", fed="", opset=opset, of=optimizer, **options):
        outputs = ", ".join(f"T {output}" for output in ["y", *also.split()])
        text = f"g ({inputs}{fed and ', ' + fed}) => ({outputs}) {{ {body} }}"
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in text, (name, old)
            text = text.replace(old, new)
        VARIANTS.append(Variant(of, name, blocker, text, opset, options))

    twin("usual", None)
    return twin


def leaks(twin, inner, last="y ="):
    twin("inner output", "graph_output", also=inner, remedy="drop_output")
    twin("second consumer", "extra_consumer", last, f"z = Neg({inner}) {last}", also="z")


X = "T[2,4,16] x"
IMAGE = "T[1,8,6,6] x"

twin = family("MatMulAddFusion", "T[4,16] x", "m = MatMul(x, W[16,8]) y = Add(m, W[8])")
leaks(twin, "m")
BRANCH = "b () => (T o) { o = Neg(m) }"
twin(
    "read by a branch",
    "extra_consumer",
    "y =",
    f"z = If<then_branch={BRANCH}, else_branch={BRANCH}>(k) y =",
    fed="bool k",
    also="z",
)
twin("two products", None, "y = Add(m, W[8])", "n = MatMul(x, W[16,8]) y = Add(m, n)")
twin("bias first", None, "m, W[8]", "W[8], m")
GELU_AFTER = "y = Add(m, W[8])", "a = Add(m, W[8]) y = Gelu(a)"
twin("bias inside a BiasGelu", None, "T[4,16]", "T[B,S,16]", *GELU_AFTER, opset=20)
twin("double", "dtype", dtype="double")
twin("int32", "dtype", dtype="int32")
twin("dynamic", "shape", "T[4,16]", "T[B,S,16]", remedy="fix_shapes")
twin("batched weights", "shape", "T[4,16]", "T[2,4,16]", "W[16,8]", "W[2,16,8]")
twin("scalar bias", "shape", "W[8]", "F(0.5)", remedy="respell")
twin("3-D bias", "shape", "T[4,16]", "T[2,4,16]", "W[8]", "W[1,1,8]", remedy="respell")
twin("unknown rank", "shape", "T[4,16]", "T[]")
twin("sub", "pattern", "Add", "Sub", remedy="respell")
twin("sum", "pattern", "Add", "Sum", remedy="respell")
twin("step between", "pattern", "y = Add(m", "r = Relu(m) y = Add(r")

twin = family("GemmActivationFusion", "T[4,16] x", "m = Gemm(x, W[16,8], W[8]) y = Relu(m)")
leaks(twin, "m")
twin("half, late", None, dtype="float16")
twin("double", "dtype", dtype="double")
twin("gelu", "pattern", "Relu", "Gelu", opset=20)
twin("clip", "pattern", "Relu(m)", "Clip(m, F(0), F(6))")
twin("max", "pattern", "Relu(m)", "Max(m, F(0))", remedy="respell")
twin("prelu", "pattern", "Relu(m)", "PRelu(m, F[0.1])", remedy="respell")
twin("silu", "pattern", "y = Relu(m)", "s = Sigmoid(m) y = Mul(m, s)")
twin("reshape", "pattern", "y = Relu(m)", "r = Reshape(m, I[2,16]) y = Relu(r)", remedy="respell")
GEMM = "m = Gemm(x, W[16,8], W[8])"
twin("from MatMul", None, GEMM, "p = MatMul(x, W[16,8]) m = Add(p, W[8])")
twin("3-D", "shape", GEMM, "p = MatMul(x, W[16,8]) m = Add(p, W[8])", "T[4,16]", "T[2,4,16]")
twin("no bias", "pattern", GEMM, "m = MatMul(x, W[16,8])", remedy="respell")
twin("MatMul alone", "provider", GEMM, "m = MatMul(x, W[16,8])", of="MatMulActivationFusion")

twin = family("MatMulScaleFusion", "T[2,4,8] a, T[2,8,4] b", "m = MatMul(a, b) y = Mul(m, F(0.5))")
leaks(twin, "m")
twin("div", None, "Mul(m", "Div(m")
twin("between two", None, "y = Mul(m, F(0.5))", "s = Mul(m, F(0.5)) y = MatMul(s, a)")
twin(
    "taken by the next",
    None,
    "y = Mul(m, F(0.5))",
    "r = Reshape(m, I[2,2,8]) s = Mul(r, F(0.5)) y = MatMul(s, b)",
)
twin("fed", "not_constant", "F(0.5)", "k", fed="T k")
twin("listed", "not_constant", listed=1, remedy="unlist")
twin("int32", "dtype", "F(0.5)", "F(2)", dtype="int32")
twin("vector", "shape", "F(0.5)", "W[4]")
twin("uniform vector", "shape", "F(0.5)", "F[2,2,2,2]", remedy="respell")
twin("inverse", "pattern", "Mul(m, F(0.5))", "Div(F(0.5), m)")
BEFORE = "m = MatMul(a, b) y = Mul(m, F(0.5))", "m = Mul(a, F(0.5)) y = MatMul(m, b)"
twin("before", None, *BEFORE)
twin("before, shared", None, *BEFORE, "y =", "z = Neg(m) y =", also="z")
twin("before, fed", "not_constant", *BEFORE, "F(0.5)", "k", fed="T k")
twin(
    "before a Gemm",
    "preempted",
    *BEFORE,
    "y = MatMul(m, b)",
    "p = MatMul(m, W[8,4]) y = Add(p, W[4])",
    remedy="disable",
)

twin = family(
    "MatmulTransposeFusion",
    "T[4,4,4,4] a, T[4,4,4,4] b",
    "t = Transpose<perm=[0,1,3,2]>(b) y = MatMul(a, t)",
)
twin("shared", None, "y =", "z = Neg(t) y =", also="z")
twin("rotation", None, "0,1,3,2", "1,2,0,3")
twin("heads", "attribute", "0,1,3,2", "0,2,1,3")
twin("int32", "dtype", dtype="int32")
twin("both operands", "pattern", "(a, t)", "(t, t)")

twin = family(
    "GeluFusionL2",
    X,
    "q = Div(x, F(1.4142135)) e = Erf(q) a = Add(e, F(1)) m = Mul(x, a) y = Mul(m, F(0.5))",
)
leaks(twin, "a")
twin("half", "dtype", dtype="float16")
twin("opset 20", None, opset=20, of="GeluFusionL1")
twin("fed divisor", "not_constant", "F(1.4142135)", "k", fed="T k")
twin("listed", "not_constant", listed=1, remedy="unlist")
twin("3-D constant", "shape", "F(0.5)", "F[" + "0.5," * 16 + "]", remedy="respell")
twin("rounded", "constant_value", "1.4142135", "1.4141", remedy="respell")
twin("far divisor", "constant_value", "1.4142135", "2")
twin("other half", "constant_value", "F(0.5)", "F(0.4)")
twin("other one", "constant_value", "F(1)", "F(1.1)")
twin("reciprocal", "pattern", "Div(x, F(1.4142135))", "Mul(F(0.70710678), x)", remedy="respell")
twin("halved by Div", "pattern", "Mul(m, F(0.5))", "Div(m, F(2))", remedy="respell")
TAIL = "a = Add(e, F(1)) m = Mul(x, a) y = Mul(m, F(0.5))"
twin("half first", None, TAIL, "a = Add(e, F(1)) m = Mul(x, F(0.5)) y = Mul(m, a)")
twin("cdf", "pattern", TAIL, "a = Add(e, F(1)) m = Mul(a, F(0.5)) y = Mul(x, m)", remedy="respell")
twin(
    "expanded", "pattern", TAIL, "h = Mul(x, F(0.5)) m = Mul(h, e) y = Add(h, m)", remedy="respell"
)
twin("no half", "pattern", TAIL, "a = Add(e, F(1)) y = Mul(x, a)", remedy="respell")

twin = family(
    "FastGeluFusion",
    X,
    """p = Pow(x, F(3)) c = Mul(p, F(0.044715)) s = Add(x, c) i = Mul(s, F(0.7978846)) t = Tanh(i)
    a = Add(t, F(1)) h = Mul(x, F(0.5)) r = Mul(h, a) y = Neg(r)""",
)
leaks(twin, "t")
twin("own output", "graph_output", "r = Mul(h, a) y = Neg(r)", "y = Mul(h, a)")
twin("fed", "not_constant", "F(0.044715)", "k", fed="T k")
twin("double", "dtype", dtype="double")
twin("rounded", "constant_value", "0.044715", "0.0447", remedy="respell")
twin("half", "dtype", dtype="float16")
twin("far", "constant_value", "0.7978846", "0.7")
twin("cube by Mul", "pattern", "p = Pow(x, F(3))", "q = Mul(x, x) p = Mul(q, x)", remedy="respell")

twin = family("QuickGeluFusion", X, "m = Mul(x, F(1.702)) s = Sigmoid(m) y = Mul(x, s)")
leaks(twin, "s")
twin("silu", None, "m = Mul(x, F(1.702)) s = Sigmoid(m)", "s = Sigmoid(x)")
twin("fed", "not_constant", "F(1.702)", "k", fed="T k")
twin("double", "dtype", dtype="double")
twin("vector", "shape", "F(1.702)", "W[16]")
twin("shifted", "pattern", "Mul(x, F(1.702))", "Add(x, F(1))")
twin("div", "pattern", "Mul(x, F(1.702))", "Div(x, F(0.6))", remedy="respell")
twin(
    "exp",
    "pattern",
    "s = Sigmoid(m) y = Mul(x, s)",
    "n = Neg(m) e = Exp(n) s = Add(e, F(1)) y = Div(x, s)",
    remedy="respell",
)

twin = family("BiasGeluFusion", X, "a = Add(x, W[16]) y = Gelu(a)", opset=20)
leaks(twin, "a")
twin("tanh", None, "Gelu", 'Gelu<approximate="tanh">')
twin("2-D bias", "shape", "W[16]", "W[1,16]", remedy="respell")
twin("one element", "shape", "W[16]", "W[1]", remedy="respell")
twin("residual", "shape", "W[16]", "k", fed="T[2,4,16] k")
twin("unknown width", "shape", "T[2,4,16]", "T[2,4,H]")
twin("sub", "pattern", "Add", "Sub", remedy="respell")
twin("biased", "pattern", "Gelu(a)", "com.microsoft.FastGelu(a, W[16])")
twin("bias inside a Gemm", None, "a = Add(x", "m = MatMul(x, W[16,16]) a = Add(m")

NORM = """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, F(2)) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, F(1e-5)) s = Sqrt(e) n = Div(c, s) t = Mul(n, W[16]) y = Add(t, W[16])"""
twin = family("LayerNormFusionL1", X, NORM)
leaks(twin, "n")
twin("mean is an output", "graph_output", also="m", remedy="drop_output")
twin("opset 14", None, opset=14, of="LayerNormFusionL2")
twin("half at opset 14", "dtype", opset=14, of="LayerNormFusionL2", dtype="float16")
twin("3-D scale", "shape", "n, W[16]", "n, W[1,1,16]", remedy="respell")
twin("2-D bias", "shape", "t, W[16]", "t, W[4,16]")
twin("first axis", "attribute", "[-1]", "[0]")
twin("channels first", "attribute", "[-1]", "[1]", "W[16]", "W[4,1]")
twin("square", "pattern", "Pow(c, F(2))", "Mul(c, c)", remedy="respell")
twin("no scale", "pattern", "t = Mul(n, W[16]) y = Add(t", "y = Add(n", remedy="respell")
twin(
    "no bias",
    "pattern",
    "t = Mul(n, W[16]) y = Add(t, W[16])",
    "y = Mul(n, W[16])",
    remedy="respell",
)
twin("rsqrt", "pattern", "n = Div(c, s)", "r = Reciprocal(s) n = Mul(c, r)", remedy="respell")
twin(
    "power",
    "pattern",
    "s = Sqrt(e) n = Div(c, s)",
    "s = Pow(e, F(-0.5)) n = Mul(s, c)",
    remedy="respell",
)
twin(
    "scale first",
    "pattern",
    "n = Div(c, s) t = Mul(n, W[16])",
    "n = Mul(c, W[16]) t = Div(n, s)",
    remedy="respell",
)
twin(
    "epsilon last", "pattern", "e = Add(v, F(1e-5)) s = Sqrt(e)", "e = Sqrt(v) s = Add(e, F(1e-5))"
)
twin(
    "TensorFlow",
    "pattern",
    "n = Div(c, s) t = Mul(n, W[16]) y = Add(t, W[16])",
    "r = Reciprocal(s) k = Mul(r, W[16]) a = Mul(x, k) b = Mul(m, k) "
    "d = Sub(W[16], b) y = Add(a, d)",
    remedy="respell",
)
twin(
    "mean of squares",
    "pattern",
    "p = Pow(c, F(2)) v = ReduceMean<axes=[-1]>(p)",
    "p = Mul(x, x) a = ReduceMean<axes=[-1]>(p) b = Mul(m, m) v = Sub(a, b)",
    remedy="respell",
)
AXES = "<axes=[-1]>(x)", "(x, I[-1])", "<axes=[-1]>(p)", "(p, I[-1])"
twin("opset 18", None, *AXES, opset=18)
twin("fed axes", "not_constant", *AXES, "I[-1]", "k", fed="int64[1] k", opset=18)

twin = family(
    "SimplifiedLayerNormFusion",
    X,
    """p = Pow(x, F(2)) v = ReduceMean<axes=[-1]>(p) e = Add(v, F(1e-6)) s = Sqrt(e) n = Div(x, s)
    y = Mul(n, W[16])""",
)
leaks(twin, "s")
twin("half, late", None, dtype="float16")
twin(
    "cast inside",
    "dtype",
    "T[2,4,16] x",
    "double[2,4,16] i",
    "p =",
    "x = Cast<to=1>(i) p =",
    "y = Mul(n, W[16])",
    "d = Cast<to=11>(n) r = Mul(d, k) y = Cast<to=1>(r)",
    fed="double[16] k",
)
twin("3-D scale", "shape", "W[16]", "W[1,1,16]", remedy="respell")
twin("middle axis", "attribute", "[-1]", "[1]")
twin("square", "pattern", "Pow(x, F(2))", "Mul(x, x)", remedy="respell")
twin(
    "no scale", "pattern", "n = Div(x, s)\n    y = Mul(n, W[16])", "y = Div(x, s)", remedy="respell"
)
twin(
    "sum",
    "pattern",
    "v = ReduceMean<axes=[-1]>(p)",
    "u = ReduceSum(p, I[-1]) v = Div(u, F(16))",
    remedy="respell",
)

twin = family(
    "SkipLayerNormFusion",
    "T[B,S,16] a, T[B,S,16] b",
    "s = Add(a, b) y = LayerNormalization(s, W[16], W[16])",
)
leaks(twin, "s")
twin("double", "dtype", dtype="double")
twin("2-D", "shape", "B,S,16", "B,16")
twin("4-D", "shape", "B,S,16", "B,S,2,16")
twin("other names", "shape", "T[B,S,16] b", "T[B,L,16] b", remedy="fix_shapes")
twin("stored skip", "shape", "B,S", "2,4", "(a, b)", "(a, W[4,16])")
POSITIONS = "at = Slice(int64{1,8}, I[0], k, I[1]) p = Gather(W[8,16], at) s = Add(a, p)"
twin(
    "positions",
    "shape",
    "s = Add(a, b)",
    POSITIONS,
    fed="int64[1] k",
    remedy=None,
    says="whole batch",
)
twin("two axes", "attribute", "B,S", "2,4", "ion(", "ion<axis=1>(", "W[16]", "W[4,16]")
twin("sum", "pattern", "Add", "Sum", remedy="respell")
twin("step between", "pattern", "s = Add(a, b)", "r = Add(a, b) s = Relu(r)")

BLOCK = """
    qm = MatMul(n, W[16,16]) qa = Add(qm, W[16]) qr = Reshape(qa, I[0,0,4,4]) q = Transpose<perm=[0,2,1,3]>(qr)
    km = MatMul(n, W[16,16]) ka = Add(km, W[16]) kr = Reshape(ka, I[0,0,4,4]) k = Transpose<perm=[0,2,3,1]>(kr)
    vm = MatMul(n, W[16,16]) va = Add(vm, W[16]) vr = Reshape(va, I[0,0,4,4]) v = Transpose<perm=[0,2,1,3]>(vr)
    m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1) m3 = Cast<to=1>(m2)
    m4 = Sub(F(1), m3) m5 = Mul(m4, F(-10000))
    qk = MatMul(q, k) sc = Div(qk, F(2)) ms = Add(sc, m5) pr = Softmax<axis=3>(ms) cx = MatMul(pr, v)
    ct = Transpose<perm=[0,2,1,3]>(cx) cr = Reshape(ct, I[0,0,16])
    om = MatMul(cr, W[16,16]) oa = Add(om, W[16]) y = Add(oa, n)"""  # noqa: E501
twin = family(
    "AttentionFusion",
    "T[B,S,16] x, int64[B,S] mask",
    "n = LayerNormalization(x, W[16], W[16])" + BLOCK,
    opset=12,
)
leaks(twin, "pr")
twin("cached value", "graph_output", also="v", remedy="drop_output")
twin("norm read again", "extra_consumer", "y =", "z = Neg(n) y =", also="z")
twin(
    "fed weights", "not_constant", "km = MatMul(n, W[16,16])", "km = MatMul(n, w)", fed="T[16,16] w"
)
twin("3-D bias", "shape", "Add(km, W[16])", "Add(km, W[1,1,16])", remedy="respell")
twin("other scale", "constant_value", "Div(qk, F(2))", "Div(qk, F(3))")
twin("softmax axis", "attribute", "axis=3", "axis=2")
twin("last axis", "attribute", "axis=3", "axis=-1", remedy="respell")
twin("key bias first", "operand_order", "Add(km, W[16])", "Add(W[16], km)", remedy="reorder")
twin("residual first", "operand_order", "Add(oa, n)", "Add(n, oa)", remedy="reorder")
twin("mask first", "operand_order", "Add(sc, m5)", "Add(m5, sc)", remedy="reorder")
twin("penalty first", "operand_order", "Mul(m4, F(-10000))", "Mul(F(-10000), m4)", remedy="reorder")
twin("scale by Mul", "pattern", "Div(qk, F(2))", "Mul(qk, F(0.5))", remedy="respell")
twin(
    "no mask",
    "pattern",
    "ms = Add(sc, m5) pr = Softmax<axis=3>(ms)",
    "pr = Softmax<axis=3>(sc)",
    remedy="respell",
)
twin(
    "no bias", "pattern", "ka = Add(km, W[16]) kr = Reshape(ka", "kr = Reshape(km", remedy="respell"
)
twin(
    "one Unsqueeze",
    "pattern",
    "m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1)",
    "m2 = Unsqueeze<axes=[1,2]>(mask)",
    remedy="respell",
)
twin("pre-norm", "pattern", "Add(oa, n)", "Add(oa, x)")
twin("no norm", "pattern", "LayerNormalization(x, W[16], W[16])", "Relu(x)")
MODERN = "<axes=[1]>(mask)", "(mask, I[1])", "<axes=[2]>(m1)", "(m1, I[2])"
twin("opset 17", "opset", *MODERN, opset=17, remedy="opset")
twin("opset 21", "opset", *MODERN, opset=21, remedy="opset")
twin(
    "static",
    "preempted",
    "B,S",
    "2,4",
    "n = LayerNormalization(x, W[16], W[16])",
    NORM.replace("y =", "n =")
    .replace("n = Div", "d = Div")
    .replace("(n,", "(d,")
    .replace("v =", "u =")
    .replace("(v,", "(u,"),
    remedy="disable",
)

ATTEND = "y = com.microsoft.Attention<num_heads=4>(n, W[16,48], W[48])"
twin = family(
    "EmbedLayerNormFusion",
    "int64[B,S] ids, int64[B,S] types",
    f"""h = Shape(ids) l = Gather(h, I(1)) r = Range(I(0), l, I(1)) u = Unsqueeze(r, I[0])
    at = Expand(u, h) w = Gather(W[50,16], ids) p = Gather(W[200,16], at) t = Gather(W[2,16], types)
    a = Add(w, p) b = Add(a, t) n = LayerNormalization(b, W[16], W[16]) {ATTEND}""",
)
leaks(twin, "a")
twin("no segments", None, "b = Add(a, t) n = LayerNormalization(b", "n = LayerNormalization(a")
twin("other ids", "shape", "int64[B,S] types", "int64[1,S] types")
twin("segments first", "operand_order", "Add(a, t)", "Add(t, a)", remedy="reorder")
twin("no attention", "pattern", ATTEND, "y = Neg(n)")
twin("no bias", "pattern", "W[16], W[16])", "W[16])", remedy="respell")
twin("not expanded", "pattern", "W[200,16], at", "W[200,16], u", remedy="respell")
twin("fed positions", "pattern", "W[200,16], at", "W[20,16], k", fed="int64[B,S] k")
twin(
    "positions last",
    "pattern",
    "a = Add(w, p) b = Add(a, t)",
    "a = Add(w, t) b = Add(a, p)",
    remedy="respell",
)

twin = family("BiasSoftmaxFusion", "T[2,4,4,4] x, T[2,1,1,4] b", "a = Add(x, b) y = Softmax(a)")
VARIANTS[-1].blocker = "provider"
twin("inner output", "graph_output", also="a")
twin("alternating", "shape", "T[2,1,1,4]", "T[1,4,1,4]")
twin("middle axis", "attribute", "Softmax", "Softmax<axis=1>")

CONV = "c = Conv(x, W[8,8,3,3], W[8])"
twin = family("ConvActivationFusion", IMAGE, f"{CONV} y = Relu(c)")
leaks(twin, "c")
twin("fed bound", "not_constant", "Relu(c)", "Clip(c, k, F(6))", fed="T k")
twin("listed bounds", "not_constant", "Relu(c)", "Clip(c, F(0), F(6))", listed=1, remedy="unlist")
twin("softplus", "pattern", "Relu", "Softplus")
twin("prelu", "pattern", "Relu(c)", "PRelu(c, W[8,1,1])")
twin("silu", "pattern", "y = Relu(c)", "s = Sigmoid(c) y = Mul(c, s)")
twin(
    "pool first",
    "pattern",
    "y = Relu(c)",
    "p = MaxPool<kernel_shape=[2,2]>(c) y = Relu(p)",
    remedy="respell",
)

SPELLED = {
    "Relu6": "m = Max(c, F(0)) y = Min(m, F(6))",
    "Relu by a mask": "g = Greater(c, F(0)) m = Cast<to=1>(g) y = Mul(c, m)",
    "LeakyRelu": "m = Mul(c, F(0.1)) y = Max(c, m)",
    "LeakyRelu by Where": "g = Less(c, F(0)) m = Mul(c, F(0.2)) y = Where(g, m, c)",
    "HardSigmoid": "a = Add(c, F(3)) m = Clip(a, F(0), F(6)) y = Div(m, F(6))",
    "Sigmoid": "n = Neg(c) e = Exp(n) a = Add(e, F(1)) y = Reciprocal(a)",
    "Tanh": "d = Mul(c, F(2)) s = Sigmoid(d) m = Mul(s, F(2)) y = Sub(m, F(1))",
}
for name, steps in SPELLED.items():
    twin(name, "pattern", "y = Relu(c)", steps, remedy="respell", alone=True)
twin("Mish", "pattern", "y = Relu(c)", "s = Softplus(c) t = Tanh(s) y = Mul(c, t)", alone=True)
NATIVE = "y = Relu(c)", "h = HardSwish(c) y = Neg(h)"
twin("HardSwish, blocked", None, *NATIVE, blocked=True)
twin("HardSwish, not blocked", "pattern", *NATIVE, "1,8,6", "1,17,6", "8,8,3", "8,17,3")
twin("HardSwish as an output", "graph_output", "Relu", "HardSwish", blocked=True)
HARD_SWISH = (
    *NATIVE,
    "h = HardSwish(c)",
    "a = Add(c, F(3)) r = Clip(a, F(0), F(6)) m = Mul(c, r) h = Div(m, F(6))",
)
twin(
    "HardSwish",
    "pattern",
    *HARD_SWISH,
    remedy="respell",
    alone=True,
    says="HardSwish spelled",
    blocked=True,
)
twin(
    "HardSwish at opset 13",
    "pattern",
    *HARD_SWISH,
    opset=13,
    remedy="respell",
    alone=True,
    blocked=True,
)

BN = "BatchNormalization(c, W[8], W[8], W[8], W[8])"
twin = family("ConvBNFusion", IMAGE, f"{CONV} y = {BN}")
leaks(twin, "c")
twin("listed", "not_constant", listed=1, remedy="unlist")
twin("fed mean", "not_constant", "W[8], W[8])", "k, W[8])", fed="T[8] k")
twin("fed weights", "not_constant", "W[8,8,3,3]", "k", fed="T[8,8,3,3] k")
twin(
    "training",
    "attribute",
    "y = BatchNormalization",
    "y, u, v = BatchNormalization<training_mode=1>",
)
twin("step between", "pattern", "y = BatchNormalization(c", "r = Tanh(c) y = BatchNormalization(r")

twin = family("ConvAddFusion", IMAGE, f"{CONV} y = Add(c, W[8,1,1])")
leaks(twin, "c")
twin("fed", "not_constant", "W[8,1,1]", "k", fed="T[8,1,1] k")
twin("scalar", "shape", "W[8,1,1]", "F(2)", remedy="respell")
twin("by column", "shape", "W[8,1,1]", "W[4]")
twin("constant first", "operand_order", "c, W[8,1,1]", "W[8,1,1], c", remedy="reorder")
twin("sub", "pattern", "Add", "Sub", remedy="respell")
twin("transposed", "pattern", "Conv(", "ConvTranspose(", confirmed=False)
twin("mul", None, "Add", "Mul", of="ConvMulFusion")
twin(
    "mul, first",
    "operand_order",
    "Add(c, W[8,1,1])",
    "Mul(W[8,1,1], c)",
    of="ConvMulFusion",
    remedy="reorder",
)
twin("div", "pattern", "Add", "Div", of="ConvMulFusion", remedy="respell")

twin = family(
    "ConvAddActivationFusion",
    "T[1,17,6,6] x, T[1,8,4,4] k",
    "c = Conv(x, W[8,17,3,3], W[8]) r = Neg(k) a = Add(c, r) y = Relu(a)",
)
leaks(twin, "c")
twin("broadcast", "shape", "T[1,8,4,4]", "T[1,8,1,1]")
twin("no bias", "pattern", ", W[8])", ")", remedy="respell")
twin("half, late", None, dtype="float16")
twin("blocked layout", "preempted", "17", "16", remedy=None)
BLOCKED = "17", "16", "W[8,", "W[16,", "W[8])", "W[16])", "T[1,8,4,4] k", "T[1,16,6,6] k"
twin("inside a blocked Conv", None, *BLOCKED, "Neg(k)", "Conv(k, W[16,16,3,3])", blocked=True)

twin = family("NchwcTransformer", "T[1,16,6,6] x", "y = Conv(x, W[16,16,3,3], W[16])")
twin("fed bias", "not_constant", "W[16])", "k)", fed="T[16] k")
twin("listed", "not_constant", listed=5, remedy="unlist")
twin("odd channels", "shape", "1,16,6", "1,18,6", "16,16,3", "16,18,3")
twin("small groups", "shape", "Conv", "Conv<group=4>", "16,16,3", "16,4,3")
twin("1-D", "shape", "6,6", "6", "3,3", "3")

twin = family(
    "DynamicQuantizeMatMulFusion",
    "T[4,2] x, uint8[2,8] w",
    """q, s, p = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, p, U(128)) f = Cast<to=1>(i)
    k = Mul(s, F(0.1)) y = Mul(f, k)""",
)
SECOND = "j = MatMulInteger(q, u, p, U(128)) h = Cast<to=1>(j) l = Mul(s, F(0.2)) z = Mul(h, l) y ="
twin("shared", "extra_consumer", "y =", SECOND, fed="uint8[2,8] u", also="z", remedy="respell")
twin("no zero point", "pattern", "w, p, U(128)", "w")
TO_FLOAT = "MatMulIntegerToFloatFusion"
twin("usual", None, of=TO_FLOAT)
twin("inner output", "graph_output", also="f", of=TO_FLOAT, remedy="drop_output")
twin("second consumer", "extra_consumer", "y =", "z = Neg(f) y =", also="z", of=TO_FLOAT)
twin(
    "in turn",
    "pattern",
    "k = Mul(s, F(0.1)) y = Mul(f, k)",
    "k = Mul(f, s) y = Mul(k, F(0.1))",
    of=TO_FLOAT,
    remedy="respell",
)
twin("one scale", "pattern", "Mul(f, k)", "Mul(f, F(0.1))", of=TO_FLOAT)

twin = family(
    "ReshapeFusion",
    "T[B,S,16] x",
    """h = Shape(x) b = Gather(h, I(0)) s = Gather(h, I(1)) u = Unsqueeze(b, I[0]) v = Unsqueeze(s, I[0])
    c = Concat<axis=0>(u, v, I[4], I[4]) y = Reshape(x, c)""",  # noqa: E501
)
twin("shared", "extra_consumer", "y =", "n = Neg(x) z = Reshape(n, c) y =", also="z")
twin("two unknown", "shape", "(u, v,", "(v, u,", remedy="fix_shapes")
twin("allowzero", "attribute", "Reshape", "Reshape<allowzero=1>", remedy="respell")
CHAIN = "y = Reshape(x, c)", "r = Reshape(x, I[0,-1]) y = Reshape(r, I[-1,4])"
twin("chain", None, *CHAIN, "B,S", "2,4")
twin("dynamic chain", "shape", *CHAIN, remedy="fix_shapes")

twin = family(
    "ConstantFolding", "T[2,3] x", "c = LessOrEqual(W[2,3], W[2,3]) y = Where(c, x, F(0))"
)
twin("listed", "not_constant", listed=3, remedy="unlist")
twin("half", "dtype", dtype="float16")
twin("opset 13", "opset", opset=13, remedy="opset")
COMPARISON = "c = LessOrEqual(W[2,3], W[2,3]) y = Where(c, x, F(0))"
twin("fixed Shape", None, COMPARISON, "s = Shape(x) y = Expand(F(1), s)")
twin(
    "dynamic Shape",
    "shape",
    COMPARISON,
    "s = Shape(x) y = Expand(F(1), s)",
    "T[2,3]",
    "T[B,3]",
    remedy="fix_shapes",
)
twin(
    "quantized weights",
    "preempted",
    COMPARISON,
    "w = DequantizeLinear(U[1,2,3], F(0.5)) y = Mul(x, w)",
    remedy="disable",
)

twin = family("Pad_Fusion", IMAGE, "p = Pad(x, I[0,0,1,1,0,0,1,1]) y = Conv(p, W[8,8,3,3])")
leaks(twin, "p")
twin("valid", "attribute", "Conv", 'Conv<auto_pad="VALID">', remedy="respell")
twin("same", "attribute", "Conv", 'Conv<auto_pad="SAME_UPPER">', remedy=None)
twin("reflect", "attribute", "Pad", 'Pad<mode="reflect">')
twin("ones", "constant_value", "1,1])", "1,1], F(1))")
twin("crop", "constant_value", "0,0,1,1,0", "0,0,-1,1,0")
twin("channels", "constant_value", "0,0,1,1,0", "0,1,1,1,0", "8,8,3", "8,9,3")
twin("fed", "not_constant", "I[0,0,1,1,0,0,1,1]", "k", fed="int64[8] k")
twin("empty value", "pattern", "1,1])", '1,1], "")', remedy="respell")
twin("axes", "pattern", "I[0,0,1,1,0,0,1,1]", 'I[1,2,1,2], "", I[2,-1]', opset=18, remedy="respell")
twin("max", "pattern", "Conv(p, W[8,8,3,3])", "MaxPool<kernel_shape=[3,3]>(p)")
twin(
    "mean", "attribute", "Conv(p, W[8,8,3,3])", "AveragePool<kernel_shape=[3,3],pads=[1,1,1,1]>(p)"
)

twin = family("GemmSumFusion", "T[4,16] x", "m = Gemm(x, W[16,8]) y = Sum(m, W[8])")
leaks(twin, "m")
twin("3-D addend", "shape", "W[8]", "W[2,4,8]", remedy=None)
twin("scalar", "shape", "W[8]", "F(2)", remedy="respell")
twin("add", "pattern", "Sum", "Add", remedy="respell")
twin("three", "pattern", "W[8]", "W[8], W[4,8]", remedy="respell")
twin("biased", "pattern", "W[16,8]", "W[16,8], W[8]")

twin = family("GemmTransposeFusion", "T[4,8] x, T[4,8] u", "t = Transpose(u) y = Gemm(x, t)")
leaks(twin, "t")
AFTER = "t = Transpose(u) y = Gemm(x, t)", "t = Gemm(x, W[8,8]) y = Transpose(t)"
twin("after", None, *AFTER)
twin("after a bias", "pattern", *AFTER, "W[8,8]", "W[8,8], W[8]")

twin = family("MatMul_BatchNormalization_Fusion", "T[4,16] x", f"c = MatMul(x, W[16,8]) y = {BN}")
leaks(twin, "c")
twin("listed", "not_constant", listed=1, remedy="unlist")
PRODUCT = "c = MatMul(x, W[16,8])"
ROWS = PRODUCT, "m = MatMul(x, W[16,8]) c = Reshape(m, I[-1,8])"
twin("3-D", "shape", *ROWS, "T[4,16]", "T[2,4,16]", remedy="respell")
TURNED = PRODUCT, "m = MatMul(x, W[16,8]) c = Transpose<perm=[0,2,1]>(m)"
twin("channels second", "shape", *TURNED, "T[4,16]", "T[B,S,16]", remedy="respell")
twin("another axis", None, "T[4,16]", "T[2,8,16]")
twin("bias", "pattern", PRODUCT, "m = MatMul(x, W[16,8]) c = Add(m, W[8])", remedy="respell")
twin("gemm", "pattern", PRODUCT, "c = Gemm<transB=1>(x, W[8,16], W[8])", remedy="respell")

twin = family("FuseReluClip", X, "r = Relu(x) y = Clip(r, F(-1), F(6))")
leaks(twin, "r")
twin("fed", "not_constant", "F(-1)", "k", fed="T k")

twin = family("DivMulFusion", "T[4,2] x, T[4,2] u", "d = Div(F(1), x) y = Mul(d, u)")
leaks(twin, "d")
twin("reciprocal", "pattern", "Div(F(1), x)", "Reciprocal(x)", remedy="respell")
twin("ones", "shape", "F(1)", "F[1,1]", remedy="respell")
twin("listed", "not_constant", listed=1, remedy="unlist")

twin = family("NotWhereFusion", "T[4] x, bool[4] k", "n = Not(k) y = Where(n, x, F(0))")
twin("two choices", None, "y =", "z = Where(n, F(1), x) y =", also="z")
twin("second consumer", "extra_consumer", "y =", "z = Cast<to=1>(n) y =", also="z")

LOOKUP = "ai.onnx.ml.LabelEncoder<keys_int64s=[0,1], values_int64s=[2,3]>"
twin = family(
    "LabelEncoderFusion", "int64[4] x", f"a = {LOOKUP}(x) b = {LOOKUP}(a) y = Cast<to=1>(b)"
)
VARIANTS[-1].options["ml"] = 4
twin("opset 3", "opset", remedy="respell")
twin("second consumer", "extra_consumer", "y =", "z = Cast<to=1>(a) y =", also="z", ml=4)
FLOAT_KEYS = "a = ai.onnx.ml.LabelEncoder<keys_floats=[0.5,1.5], values_int64s=[2,3]>"
twin("floats", "dtype", "int64[4]", "T[4]", f"a = {LOOKUP}", FLOAT_KEYS, ml=4)

PIECES = "a = Gather(x, I(0)) b = Gather(x, I(1))"
twin = family("GatherSliceToSplitFusion", "T[2,4,8] x", f"{PIECES} y = Add(a, b)")
twin("a piece is left", None, "2,4,8", "3,4,8")
twin("int32", "dtype", "I(0)", "int32(0)", "I(1)", "int32(1)", remedy="respell")
twin("perhaps not all", None, "2,4,8", "N,4,8")
SLICES = "a = Slice(x, I[0], I[1], I[0]) b = Slice(x, I[1], I[2147483647], I[0])"
twin("open size", "shape", PIECES, SLICES, "2,4,8", "N,4,8")
SLICES = "a = Slice(x, I[0,0], I[4,4], I[1,2]) b = Slice(x, I[0,4], I[4,99], I[1,2])"
twin("two axes", "pattern", PIECES, SLICES, remedy="respell")
SLICES = "a = Slice(x, I[0], k, I[2]) b = Slice(x, k, I[8], I[2])"
twin("computed bounds", "not_constant", PIECES, SLICES, fed="int64[1] k")

twin = family(
    "GatherToSliceFusion", "T[8,4] x, int64 n", "r = Range(I(0), n, I(1)) y = Gather(x, r)"
)
twin("second consumer", "extra_consumer", "y =", "z = Cast<to=1>(r) y =", also="z")

CORNERS = {"a": (0, 0), "b": (1, 0), "c": (0, 1), "d": (1, 1)}
FOCUS = " ".join(
    f"{name} = Slice(x, I[{row},{column}], I[6,6], I[2,3], I[2,2])"
    for name, (row, column) in CORNERS.items()
)
twin = family("SliceConcatToSpaceToDepthFusion", IMAGE, f"{FOCUS} y = Concat<axis=1>(a, b, c, d)")
leaks(twin, "a")
twin("other ends", None, "I[1,1], I[6,6]", "I[1,1], I[7,7]")
twin("open channels", "shape", "1,8,6,6", "1,C,6,6")
twin("channels last", "attribute", "I[2,3]", "I[1,2]", "axis=1", "axis=3", "1,8,6,6", "1,6,6,8")

twin = family(
    "BiasSkipLayerNormFusion",
    "T[B,4,16] x",
    """m = MatMul(x, W[16,16]) a = Add(m, W[16])
    y = com.microsoft.SkipLayerNormalization(a, x, W[16], W[16])""",
)
leaks(twin, "a")
twin("no beta", "pattern", "W[16], W[16])", "W[16])", remedy="respell")
twin("3-D bias", "shape", "m, W[16]", "m, W[1,1,16]", remedy="respell")
twin("no product", "pattern", "MatMul(x, W[16,16])", "Neg(x)")
twin("fed bias", "not_constant", "m, W[16]", "m, k", fed="T[16] k")

twin = family("SwiGluFusion", "T[2,8] x, T[2,8] u", "s = Sigmoid(x) g = Mul(x, s) y = Mul(g, u)")
VARIANTS[-1].blocker = "provider"
twin("inner output", "graph_output", also="g")
twin("broadcast", "shape", "T[2,8] u", "T[1,8] u")

twin = family("BiasDropoutFusion", X + ", bool k", "a = Add(x, W[16]) y = Dropout(a, F(0.1), k)")
VARIANTS[-1].blocker = "provider"
twin("broadcast", "shape", "W[16]", "W[4,16]")

CACHE = "T[1,4,32] x, T[1,1,8,16] pk, T[1,1,8,16] pv, int32[1] lengths, int32 total"
GROUPED = "y, ck, cv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>"
twin = family(
    "GroupQueryAttentionFusion",
    CACHE + ", int64[1,4] at",
    f"""a = MatMul(x, W[32,32]) b = MatMul(x, W[32,16]) v = MatMul(x, W[32,16])
    q = com.microsoft.RotaryEmbedding(a, at, W[8,8], W[8,8])
    k = com.microsoft.RotaryEmbedding(b, at, W[8,8], W[8,8])
    {GROUPED}(q, k, v, pk, pv, lengths, total)""",
)
VARIANTS[-1].blocker = "provider"
twin("bias", "pattern", "v = MatMul(x, W[32,16])", "u = MatMul(x, W[32,16]) v = Add(u, W[16])")

twin = family(
    "GroupQueryAttentionPreNormFusion",
    CACHE + ", T[1,4,16] v",
    f"""a = Reshape(x, I[1,8,16]) b = SimplifiedLayerNormalization(a, W[16])
    q = Reshape(b, I[1,4,32])
    c = Reshape(v, I[4,1,16]) d = SimplifiedLayerNormalization(c, W[16]) k = Reshape(d, I[1,4,16])
    {GROUPED.replace("<", "<do_rotary=1, ")}(q, k, v, pk, pv, lengths, total, W[8,8], W[8,8])""",
)
VARIANTS[-1].blocker = "provider"
twin("two epsilons", "attribute", "Normalization(c", "Normalization<epsilon=0.1>(c")
