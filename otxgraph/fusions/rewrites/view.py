"""A graph as the rewrites' patterns read it."""

from pathlib import Path

import onnx

from otxgraph.model.scope import Scope


class View(Scope):
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        super().__init__(onnx.shape_inference.infer_shapes(model, data_prop=True))
