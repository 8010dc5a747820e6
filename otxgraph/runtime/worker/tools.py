"""The offline tools that ship with ORT. Unlike the rest of the worker they need onnx and sympy."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any


def rewrite(tool: str, source: str, target: str, data_folder: str) -> None:
    """Run ``shapes`` (symbolic shape inference) or ``transformers`` (the offline optimizer).

    The second reads the weights from ``data_folder``, and writes its own beside ``target``.
    """
    import onnx

    model = onnx.load(source, load_external_data=False)
    logging.disable(logging.CRITICAL)
    if tool == "shapes":
        Path(target).write_bytes(_with_shapes(onnx, model, data_folder).SerializeToString())
        return
    onnx.load_external_data_for_model(model, data_folder)
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    optimized = optimize_by_fusion(model, "bert")
    optimized.topological_sort()
    name = f"{Path(target).name}.data"
    onnx.save(optimized.model, target, save_as_external_data=True, location=name)


def _with_shapes(onnx: Any, model: Any, data_folder: str) -> Any:
    """The inference reads every initializer that it meets, so weights go in as inputs."""
    graph, inputs = model.graph, len(model.graph.input)
    listed = {value.name for value in graph.input}
    weights = onnx.GraphProto()
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            weights.initializer.append(tensor)
            if tensor.name not in listed:
                describe = onnx.helper.make_tensor_value_info
                graph.input.append(describe(tensor.name, tensor.data_type, tensor.dims))
            del graph.initializer[index]
    onnx.load_external_data_for_model(model, data_folder)
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    inference = SymbolicShapeInference(2**31 - 1, True, False, 0)
    # Not infer_shapes(): where it cannot finish, that dumps the model into the user's folder.
    inference._preprocess(model)
    while inference.run_:
        inference._infer_impl()
    del inference.out_mp_.graph.input[inputs:]
    inference.out_mp_.graph.initializer.extend(weights.initializer)
    return inference.out_mp_
