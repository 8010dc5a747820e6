"""A QDQ group: an op, the DequantizeLinear nodes before it, and the QuantizeLinear after it."""

from dataclasses import dataclass, field

from onnx import NodeProto

from otxgraph.fusions.quantization import DEQUANTIZE, QUANTIZE, integers
from otxgraph.model.ops import PRECISION_CAST
from otxgraph.model.scope import Scope

# What QDQSelectorActionTransformer selects. These get an integer kernel, named first.
KERNELS = {
    "Conv": ("QLinearConv",),
    "MatMul": ("QLinearMatMul", "MatMulIntegerToFloat", "QGemm"),
    "Gemm": ("QGemm",),
    **{
        op: (f"QLinear{op}",)
        for op in """Add Mul Concat Where AveragePool GlobalAveragePool LeakyRelu Sigmoid
        Softmax""".split()
    },
}
# These only move or pick elements, and then work on the integers as they are.
MOVES = """Reshape Transpose Squeeze Unsqueeze Flatten Expand Tile Slice Split Gather GatherElements
    DepthToSpace Resize MaxPool ReduceMax ReduceMin ArgMax""".split()
WEIGHTED = ("Conv", "MatMul", "Gemm")
# QDQPropagationTransformer carries a QuantizeLinear or a DequantizeLinear across these.
_CROSSED = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice")
_MOST_CROSSED = 4


@dataclass
class Group:
    """An op that is quantized on some side.

    Attributes:
        before: By the op's input slot, its DequantizeLinear, or None for a float. No bias.
        bias: The DequantizeLinear of a Conv's or Gemm's third input, if it has one.
        after: The QuantizeLinear of each output. Empty if one is lacking.
        clip: A Relu or Clip straight after the op.
        crossed: Steps between the op and these nodes that ORT looks past.
    """

    op: NodeProto
    before: dict[int, NodeProto | None] = field(default_factory=dict)
    bias: NodeProto | None = None
    after: list[NodeProto] = field(default_factory=list)
    clip: NodeProto | None = None
    crossed: list[NodeProto] = field(default_factory=list)

    @property
    def weights(self) -> NodeProto | None:
        """The DequantizeLinear of a Conv's or MatMul's second operand."""
        return self.before.get(1) if self.op.op_type in WEIGHTED else None

    @property
    def activations(self) -> list[NodeProto]:
        """The nodes whose types must be the same."""
        inputs = [node for node in self.before.values() if node and node is not self.weights]
        return inputs + self.after

    @property
    def kernel(self) -> str:
        op = self.op.op_type
        return KERNELS[op][0] if op in KERNELS else f"{op} on integers"

    @property
    def nodes(self) -> list[NodeProto]:
        found = [*self.before.values(), self.bias, *self.crossed, self.op, self.clip, *self.after]
        return list(filter(None, found))


def recognise(scope: Scope, op: NodeProto) -> Group | None:
    """None unless enough around the op is quantized to show that it is meant to be."""
    group = Group(op)
    for slot in _data_slots(op):
        *steps, source = _upstream(scope, op.input[slot], op.op_type in KERNELS)
        group.before[slot] = source
        group.crossed += filter(None, steps if source else ())
    if op.op_type in WEIGHTED and any(op.input[2:]):
        group.bias = scope.made_by(op.input[2], DEQUANTIZE)
    _find_quantizers(scope, group)
    inputs = list(group.before.values())
    if op.op_type in ("MatMul", "Gemm") and not inputs[0] and has_stored_weights(scope, group):
        return None  # Only the weights are quantized, for MatMulNBits.
    needs_no_result = op.op_type in (*WEIGHTED, "ArgMax") and all(inputs)
    return group if needs_no_result or (any(inputs) and group.after) else None


def has_stored_weights(scope: Scope, group: Group) -> bool:
    return group.weights is not None and group.weights.input[0] in scope.stored


def _data_slots(op: NodeProto) -> range:
    if op.op_type == "Concat":
        return range(len(op.input))
    if op.op_type == "Where":
        return range(1, 3)
    return range(2 if op.op_type in (*WEIGHTED, "Add", "Mul") else 1)


def _upstream(scope: Scope, tensor: str, crossing: bool) -> list[NodeProto | None]:
    """The steps back to a value's DequantizeLinear, and then that or None."""
    steps: list[NodeProto | None] = []
    while crossing and len(steps) < _MOST_CROSSED and (step := scope.made_by(tensor, *_CROSSED)):
        steps.append(step)
        tensor = step.input[0]
    return [*steps, scope.made_by(tensor, DEQUANTIZE)]


def _find_quantizers(scope: Scope, group: Group) -> None:
    results = [name for name in group.op.output if name]
    direct = [found[0] for name in results if (found := scope.consumers(name, QUANTIZE))]
    if direct or group.op.op_type not in KERNELS:
        group.after = direct if len(direct) == len(results) else []
        return
    tensor, steps = results[0], list[NodeProto]()
    while len(steps) < _MOST_CROSSED and len(consumers := scope.consumers(tensor)) == 1:
        node = consumers[0]
        if node.op_type == QUANTIZE:
            group.after, group.crossed = [node], group.crossed + steps
        elif node.op_type in ("Relu", "Clip") and tensor == results[0]:
            group.clip = node
        elif node.op_type in _CROSSED:
            steps.append(node)
        else:
            return
        tensor = node.output[0]


def neighbours(scope: Scope, group: Group) -> list[NodeProto]:
    """The other half of each Q/DQ pair, without which ORT does not turn int8 into uint8."""
    ends = [*filter(None, group.before.values()), *group.after]
    found = [scope.made_by(integers(node), QUANTIZE) for node in ends]
    found += [each for node in group.after for each in scope.consumers(node.output[0])[:1]]
    return [node for node in found if node and node.op_type in (QUANTIZE, DEQUANTIZE)]


def runs_in_float(op: NodeProto, result: Scope) -> bool:
    """Whether an optimized graph has the op, perhaps fused with others, on floats."""
    gemm = f"{op.name}/MatMulAddFusion"
    names = (op.name, f"fused {op.name}", gemm, f"fused {gemm}", f"{op.name}/MatMulScaleFusion/")
    found = [result.node(name) for name in names if name in result.position]
    found += filter(None, [result.maker(op.output[0])])
    if op.op_type in KERNELS:
        floats = (op.op_type, f"Fused{op.op_type}", "Gemm", "FusedGemm")
        return any(node.op_type in floats for node in found)
    sources = [node.input[0] for node in found if node.op_type == op.op_type]
    return any(result.made_by(name.removeprefix(PRECISION_CAST), DEQUANTIZE) for name in sources)
