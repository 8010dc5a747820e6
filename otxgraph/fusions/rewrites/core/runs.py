"""What the rewrites share that move a run of nodes into another layout."""

from collections.abc import Sequence

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.view import ORT_DOMAIN, STANDARD, View

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_ACTIVATIONS = frozenset(
    """Relu LeakyRelu Sigmoid Tanh HardSigmoid HardSwish Gelu Erf Elu Selu Softplus Mish Clip Neg
    Abs Exp Sin Cos QuickGelu FastGelu""".split()
)


def is_activation(view: View, node: NodeProto) -> bool:
    """Whether it treats each element of its first input alike, in any layout."""
    known = node.op_type in _ACTIVATIONS and node.domain in (*STANDARD, ORT_DOMAIN)
    return known and all(view.number(name) is not None for name in node.input[1:] if name)


def leaving(view: View, nodes: Sequence[NodeProto]) -> list[str]:
    """What the nodes make for others, or as outputs."""
    inside = {node.name for node in nodes}
    return [
        name
        for node in nodes
        for name in node.output
        if name in view.outputs or any(each.name not in inside for each in view.readers(name))
    ]
