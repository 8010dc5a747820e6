"""Speed and memory of `otxgraph diff`, each against a baseline from the same run.

    python benchmarks/diff.py [minilm] [large] [inline] [scaling]

Exits 1 if a target is missed. `large` needs a file system with sparse files.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from harness import Run, measure, minilm_file
from onnx import TensorProto, helper, numpy_helper

PLAIN = """
import sys, onnx, onnxruntime as ort
for level in ort.GraphOptimizationLevel.__members__.values():
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
    onnx.load("optimized.onnx")
"""
# Imports are paid for on a tiny pair of files, and the second pair is timed.
TIMED = """
import sys, time, otxgraph
job = eval("lambda first, second: " + sys.argv[1])
job(*sys.argv[2:4])
start = time.process_time()
result = job(*sys.argv[4:6])
print(time.process_time() - start)
"""
JOBS = {
    "load": "otxgraph.load(first)",
    "clusters": "otxgraph.clusters(first).to_dict()",
    "diff": "otxgraph.diff(first, second).to_dict()",
}
REPEATS = 5
MB = 1e6


def diff(path: Path | str, watch: bool = False) -> Run:
    return measure("-m", "otxgraph", "diff", path, "--provider", "cpu", "--json", watch=watch)


def minilm(folder: Path) -> bool:
    path = minilm_file()
    pairs = [
        (diff(path).seconds, measure("-c", PLAIN, path, watch=False).seconds)
        for _ in range(REPEATS)
    ]
    ours, plain = map(statistics.median, zip(*pairs, strict=True))
    print(f"MiniLM: {ours:.2f} s, {ours / plain:.2f} of the plain script's {plain:.2f} s")
    return ours <= 0.6 * plain


def decoder(
    layers: int, width: int, dtype: str, weight: Callable[[str, list[int]], TensorProto]
) -> onnx.ModelProto:
    """A Llama-like stack, spelled out in the small ops that exporters write."""
    nodes, stored = [], []

    def op(kind: str, *inputs: str, **attributes: object) -> str:
        name = f"/layers.{layer}/{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(value: object, kind: str = dtype) -> str:
        return op("Constant", value=numpy_helper.from_array(np.array(value, kind)))

    def parameter(*shape: int) -> str:
        stored.append(weight(f"w{len(stored)}", list(shape)))
        return stored[-1].name

    def norm(x: str) -> str:
        mean = op("ReduceMean", op("Pow", x, constant(2)), axes=[-1])
        return op(
            "Mul", parameter(width), op("Div", x, op("Sqrt", op("Add", mean, constant(1e-4))))
        )

    def reshape(x: str, *tail: int) -> str:
        sizes = [op("Gather", op("Shape", x), constant(axis, "int64")) for axis in (0, 1)]
        parts = [op("Unsqueeze", size, constant([0], "int64")) for size in sizes]
        return op("Reshape", x, op("Concat", *parts, constant(tail, "int64"), axis=0))

    def heads(x: str) -> str:
        split = reshape(op("MatMul", x, parameter(width, width)), width // 128, 128)
        return op("Transpose", split, perm=[0, 2, 1, 3])

    def rotate(x: str) -> str:
        low, high = (
            op("Slice", x, *(constant([n], "int64") for n in (start, start + 64, -1)))
            for start in (0, 64)
        )
        turned = op("Concat", op("Neg", high), low, axis=-1)
        return op("Add", op("Mul", x, "cos"), op("Mul", turned, "sin"))

    x, hidden = "x", width * 43 // 16
    for layer in range(layers):  # noqa: B007 (op reads it)
        h = norm(x)
        keys = op("Transpose", rotate(heads(h)), perm=[0, 1, 3, 2])
        scores = op("Div", op("MatMul", rotate(heads(h)), keys), constant(128**0.5))
        mixed = op("Transpose", op("MatMul", op("Softmax", scores), heads(h)), perm=[0, 2, 1, 3])
        x = op("Add", x, op("MatMul", reshape(mixed, width), parameter(width, width)))
        h = norm(x)
        gate, up = (op("MatMul", h, parameter(width, hidden)) for _ in range(2))
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
        x = op("Add", x, op("MatMul", gated, parameter(hidden, width)))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    shapes = {"x": ["batch", "tokens", width], "cos": ["tokens", 128], "sin": ["tokens", 128]}
    inputs = [helper.make_tensor_value_info(name, element, shape) for name, shape in shapes.items()]
    output = helper.make_tensor_value_info(x, element, shapes["x"])
    graph = helper.make_graph(nodes, "decoder", inputs, [output], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def sparse_decoder(folder: Path, layers: int, dtype: str) -> tuple[Path, int]:
    size = 0

    def weight(name: str, shape: list[int]) -> TensorProto:
        nonlocal size
        length = int(np.prod(shape)) * np.dtype(dtype).itemsize
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        tensor = TensorProto(name=name, data_type=element, dims=shape, data_location="EXTERNAL")
        for key, value in (("location", f"{dtype}.bin"), ("offset", size), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        size += length
        return tensor

    path = folder / f"{dtype}.onnx"
    path.write_bytes(decoder(layers, 4096, dtype, weight).SerializeToString())
    with (folder / f"{dtype}.bin").open("wb") as file:
        file.truncate(size)
    return path, size


def large(folder: Path) -> bool:
    met = True
    for layers, dtype in ((14, "float32"), (32, "float16")):
        path, size = sparse_decoder(folder, layers, dtype)
        seconds, peak, _ = diff(path, watch=True)
        print(
            f"{size / 1e9:.1f} GB of {dtype}, {layers} layers: {seconds:.1f} s, {peak / MB:.0f} MB"
        )
        met &= seconds < 10 and peak < 500 * MB
    return met


def inline(folder: Path) -> bool:
    def weight(name: str, shape: list[int]) -> TensorProto:
        return numpy_helper.from_array(np.ones(shape, "float32"), name)

    sizes, peaks = [], []
    for width in (128, 2048):
        path = folder / f"inline-{width}.onnx"
        path.write_bytes(decoder(2, width, "float32", weight).SerializeToString())
        sizes.append(path.stat().st_size)
        peaks.append(diff(path, watch=True).peak_bytes)
    copies = max(peaks[1] - peaks[0], 0) / (sizes[1] - sizes[0])
    print(f"{sizes[1] / MB:.0f} MB of inline weights are held {copies:.2f} times")
    return copies <= 2


def stack(size: int, residual: bool, fused: bool) -> onnx.ModelProto:
    """``size`` nodes in blocks of five, or what is left when each block's first three fuse."""
    nodes, x = [], "x"
    for i in range(size // 5):
        steps = [("MatMul", [x, "w"]), ("Add", [f"a{i}", "b"]), ("Relu", [f"b{i}"])]
        steps = [("FusedGemm", [x, "w", "b"])] if fused else steps
        steps += [("Tanh", [f"c{i}"]), ("Add", [f"d{i}", x if residual else "b"])]
        for letter, (kind, inputs) in zip("abcde"[-len(steps) :], steps, strict=True):
            nodes.append(helper.make_node(kind, inputs, [f"{letter}{i}"], f"/{i}/{kind}{letter}"))
        x = f"e{i}"
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4])] for name in ("x", x)]
    stored = [numpy_helper.from_array(np.ones(s, "f"), n) for n, s in (("w", (4, 4)), ("b", 4))]
    graph = helper.make_graph(nodes, "stack", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def scaling(folder: Path) -> bool:
    def seconds(job: str, size: int) -> float:
        """CPU time in a fresh process, so that neither size reuses memory from an earlier call."""
        arguments = [sys.executable, "-c", TIMED, job, *map(str, files[10] + files[size])]
        return float(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)

    met = True
    for shape in ("chain", "residual stack"):
        files = {}
        for size in (10, 10_000, 100_000):
            files[size] = [folder / f"{size}-{fused}.onnx" for fused in (False, True)]
            for fused, path in enumerate(files[size]):
                onnx.save(stack(size, shape != "chain", bool(fused)), path)
        for name, job in JOBS.items():
            # In turn, since one pair can catch a shared machine at different speeds.
            times = [seconds(job, size) for size in (10_000, 100_000) * 3 + (10_000,)]
            small, big = sum(times[::2]) / 4, sum(times[1::2]) / 3
            print(f"{shape}, {name}: {small:.2f} s, then {big:.2f} s: {big / small:.1f} times")
            met &= big <= 12 * small
    return met


if __name__ == "__main__":
    parts = {part.__name__: part for part in (minilm, large, inline, scaling)}
    with tempfile.TemporaryDirectory() as scratch:
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(scratch))]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
