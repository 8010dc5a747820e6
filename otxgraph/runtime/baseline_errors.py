"""What to tell the user of a model that fails even with optimization off."""

import re
import shlex

from otxgraph.common.errors import CompiledGraphError, OtxgraphError
from otxgraph.common.units import abridged
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.specs import RunOptions

_LISTED = 6


def cannot_load(
    model: Prepared, message: str, ort_version: str, provider: str, options: RunOptions
) -> OtxgraphError:
    """The error for a model that ORT refuses with ``message``."""
    ort = f"ONNX Runtime {ort_version}"
    newer = "or use a newer ONNX Runtime with --python"
    opset = re.search(
        r"Opset (\d+) is under development.*domain (\S+) is till opset (\d+)", message
    )
    if opset:
        problem = (
            f"uses opset {opset[1]} of {opset[2]}, and {ort} supports up to {opset[3]}. "
            f"Export it at a lower opset, {newer}"
        )
    elif limit := re.search(r"max supported IR version: (\d+)", message):
        problem = (
            f"has IR version {model.ir_version} (opset {model.opset}), and {ort} reads up to "
            f"IR version {limit[1]}. Export it with a lower ir_version, {newer}"
        )
    elif locale := re.search(r"Failed to construct locale with name:([\w.-]+)", message):
        how = ""
        if locale[1] == "en_US.UTF-8":
            how = " (on Linux, `localedef -i en_US -f UTF-8 en_US.UTF-8`)"
        problem = (
            f"needs the locale {locale[1]}, which this system lacks. Install it"
            f"{how}, or export with skl2onnx's option locale='C'"
        )
    elif "compiled nodes" in message:
        return CompiledGraphError(
            f"{model.label}: {provider} compiles the graph, so ORT cannot show what "
            "it changed. `otxgraph trt partitions` lists what it took; or use --provider cuda."
        )
    elif options.custom_ops and re.search("load library|RegisterCustomOps", message):
        return OtxgraphError(f"--custom-ops: {message}. Name a library built for {ort}.")
    elif "is not a registered function/op" in message:
        problem = f"{ort} cannot load it: {message}. Give its library with --custom-ops"
    else:
        problem = f"{ort} cannot load it, even with optimization off: {message}"
    return OtxgraphError(f"{model.label}: {problem}.")


def does_not_run(label: str, message: str, feed: Feed) -> OtxgraphError:
    """The error for a baseline that loads, but fails on its inputs."""
    fed = [f"{i.name} {'x'.join(map(str, i.shape))}".strip() for i in feed.inputs]
    flags = [f"--dim {shlex.quote(f'{name}={size}')}" for name, size in feed.assumed.items()]
    sizes = "Set sizes with --dim or --shape"
    if flags:
        sizes = f"Correct the sizes that were assumed ({abridged(flags, _LISTED, ' ')})"
    return OtxgraphError(
        f"{label}: does not run, even with optimization off: "
        f"{message}.\nIt was fed {abridged(fed, _LISTED) or 'nothing'}. {sizes}, "
        "or give real values with --inputs."
    )
