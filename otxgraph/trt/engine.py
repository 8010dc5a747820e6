"""A TensorRT engine, as far as trtexec's files describe it, and as a graph like ORT's."""

import re
from typing import Any, Literal

from msgspec import Struct

from otxgraph.model.graph import Graph, Node, Tensor

# A layer of the role "qdq" only quantizes or dequantizes, and an idle one launches no kernel.
Role = Literal["compute", "reformat", "qdq", "idle"]
# Bits per element of the types that a layer can compute in.
BITS = {
    "float32": 32,
    "float16": 16,
    "bfloat16": 16,
    "float8": 8,
    "int8": 8,
    "uint8": 8,
    "float4": 4,
    "int4": 4,
}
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
    "reformat": "Reformat",
}
_IDLE_TYPES = frozenset(["noop", "constant", "signal", "wait", "shape_call", "trainstation"])
_PROFILE = re.compile(r" ?\[profile +(\d{1,9})\]")
MYELIN_SUFFIX = re.compile(r"_myl(\d{1,9})_\d+$")
# Myelin names a kernel after its ops, by their first three or four letters.
_MYELIN_COPY = re.compile(r"__myl_(?:Resh?)*(?:(?:Move?|Tran?|Cast?)(?:Resh?)*)+(?:_|$)")
_REFORMAT = re.compile(r"Reformatting CopyNode for (?:Input|Output) Tensor \d+ to (.*)", re.S)


class Port(Struct, frozen=True):
    """A tensor as one layer reads or writes it.

    Attributes:
        shape: None for an axis that is dynamic.
        dtype: A NumPy-style name, or None if TensorRT's is not known.
        layout: Such as ``linear``, ``HWC8`` or ``CHW32``; empty where the file does not tell.
    """

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None
    layout: str = ""

    @property
    def form(self) -> str:
        """Its type and layout, such as ``float16 HWC8``."""
        return f"{self.dtype or 'unknown'} {self.layout}".strip()


class Layer(Struct):
    """One step of an engine.

    Attributes:
        name: TensorRT's, which need not be unique.
        type: Its ``LayerType``; empty in a list without detail.
        family: Its ``ParameterType``, which is the same for every implementation of an op.
        onnx_names: The nodes in its ``[ONNX Layer: ...]`` metadata.
        cause: Why a reformat is there, such as ``QDQ``.
        weights: The kernel size, stride, output channels and weight count of a convolution.
        time_us: Its mean time; None if the profile has none.
    """

    name: str
    type: str = ""
    family: str = ""
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    onnx_names: tuple[str, ...] = ()
    tactic: str = ""
    cause: str = ""
    weights: tuple[int, ...] = ()
    time_us: float | None = None

    @property
    def plain_name(self) -> str:
        """Without the mark of its optimization profile."""
        return _PROFILE.sub("", self.name)

    @property
    def optimization_profile(self) -> int:
        found = _PROFILE.search(self.name)
        return int(found[1]) if found else 0

    @property
    def region(self) -> int | None:
        """For a kernel of the Myelin compiler, the number of the region that it is part of."""
        found = MYELIN_SUFFIX.search(self.plain_name)
        return int(found[1]) if found else None

    @property
    def is_region(self) -> bool:
        """Whether it is a whole Myelin region, its kernels unlisted."""
        return self.name.startswith("{ForeignNode[")

    @property
    def serves(self) -> str | None:
        """For a reformat that TensorRT inserted, the layer that needed it."""
        found = _REFORMAT.match(self.plain_name)
        return found[1] if found else None

    @property
    def op(self) -> str:
        """What it does, without the library that does it."""
        if not self.type:
            myelin = self.is_region or self.region is not None
            return "Reformat" if self.serves else "Myelin" if myelin else "Layer"
        family = self.type if "Deconv" in self.type else self.family or self.type
        family = re.sub(r"^(?:Cask|Cuda|Cudnn|Cublas|Tiled)|V\d$", "", family)
        return _OPS.get(family.lower(), family)

    @property
    def is_idle(self) -> bool:
        """Whether it is of a type that launches no kernel."""
        return self.type.lower() in _IDLE_TYPES

    @property
    def is_copy(self) -> bool:
        """Whether it only changes a tensor's layout or type. TensorRT 11 has Myelin do that."""
        ports = *self.inputs, *self.outputs
        indices = any(port.dtype in ("int32", "int64", "bool") for port in ports)
        return self.op == "Reformat" or (bool(_MYELIN_COPY.match(self.name)) and not indices)

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it computes none of the model's tensors, as when it sets the cache's policy."""
        return self.type == "memset" or (self.type == "custom_layer" and not self.outputs)

    @property
    def precision(self) -> str | None:
        """What it computes in, which TensorRT does not state: its narrowest input's type."""
        ports = self.inputs[:1] if self.weights else self.inputs
        for side in (ports, self.outputs):
            if found := [port.dtype for port in side if port.dtype and port.dtype in BITS]:
                return min(found, key=BITS.__getitem__)
        return next((port.dtype for port in (*ports, *self.outputs) if port.dtype), None)


class Engine(Struct):
    """Everything that some files say of one engine.

    Attributes:
        layers: In execution order.
        bindings: The names of its inputs and outputs.
        samples: The inferences that each layer time is the mean of; None without a profile.
        compute_us: The GPU time of each unprofiled inference.
        metadata: The sections of its build and profile logs.
    """

    files: list[str]
    layers: list[Layer] = []
    bindings: list[str] = []
    samples: int | None = None
    compute_us: list[float] = []
    metadata: dict[str, Any] = {}
    warnings: list[str] = []

    @property
    def detailed(self) -> bool:
        return any(layer.type for layer in self.layers)

    @property
    def layer_us(self) -> float | None:
        """The sum of the layer times."""
        times = [layer.time_us for layer in self.layers if layer.time_us is not None]
        return sum(times) if times else None

    @property
    def logged_us(self) -> float | None:
        """The mean GPU time of an inference in the log's summary."""
        figures = self.metadata.get("performance_summary", {}).get("GPU Compute Time") or []
        return figures[2] * 1000 if len(figures) > 2 and figures[2] is not None else None

    @property
    def latency_us(self) -> float | None:
        """The mean GPU time of an unprofiled inference."""
        return sum(self.compute_us) / len(self.compute_us) if self.compute_us else self.logged_us

    @property
    def weakly_typed(self) -> bool:
        """Whether its logs show that flags chose its precisions, as only before TensorRT 11."""
        major = re.match(r"\d{1,3}(?=\.)", self.metadata.get("tensorrt_version") or "")
        precision = self.setting("build_options", "Precision") or ""
        if major and int(major[0]) >= 11:
            return False
        return "strongly" not in precision.lower() and bool(major or "+" in precision)

    def setting(self, section: str, key: str) -> str | None:
        value = self.metadata.get(section, {}).get(key)
        return None if value is None else str(value)


def engine_graph(engine: Engine) -> Graph:
    """A node per layer, in the same order. A repeated name gets ``#2``, ``#3`` and so on.

    TensorRT reuses tensor names for scratch space, so each write is a tensor of its own. Where
    several layers fill one tensor, as for a concatenation, its consumer reads them all.
    """
    tensors: dict[str, Tensor] = {}
    current: dict[str, list[str]] = {}
    read: set[str] = set()
    inputs, nodes = [], []
    tensor_names: dict[str, int] = {}
    layer_names: dict[str, int] = {}

    def add(port: Port) -> str:
        key = _unique(port.name, tensor_names)
        tensors[key] = Tensor(port.name, port.dtype, port.shape)
        return key

    for layer in engine.layers:
        reads: list[str] = []
        for port in layer.inputs:
            if port.name not in current:
                current[port.name] = [add(port)]
                if port.name in engine.bindings if engine.bindings else layer.region is None:
                    inputs += current[port.name]
            reads += current[port.name]
            read.add(port.name)
        writes = [add(port) for port in layer.outputs]
        for port, key in zip(layer.outputs, writes, strict=True):
            earlier = [] if port.name in read else current.get(port.name, [])
            current[port.name] = [*earlier, key]
            read.discard(port.name)
        name = _unique(layer.name, layer_names)
        details = {"type": layer.type, "precision": layer.precision, "tactic": layer.tactic}
        nodes.append(Node(name, layer.op, tuple(reads), tuple(writes), "tensorrt", details))
    results = engine.bindings or [name for name in current if name not in read]
    outputs = [key for name in results for key in current.get(name, ()) if key not in inputs]
    return Graph(nodes, tensors, inputs, outputs)


def _unique(name: str, taken: dict[str, int]) -> str:
    """Add a new name to ``taken``, which holds the last number that each has had."""
    key = name
    while key in taken:
        taken[name] += 1
        key = f"{name}#{taken[name]}"
    taken[key] = 1
    return key
