"""The device's ceilings: how fast ORT's own MatMul and Add run on it, at best."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from otxgraph.capture.records import CPU, Ceilings
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.providers import CUDA, Purpose
from otxgraph.runtime.runner import Runner

_LONG_ENOUGH_US = 4000
_SIDES = (128, 256, 512, 1024, 2048, 4096)
_ADDS, _PRODUCTS = 6, 2
# From a core's own cache to main memory.
_CPU_BYTES = 1 << 16, 1 << 19, 1 << 22, 1 << 25
_DEVICE_BYTES = 1 << 16, 1 << 20, 1 << 24, 1 << 27
_TOO_LONG_US = 20_000
_RUNS = 4

_Trial = tuple[onnx.GraphProto, dict[str, np.ndarray]]


def measure_ceilings(runner: Runner, dtypes: Iterable[str]) -> Ceilings | None:
    """Use the runner's provider and threads. None if the provider cannot run these kernels.

    Args:
        dtypes: Those of ``float16`` and ``int8`` to measure beside ``float32``.
    """
    path = runner.folder / "ceiling.onnx"
    spec = runner.spec_of(path, purpose=Purpose.NEW_INPUTS)

    def best_us(nodes: list[onnx.NodeProto], value: np.ndarray) -> float:
        graph, feed = (_awaited if spec.provider in (CPU, CUDA) else _read_back)(nodes, value)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
        path.write_bytes(model.SerializeToString())
        with runner.open(spec, feed) as session:
            times = session.time(3).total_us
            if min(times) < _TOO_LONG_US:
                times += session.time(_RUNS).total_us
        return min(times)

    def flops_per_s(dtype: str) -> float:
        nodes = [helper.make_node("MatMul", ["x", "x"], [f"y{i}"]) for i in range(_PRODUCTS)]
        if dtype == "int8":  # The fast kernels take signed weights, and on a CPU unsigned data.
            nodes = [helper.make_node("MatMulInteger", ["x", "w"], node.output) for node in nodes]
            nodes.insert(0, helper.make_node("Cast", ["x"], ["w"], to=TensorProto.INT8))
            dtype = "uint8" if spec.provider == CPU else dtype
        speeds = []
        for side in _SIDES:
            time_us = best_us(nodes, np.ones((side, side), dtype))
            speeds.append(_PRODUCTS * 2e6 * side**3 / time_us)
            if time_us > _LONG_ENOUGH_US:
                break
        return max(speeds)

    # Each Add reads two different tensors and writes a third.
    names = ["x", "x", *(f"y{i}" for i in range(_ADDS))]
    adds = [helper.make_node("Add", names[i : i + 2], [names[i + 2]]) for i in range(_ADDS)]
    try:
        speeds = []
        for size in _CPU_BYTES if spec.provider == CPU else _DEVICE_BYTES:
            time_us = best_us(adds, np.ones(size // 4, np.float32))
            speeds.append((size, 1e6 * (3 * _ADDS - 1) * size / time_us))
            if time_us > _TOO_LONG_US:
                break
        if spec.provider != CPU:
            del speeds[:-2]  # The small sizes time only the launches.
        return Ceilings({dtype: flops_per_s(dtype) for dtype in ("float32", *dtypes)}, speeds)
    except WorkerError:
        return None


def _awaited(nodes: list[onnx.NodeProto], x: np.ndarray) -> _Trial:
    """Only the result's shape is returned: handing over the result would be timed too."""
    nodes = [*nodes, helper.make_node("Shape", nodes[-1].output, ["shape"])]
    outputs = [helper.make_tensor_value_info("shape", TensorProto.INT64, None)]
    return helper.make_graph(nodes, "ceiling", [_input("x", x)], outputs), {"x": x}


def _read_back(nodes: list[onnx.NodeProto], x: np.ndarray) -> _Trial:
    """For a provider whose runs copy their inputs, and wait for kernels only to read an output.

    One element goes in, to fill ``x`` on the device, and one comes out.
    """
    element = x.ravel()[:1]
    constants = {"size": x.shape, "starts": [0] * x.ndim, "ends": [1] * x.ndim}
    graph = helper.make_graph(
        [
            helper.make_node("Expand", ["element", "size"], ["x"]),
            *nodes,
            helper.make_node("Slice", [*nodes[-1].output, "starts", "ends"], ["first"]),
        ],
        "ceiling",
        [_input("element", element)],
        [helper.make_empty_tensor_value_info("first")],
        [numpy_helper.from_array(np.array(v, np.int64), name) for name, v in constants.items()],
    )
    return graph, {"element": element}


def _input(name: str, value: np.ndarray) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, value.shape)
