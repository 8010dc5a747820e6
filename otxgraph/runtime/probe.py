"""A chain of nodes that do next to nothing: for starting providers and weighing the profiler."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

NODES = 200
_SHAPE = (1, 2, "size")


def write_probe(folder: Path) -> Path:
    """Write the chain into ``folder``. Run it at ``disable``."""
    nodes = [helper.make_node("Add", [f"t{i}", "t0"], [f"t{i + 1}"], f"n{i}") for i in range(NODES)]
    first, last = (
        helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, _SHAPE) for i in (0, NODES)
    )
    graph = helper.make_graph(nodes, "probe", [first], [last])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    path = folder / "probe.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def probe_feed(size: int = 4) -> dict[str, Any]:
    return {"t0": np.ones((1, 2, size), np.float32)}
