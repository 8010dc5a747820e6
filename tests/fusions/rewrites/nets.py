"""Small models with random weights, and the check that rewrites keep their outputs."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from otxgraph.fusions.rewrites import apply_matches, find_matches, store_weights

OPSETS = st.sampled_from([11, 13, 17, 20])
LOWEST = float(np.finfo(np.float32).min)
# Values for the open sizes. Each model runs at all of them.
SIZES = [{"b": 1, "s": 7, "t": 5}, {"b": 3, "s": 4, "t": 9}, {"b": 2, "s": 1, "t": 1}]
HERE = Path()


class Net:
    def __init__(self, opset=17):
        self.opset, self.random = opset, np.random.default_rng(0)
        self.nodes, self.inputs, self.stored = [], [], []

    def input(self, name, *shape, dtype=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def constant(self, value, dtype=np.float32):
        self.stored.append(
            numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self.stored)}")
        )
        return self.stored[-1].name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weight(self, *shape):
        return self.constant(self.random.normal(0, 0.4, shape))

    def op(self, op, *inputs, results=1, **attributes):
        name = f"n{len(self.nodes)}"
        outputs = [f"{name}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs[0] if results == 1 else outputs

    def along(self, op, x, *axes):
        if self.opset >= (18 if op == "ReduceMean" else 13):
            return self.op(op, x, self.ints(*axes))
        return self.op(op, x, axes=axes)

    def size(self, x, axis):
        """As TorchScript exports it."""
        scalar = self.op("Gather", self.op("Shape", x), self.constant(axis, np.int64))
        return self.along("Unsqueeze", scalar, 0)

    def shape(self, *sizes):
        parts = [self.ints(size) if isinstance(size, int) else size for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def reshape(self, x, *sizes):
        return self.op("Reshape", x, self.shape(*sizes))

    def transpose(self, x, *order):
        return self.op("Transpose", x, perm=order)

    def slice(self, x, axis, start, end=2**63 - 1):
        return self.op("Slice", x, self.ints(start), self.ints(end), self.ints(axis))

    def split(self, x, axis, *lengths):
        if self.opset >= 13:
            return self.op("Split", x, self.ints(*lengths), axis=axis, results=len(lengths))
        return self.op("Split", x, split=lengths, axis=axis, results=len(lengths))

    def linear(self, x, inputs, outputs, bias=True):
        y = self.op("MatMul", x, self.weight(inputs, outputs))
        return self.op("Add", self.weight(outputs), y) if bias else y

    def conv(self, x, inputs, outputs, *kernel, **attributes):
        weight = self.weight(outputs, inputs // attributes.get("group", 1), *kernel)
        return self.op("Conv", x, weight, self.weight(outputs), **attributes)

    def model(self, *outputs):
        values = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, values, self.stored)
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def session(model, level="ORT_ENABLE_ALL"):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model if isinstance(model, Path) else model.SerializeToString()
    return ort.InferenceSession(source, options, ["CPUExecutionProvider"])


def feeds(model, sizes):
    """A mask's first row is padded on the left, its second is all zero, its third on the right."""
    random, fed = np.random.default_rng(1), {}
    for value in model.graph.input:
        shape = [sizes.get(d.dim_param, d.dim_value) for d in value.type.tensor_type.shape.dim]
        fed[value.name] = random.standard_normal(shape, np.float32)
        if value.name == "mask":
            places = np.arange(shape[1])
            rows = [places >= 2, places < 0, places < shape[1] - 1]
            fed[value.name] = np.array(rows[: shape[0]], np.int64)
    return fed


def assert_equal_outputs(model, changed, sizes=SIZES):
    before, after = session(model, "ORT_DISABLE_ALL"), session(changed)
    for fed in (feeds(model, each) for each in sizes):
        for old, new in zip(before.run(None, fed), after.run(None, fed), strict=True):
            assert old.shape == new.shape
            scale = np.abs(np.nan_to_num(old)).max(initial=1)
            np.testing.assert_allclose(new, old, rtol=0, atol=3e-5 * scale)


def without_rivals(matches):
    chosen = []
    for match in matches:
        if not match.assumption and not any(map(match.rivals, chosen)):
            chosen.append(match)
    return chosen


def rewritten(model, *rewrites, sizes=SIZES):
    """Apply each rewrite at all its sites, check the result, and count its ops."""
    changed = model
    for rewrite in rewrites:
        changed = apply_matches(changed, without_rivals(find_matches(changed, HERE, [rewrite])))
    store_weights(changed, HERE)
    assert (changed.graph.input, changed.graph.output) == (model.graph.input, model.graph.output)
    assert_equal_outputs(model, changed, sizes)
    return Counter(node.op_type for node in changed.graph.node)
