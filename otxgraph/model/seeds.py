"""Making a model's random ops draw the same numbers in every session."""

from copy import deepcopy

import onnx
from onnx import helper

from otxgraph.model import protos
from otxgraph.model.ops import RANDOM_OPS

_DROPOUTS = frozenset("BiasDropout BitmaskDropout BitmaskBiasDropout".split())
# ORT's generator is linear, so the first draws from neighbouring seeds are nearly alike.
_STEP, _LARGEST = 2_654_435, 2**24  # The seed of a random op is a float32.


def seeded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each random op has a seed of its own. A second run still draws anew."""
    copy = deepcopy(model)
    bodies = (node for function in copy.functions for node in function.node)
    unseeded = filter(_lacks_seed, protos.nested([*copy.graph.node, *bodies]))
    for number, node in enumerate(unseeded, 1):
        seed = number * _STEP % _LARGEST
        value = float(seed) if node.op_type in RANDOM_OPS else seed
        node.attribute.append(helper.make_attribute("seed", value))
    return copy


def _lacks_seed(node: onnx.NodeProto) -> bool:
    if node.domain == "com.microsoft":
        draws = node.op_type in _DROPOUTS
    else:
        trains = node.op_type == "Dropout" and len(node.input) > 2
        draws = node.domain in ("", "ai.onnx") and (trains or node.op_type in RANDOM_OPS)
    return draws and all(attribute.name != "seed" for attribute in node.attribute)
