"""What to tell the user of a model that fails even with optimization off."""

import re
import shlex

from otxgraph.common.errors import CompiledGraphError, OtxgraphError
from otxgraph.common.units import abridged
from otxgraph.model.graph import Graph
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.inputs.feed import GIVEN, Feed
from otxgraph.runtime.inputs.fitting import failed_node
from otxgraph.runtime.specs import RunOptions

_LISTED = 6
_ABOUT_SIZES = re.compile(r"shape|dimension|\bdims?\b|broadcast|rank|size|channels", re.IGNORECASE)
# The first of an op's inputs whose values are sizes or axes.
_SIZES_FROM = dict.fromkeys(["ConstantOfShape", "Range"], 0) | dict.fromkeys(
    """Col2Im Expand GatherND OneHot Pad Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze
    Upsample""".split(),
    1,
)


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


def does_not_run(model: Prepared, message: str, feed: Feed) -> OtxgraphError:
    """The error for a baseline that loads, but fails on its inputs."""
    fed = [f"{i.name} {'x'.join(map(str, i.shape))}".strip() for i in feed.inputs]
    flags = [f"--dim {shlex.quote(f'{name}={size}')}" for name, size in feed.assumed.items()]
    sizes = "Set sizes with --dim or --shape"
    if flags:
        sizes = f"Correct the sizes that were assumed ({abridged(flags, _LISTED, ' ')})"
    remedy = f"{sizes}, or give real values with --inputs."
    if feed.inputs and all(fed.values.startswith(GIVEN) for fed in feed.inputs):
        remedy = "Check the sizes and values of the inputs that you gave."
    about_sizes = bool(_ABOUT_SIZES.search(message.rpartition("Status Message:")[2]))
    if suspects := _unsuitable(model.graph, message, feed, about_sizes):
        names = abridged([f"'{name}'" for name in suspects], _LISTED)
        remedy = (
            f"The values of {names} were generated, and that node depends on them. Give real ones "
            f"with --inputs.{f' Or else: {sizes}.' if about_sizes and flags else ''}"
        )
    return OtxgraphError(
        f"{model.label}: does not run, even with optimization off: "
        f"{message}.\nIt was fed {abridged(fed, _LISTED) or 'nothing'}. {remedy}"
    )


def _unsuitable(graph: Graph, message: str, feed: Feed, about_sizes: bool) -> list[str]:
    """The generated inputs whose values may have made the node in a message fail."""
    node = graph.by_name.get(failed_node(message) or "")
    if node is None:
        return []
    # The sizes that a node meets depend on values only through the inputs that say them.
    tensors = list(node.inputs[_SIZES_FROM.get(node.op, len(node.inputs)) if about_sizes else 0 :])
    seen = set(tensors)
    for tensor in tensors:
        maker = graph.producer.get(tensor)
        if maker and maker.op not in ("Shape", "Size"):
            tensors += [name for name in maker.reads if name not in seen]
            seen.update(maker.reads)
    found = [i for i in feed.inputs if i.name in seen and not i.values.startswith(GIVEN)]
    # Any float suits most models, but few take any index or text.
    return [i.name for i in [i for i in found if "float" not in i.dtype] or found]
