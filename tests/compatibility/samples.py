"""Small inputs that between them fill most fields of every result."""

import json
import shutil

import numpy as np
import onnxruntime as ort

from tests.support import DATA, parse, save
from tests.trt import engines
from tests.workflows import faults

# Fusions, a miss, a subgraph, a function and an open size.
VARIED = """g (float[batch,16] x, bool flag) => (float[batch,16] y, float[batch,16] c) {
    a = MatMul(x, w)  b = Add(a, v)  r = Relu(b)
    c = MatMul(r, w)  d = Add(c, v)  same = Identity(d)
    half = Constant<value = float {0.5}>()  e = local.Scale(same, half)
    y = If(flag) <then_branch = t () => (float[batch,16] p) { p = Neg(e) },
                  else_branch = f () => (float[batch,16] q) { q = Abs(e) }>
}
<domain: "local", opset_import: ["" : 17]> Scale (u, k) => (z) { z = Mul(u, k) }"""
# No provider that compiles has Binarizer.
SPLIT = """g (float[4,4] x) => (float[4,4] y) {
    a = MatMul(x, w)  b = Add(a, x)  y = ai.onnx.ml.Binarizer(b) }"""
# ORT 1.32 cannot load this from level basic on, which leaves `bench` one level to load.
FAILING = "g (double[2] x) => (double[2] y) { a = Relu(x) y = Clip(a, low, high) }"
TRTEXEC_LOG = """&&&& RUNNING TensorRT.trtexec [TensorRT v101601] # trtexec
[01/02/2026-03:04:05] [I] === Build Options ===
[01/02/2026-03:04:05] [I] Precision: FP32
&&&& PASSED TensorRT.trtexec [TensorRT v101601] # trtexec
"""


def write_all(folder):
    shutil.copytree(DATA, folder, dirs_exist_ok=True)
    varied = parse(VARIED, w=(16, 16), v=(16,))
    varied.opset_import.add(domain="local", version=1)
    varied.graph.node[5].name = ""
    save(folder, varied, "varied.onnx")
    save(folder, parse(FAILING, low=np.float64(-1), high=np.float64(6)), "failing.onnx")
    save(folder, parse(faults.INTEGERS, **faults.ONE), "wrong.onnx")
    np.savez(folder / "wrong.npz", **faults.A_B)
    save(folder, "g (float[2] x) => (float[2] y) { y = Relu(x) }", "relu.onnx")
    weight = np.random.default_rng(0).standard_normal((8, 8))
    for name, kind, dtype in (("full.onnx", 1, "f"), ("half.onnx", 10, "e")):
        text = f"""g (float[8,8] x) => (float[8,8] y) {{
            c = Cast<to={kind}>(x) h = MatMul(c, w) y = Cast<to=1>(h) }}"""
        save(folder, parse(text, w=weight.astype(dtype)), name)
    split = save(folder, parse(SPLIT, w=(4, 4)), "split.onnx")
    _profile(split, "ORT_DISABLE_ALL", folder / "off.json")
    _profile(split, "ORT_ENABLE_ALL", folder / "on.json")
    _engines(folder)
    _unfuse(folder / "varied-cpu.baseline.json", folder / "unfused.json")
    return folder


def _profile(model, level, target):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.enable_profiling, options.profile_file_prefix = True, str(target)
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for _ in range(12):
        session.run(None, {"x": np.ones((4, 4), "f")})
    shutil.move(session.end_profiling(), target)


def _engines(folder):
    first = engines.layer("first", "x", "r", onnx=["a", "b"])
    last = [engines.layer("copy", "r", "s", "Reformat"), engines.layer("c", "s", "y", onnx=["c"])]
    engines.write(folder, [first, *last], [9, 5, 2], "a.engine")
    engines.write(folder, [first, engines.layer("c", "r", "y", onnx=["c"])], [7, 2], "b.engine")
    (folder / "a.log").write_text(TRTEXEC_LOG, "utf-8")


def _unfuse(source, target):
    """The baseline as it would be without its DivMulFusion."""
    baseline = json.loads(source.read_bytes())
    baseline["fusions"] = [fusion for fusion in baseline["fusions"] if fusion["op"] != "Div"]
    baseline["other_nodes"] |= {"Div": 1, "Mul": 2}
    target.write_text(json.dumps(baseline), "utf-8")
