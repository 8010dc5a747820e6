"""An engine's layers: from ``--exportLayerInfo``, ``--dumpLayerInfo`` or a verbose build log."""

import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, convert, field

from otxgraph.common.bounds import Integer
from otxgraph.trt.engine import Layer, Port

# Entries are separated by U+001E, or in Myelin layers by U+001F. Properties follow a bar.
_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)(?: \| .*?)?\](?=[\s+,]*(?:\[ONNX Layer: |$))", re.S)
_DTYPES = {
    "float32": "fp32 float float32",
    "float16": "fp16 half float16",
    "bfloat16": "bf16 bfloat16",
    "float8": "fp8 float8 e4m3",
    "float4": "fp4 float4",
    **{name: name for name in "int4 int8 uint8 int32 int64 bool".split()},
}
_DTYPE_OF = {word: dtype for dtype, words in _DTYPES.items() for word in words.split()}
_WIDTHS = {"two": 2, "four": 4, "eight": 8, "sixteen": 16, "thirty-two": 32, "sixty-four": 64}

_DUMPED = re.compile(
    r"Name: (.*?), LayerType: (\w+), Inputs: \[(.*?)\], Outputs: \[( ?|.*?\})\](, .*)?"
)
_DUMPED_PORT = re.compile(r"\{ Name: (.*?), (?:Location: \w+, )?Dimensions: \[(.*?)\], (.*?) \}")
_BUILT = re.compile(r"Layer\((\w+)\): (.*), Tactic: [^,]*, ?(.*?) ?-> ?(.*)")
# `x (Half[1,32:8,14,14])` since TensorRT 8.5, `x[Half(1,32,14,14)]` before.
_BUILT_PORT = re.compile(r"(.+?) ?[(\[](\w+)[(\[]([-\d,:]*)[)\]]{2}(?:, |$)")


class _Named(Struct, rename="pascal"):
    name: str


class _Tensor(_Named):
    dimensions: list[Integer] | None = None
    form: str = field(default="", name="Format/Datatype")
    datatype: str = ""
    data_type: str = ""
    format: str = ""


class _Weights(Struct, rename="pascal"):
    count: Integer = 0


class _Convolution(Struct, rename="pascal"):
    out_maps: Integer
    kernel: list[Integer] = []
    stride: list[Integer] = []
    weights: _Weights = field(default_factory=_Weights)


class _Row(_Named):
    layer_type: str = ""
    parameter_type: str = ""
    inputs: list[_Tensor] | None = None
    outputs: list[_Tensor] | None = None
    metadata: str | None = None
    tactic_name: str = ""
    origin: str = ""


class _Document(Struct, rename="pascal"):
    """TensorRT 11 renamed the bindings."""

    layers: list[str | dict[str, Any]]
    bindings: list[str | _Named] | None = None
    tensors: list[str | _Named] | None = field(default=None, name="I/O Tensors")


def layers_from_json(document: Any) -> tuple[list[Layer], list[str]]:
    """The layers and bindings of an inspector's JSON.

    Raises:
        msgspec.ValidationError: It has another structure.
    """
    found = convert({"Layers": document} if isinstance(document, list) else document, _Document)
    layers = [Layer(row) if isinstance(row, str) else _layer(row) for row in found.layers]
    bindings = found.bindings or found.tensors or []
    return layers, [row if isinstance(row, str) else row.name for row in bindings]


def _layer(values: dict[str, Any]) -> Layer:
    row = convert(values, _Row, strict=False)
    return Layer(
        name=row.name,
        type=row.layer_type,
        family=row.parameter_type,
        inputs=tuple(map(_port, row.inputs or ())),
        outputs=tuple(map(_port, row.outputs or ())),
        onnx_names=tuple(dict.fromkeys(_ONNX_LAYER.findall(row.metadata or ""))),
        tactic=row.tactic_name,
        cause=row.origin,
        weights=_weights(values, "") or _weights(values, "Conv"),
    )


def _weights(values: dict[str, Any], prefix: str) -> tuple[int, ...]:
    if f"{prefix}OutMaps" not in values:
        return ()
    own = {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
    found = convert(own, _Convolution, strict=False)
    return *found.kernel, *found.stride, found.out_maps, found.weights.count


def _port(tensor: _Tensor) -> Port:
    form = " ".join([tensor.form, tensor.datatype, tensor.data_type, tensor.format])
    shape = None if tensor.dimensions is None else _shape(tensor.dimensions)
    return Port(tensor.name, shape, _dtype(form), _layout(form))


def _shape(sizes: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(size if size >= 0 else None for size in map(int, sizes))


def _dtype(form: str) -> str | None:
    return next((_DTYPE_OF[w] for w in re.findall(r"\w+", form.lower()) if w in _DTYPE_OF), None)


def _layout(form: str) -> str:
    """TensorRT's short name for a format that the inspector spells out."""
    form = form.lower()
    if wide := re.search(r"([\w-]+) wide channel", form):
        return f"CHW{_WIDTHS.get(wide[1], wide[1])}"
    if "channel major" in form:
        multiple = re.search(r"% (\d+)", form)
        return f"HWC{multiple[1] if multiple else ''}"
    if "row major" in form or "linear" in form:
        return "linear"
    short = re.search(r"\b[nk]?((?:c?d?hwc?)\d*)\b", form)
    return short[1].upper() if short else ""


def layers_from_log(lines: Sequence[str]) -> tuple[list[Layer], list[str]]:
    """The layers and bindings that a log lists, in the fullest form that it has."""
    built: list[Layer] = []
    for index, line in enumerate(lines):
        if line == "Layers:" and index and lines[index - 1] == "Layer Information:":
            return _dumped(lines[index + 1 :])
        if line.endswith("Engine Layer Information:"):
            built = []  # Calibration builds an engine of its own first.
        elif found := _BUILT.fullmatch(line):
            inputs, outputs = (tuple(_built_ports(found[side])) for side in (3, 4))
            built.append(Layer(found[2], found[1], inputs=inputs, outputs=outputs))
    return built, []


def _built_ports(text: str) -> list[Port]:
    ports = []
    for name, kind, sizes in _BUILT_PORT.findall(text):
        shape = _shape([size.partition(":")[0] for size in sizes.split(",") if size])
        vector = re.search(r":(\d+)", sizes)
        ports.append(Port(name, shape, _dtype(kind), f"vectors of {vector[1]}" if vector else ""))
    return ports


def _dumped(lines: Sequence[str]) -> tuple[list[Layer], list[str]]:
    if "Bindings:" in lines or "I/O Tensors:" in lines:
        end = lines.index("Bindings:" if "Bindings:" in lines else "I/O Tensors:")
        rows = [line for line in lines[:end] if line]
    else:
        end, rows = len(lines), [line for line in lines if _DUMPED.fullmatch(line)]
    layers = list(map(_dumped_layer, rows))
    tensors = {port.name for layer in layers for port in (*layer.inputs, *layer.outputs)}
    return layers, [line for line in lines[end:] if line in tensors]


def _dumped_layer(line: str) -> Layer:
    found = _DUMPED.fullmatch(line)
    if not found:
        return Layer(line)
    row: dict[str, Any] = {"Name": found[1], "LayerType": found[2]}
    for key, text in (("Inputs", found[3]), ("Outputs", found[4])):
        row[key] = [
            {"Name": name, "Dimensions": re.findall(r"-?\d+", sizes), "Format": form}
            for name, sizes, form in _DUMPED_PORT.findall(text)
        ]
    rest, _, row["Metadata"] = (found[5] or "").partition(", Metadata:")
    for key, value in re.findall(r", (\w+): (\[[-\d,]*\]|\{\"[^{}]*\}|[^,]*)", rest):
        row[key] = json.loads(value) if key.endswith(("Kernel", "Stride", "Weights")) else value
    return _layer(row)
