"""Time that an engine need not spend: reformats, lone Q/DQ layers, layers in higher precision."""

import re

from otxgraph.report.text import tally
from otxgraph.trt.analysis.origins import Mapped, Origin
from otxgraph.trt.engine import BITS, Layer
from otxgraph.trt.rows import FindingCode, FindingRow

_COSTLY_SHARE = 0.01
_ASKED = {"FP16": "float16", "BF16": "bfloat16", "INT8": "int8", "FP8": "float8"}


def _lowest_precision(mapped: Mapped) -> str | None:
    """The narrowest type that the engine computes in, or was allowed to."""
    working = (o.layer.precision for o in mapped.origins if o.role == "compute")
    # An image that enters as uint8 does not make an 8-bit engine.
    used = [precision for precision in working if precision in BITS and precision != "uint8"]
    asked = re.findall(r"\w+", mapped.engine.setting("build_options", "Precision") or "")
    allowed = [_ASKED[word] for word in asked if word in _ASKED]
    return min(filter(None, used + allowed), key=BITS.__getitem__, default=None)


def find_faults(mapped: Mapped) -> list[FindingRow]:
    """The costliest first. Without layer times, every reformat is listed."""
    total, lowest = mapped.engine.layer_us, _lowest_precision(mapped)
    found = []
    code: FindingCode
    for origin in mapped.origins:
        layer, role = origin.layer, origin.role
        share = layer.time_us / total if total and layer.time_us is not None else None
        if role == "reformat" and (not total or (share or 0) >= _COSTLY_SHARE):
            code, (message, remedy) = "reformat", _reformat(mapped, origin)
        elif role == "qdq":
            code, (message, remedy) = "unfused_qdq", _qdq(mapped, origin)
        elif role == "compute" and lowest and _is_wider(layer, lowest):
            code, message = "higher_precision", f"runs in {layer.precision}, not {lowest}"
            remedy = _lowering(mapped, lowest)
        else:
            continue
        found.append(FindingRow(code, origin.node.name, layer.time_us, share, message, remedy))
    return sorted(found, key=lambda row: -(row.time_us or 0))


def _lowering(mapped: Mapped, lowest: str) -> str:
    """Calibration and precision constraints ended with TensorRT 10. The rest suits any version."""
    if BITS[lowest] <= 8:
        calibrate = ", or calibrate it" if mapped.engine.weakly_typed else ""
        return f"Put Q/DQ pairs on its inputs{calibrate}, if accuracy allows."
    if mapped.engine.weakly_typed:
        return "Look for a Cast or precision constraint on it; else it was faster so."
    return f"Look for a Cast before it, or convert it to {lowest} in the model, if accuracy allows."


def _is_wider(layer: Layer, lowest: str) -> bool:
    """A pointwise kernel that writes the lowest type is the conversion to it, and has to be."""
    converts = not layer.weights and any(port.dtype == lowest for port in layer.outputs)
    wider = BITS.get(layer.precision or "", 0) > BITS[lowest]
    return wider and not converts and not layer.is_bookkeeping


def _conversion(layer: Layer) -> str:
    if not (layer.inputs and layer.outputs):
        return "converts a tensor"
    source, target = layer.inputs[0].form, layer.outputs[0].form
    return f"copies {source}" if source == target else f"converts {source} to {target}"


def _binding(mapped: Mapped, origin: Origin) -> str | None:
    layer = origin.layer
    if any(key in mapped.graph.inputs for key in origin.node.inputs):
        side, remedy = "input", "Feed the input in that type and layout (inputIOFormats)."
    elif any(key in mapped.graph.outputs for key in origin.node.outputs):
        side, remedy = "output", "Take the output as it is computed (outputIOFormats)."
    else:
        return None
    if _changes_type(layer) and not mapped.engine.weakly_typed:
        remedy += f" With strong types, as in TensorRT 11, change the {side}'s type in the model."
    return remedy


def _changes_type(layer: Layer) -> bool:
    return len({port.dtype for port in (*layer.inputs, *layer.outputs)}) > 1


def _reformat(mapped: Mapped, origin: Origin) -> tuple[str, str]:
    layer = origin.layer
    remedy = "The layers on either side use different layouts; a higher builderOptimizationLevel"
    remedy += " may find ones that agree."
    same_layout = len({port.layout for port in (*layer.inputs, *layer.outputs)}) < 2
    if _changes_type(layer):
        remedy = "Give the layers on either side one precision."
    elif layer.region is not None and origin.members:  # No binding's format would spare it.
        return _conversion(layer), f"It stands for the model's own {tally(origin.ops)}."
    elif layer.serves is None and (layer.region is None or same_layout):
        remedy = "It stands for a copy in the model, such as a Concat or Slice."
    return _conversion(layer), _binding(mapped, origin) or remedy


def _qdq(mapped: Mapped, origin: Origin) -> tuple[str, str]:
    remedy = "Put a Q/DQ pair before the layer next to it, so that the two can fuse."
    if any(BITS.get(port.dtype or "", 0) > 8 for port in origin.layer.outputs):
        remedy = "Its consumer works unquantized: put a Q/DQ pair on that layer's output."
    elif any(len(mapped.graph.consumers.get(key, ())) > 1 for key in origin.node.inputs):
        remedy = "Its input is also read unquantized, as by a residual Add: quantize that too."
    return f"{_conversion(origin.layer)} on its own", _binding(mapped, origin) or remedy
