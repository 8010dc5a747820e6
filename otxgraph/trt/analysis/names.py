"""Reading ONNX node names out of the names that TensorRT gives its layers."""

import functools
import re
from collections.abc import Callable

from otxgraph.common.groups import grouped
from otxgraph.model.graph import Graph, Node
from otxgraph.trt.engine import MYELIN_SUFFIX

_REGION = re.compile(r"\{ForeignNode\[(.*)\]\}", re.S)
_HELPER = re.compile(
    r"^(?:copied_)?(?:(?:un)?squeeze|reshape|transpose|shuffle)(?:_node)?_(?:before|after|between)_"
)
_INVENTED = re.compile(r"\(Unnamed Layer\*|ONNXTRT_|__my[el]|_gemm_mha|_mha_|\[trainStation|dummy_")
_WEIGHT = re.compile(
    r"[._](?:weight|bias|running_mean|running_var)$|:\d+$|^onnx::|^\d+$|_output_\d+$"
)
_COUNTED = re.compile(r"(?:node_)?[A-Za-z][A-Za-z\d_]*?_+\d+|node_of_\d+")
_SYNONYMS = {
    "conv2d": "Conv",
    "conv1d": "Conv",
    "conv3d": "Conv",
    "linear": "Gemm",
    "maxpool2d": "MaxPool",
    "quantlinearnode": "QuantizeLinear",
    "dequantlinearnode": "DequantizeLinear",
}


def name_parts(name: str, is_known: Callable[[str], object] = lambda name: False) -> list[str]:
    """The names that a layer's name was put together from, without those TensorRT invented.

    Args:
        is_known: Tells the model's own names, which are not taken apart.
    """
    myelin = bool(MYELIN_SUFFIX.search(name))
    name = MYELIN_SUFFIX.sub("", name)
    if is_known(name):
        return [name]
    if region := _REGION.fullmatch(name):
        name = region[1].replace("...", " + ")
    # + is a fusion, || a merge of siblings, and PWN(a, b) one pointwise kernel.
    separators = r" \+ | \|\| "
    if "PWN(" in name:
        separators += "|, "
    if myelin:
        separators += r"|\+"
    parts = []
    for part in re.split(separators, name):
        if not is_known(part):
            part = re.sub(r"^(?:PWN\()+", "", part)
            while part.endswith(")") and part.count(")") > part.count("("):
                part = part[:-1]
        if not is_known(part):
            part = re.sub(r"_clone_\d+$", "", _HELPER.sub("", part))
        if is_known(part) or (part and not _INVENTED.match(part) and not part.endswith(" copy")):
            parts.append(part)
    return list(dict.fromkeys(parts))


def looks_like_weight(name: str) -> bool:
    """TensorRT names a constant's layer after the tensor, which is not a node."""
    return bool(_WEIGHT.search(name))


def is_counted(name: str) -> bool:
    """Whether a name is like ``Conv_12``, which means another node in another export."""
    return bool(_COUNTED.fullmatch(name))


@functools.cache
def _onnx_ops() -> dict[str, str]:
    import onnx.defs

    return {schema.name.lower(): schema.name for schema in onnx.defs.get_all_schemas()} | _SYNONYMS


def op_in_name(name: str) -> str:
    """The op type that an exporter put in a node's name, or ``""``."""
    stem = re.sub(r"^node_|(?:_+\d+)+$", "", name.rpartition("/")[2])
    if stem.endswith(("_QuantizeLinear", "_DequantizeLinear")):
        stem = stem.rpartition("_")[2]
    return _onnx_ops().get(stem.replace("_", "").lower(), "")


class NodeIndex:
    """A model's nodes, by the names that TensorRT calls them."""

    def __init__(self, model: Graph) -> None:
        self._exact = dict(model.by_name)
        for node in model.nodes:
            if node.original_name == "" and node.writes:
                self._exact[f"node_of_{model.tensors[node.writes[0]].name}"] = node
        spellings = grouped(model.nodes, lambda node: _respelled(node.name))
        self._respelled = {key: nodes[0] for key, nodes in spellings.items() if len(nodes) == 1}

    def exact(self, name: str) -> Node | None:
        return self._exact.get(name)

    def in_myelin(self, name: str) -> Node | None:
        """Myelin replaces punctuation in a name, and may number it."""
        for candidate in (name, re.sub(r"_\d+$", "", name)):
            if node := self._exact.get(candidate) or self._respelled.get(_respelled(candidate)):
                return node
        return None


def _respelled(name: str) -> str:
    return re.sub(r"\W", "_", name)
