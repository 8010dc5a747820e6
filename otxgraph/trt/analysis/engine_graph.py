"""An engine as a :class:`otxgraph.model.graph.Graph`, the form that ORT's levels have."""

import re

from otxgraph.model.graph import Graph, Node, Tensor
from otxgraph.trt.engine import Engine, Layer, Port

DOMAIN = "tensorrt"
# Where a layer does what an ONNX op does it takes that op's name, so that clusters find it.
_OPS = {
    "convolution": "Conv",
    "convactpool": "Conv",
    "correlation": "Conv",
    "deconvolution": "ConvTranspose",
    "deconv": "ConvTranspose",
    "gemm": "MatMul",
    "gemmmatrixmultiply": "MatMul",
    "matrixmultiply": "MatMul",
    "softmax": "Softmax",
    "kgen": "Myelin",
}


def layer_op(layer: Layer) -> str:
    """What a layer does, without the library that does it."""
    if not layer.type:
        myelin = layer.is_region or layer.region is not None
        return "Reformat" if layer.serves else "Myelin" if myelin else "Layer"
    family = layer.type if "Deconv" in layer.type else layer.family or layer.type
    family = re.sub(r"^(?:Cask|Cuda|Cudnn|Cublas|Tiled)|V\d$", "", family)
    return _OPS.get(family.lower(), family)


def engine_graph(engine: Engine) -> Graph:
    """A node per layer, in the same order. A repeated name gets ``#2``, ``#3`` and so on.

    TensorRT reuses tensor names for scratch space, so each write is a tensor of its own. Where
    several layers fill one tensor, as for a concatenation, its consumer reads them all.
    """
    tensors: dict[str, Tensor] = {}
    current: dict[str, list[str]] = {}
    read: set[str] = set()
    inputs, nodes = [], []
    copies: dict[tuple[str, str], int] = {}
    names: set[str] = set()

    def unique(name: str, kind: str) -> str:
        key = name
        while key in (tensors if kind == "tensor" else names):
            copies[kind, name] = copies.get((kind, name), 1) + 1
            key = f"{name}#{copies[kind, name]}"
        return key

    def add(port: Port) -> str:
        key = unique(port.name, "tensor")
        tensors[key] = Tensor(port.name, port.dtype, port.shape)
        return key

    for layer in engine.layers:
        reads: list[str] = []
        for port in layer.inputs:
            if port.name not in current:
                current[port.name] = [add(port)]
                if port.name in engine.bindings or not (
                    engine.bindings or layer.region is not None
                ):
                    inputs += current[port.name]
            reads += current[port.name]
            read.add(port.name)
        writes = [add(port) for port in layer.outputs]
        for port, key in zip(layer.outputs, writes, strict=True):
            earlier = [] if port.name in read else current.get(port.name, [])
            current[port.name] = [*earlier, key]
            read.discard(port.name)
        name = unique(layer.name, "layer")
        names.add(name)
        details = {"type": layer.type, "precision": layer.precision, "tactic": layer.tactic}
        nodes.append(Node(name, layer_op(layer), tuple(reads), tuple(writes), DOMAIN, details))
    results = engine.bindings or [name for name in current if name not in read]
    outputs = [key for name in results for key in current.get(name, ()) if key not in inputs]
    return Graph(nodes, tensors, inputs, outputs)
