"""BERT's self-attention: three projections of a layer norm, masked scores, and a residual."""

import math
from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.rules.attention_block import (
    HEADS_FIRST,
    KEYS_LAST,
    Block,
    padding_input,
    recognise,
    scalar_slot,
    write_as_bert,
)
from otxgraph.fusions.rules.layer_norm import LAYER_NORM
from otxgraph.fusions.site import (
    OFFLINE,
    Candidate,
    Fix,
    Known,
    Site,
    by_edit,
    makes,
    not_a_vector,
    reordering,
)
from otxgraph.model.editable import forget_shapes, respell, together, with_attribute, with_constant
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, show

ATTENTION = "AttentionFusion"


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for softmax in scope.of_type("Softmax"):
        block = recognise(scope, softmax)
        if block is None:
            continue
        site = Site(ATTENTION, scope.in_order(block.nodes), softmax.output[0], makes("Attention"))
        site.opsets = (12, 17)
        site.shared = {block.mask.nodes[0].output[0]} if block.mask and block.mask.nodes else set()
        if foreign := _foreign(scope, block):
            site.shared = {name for node in site.nodes for name in node.output}
            site.candidates = [foreign]
            yield site
            continue
        source = block.heads[0].end
        norm = next((each for each in known.of(LAYER_NORM) if each.output == source), None)
        site.candidates = [*_shapes(scope, block), *_values(scope, block)]
        site.candidates += [*_attributes(scope, block), *_order(scope, block)]
        site.candidates.append(_spelling(scope, block, norm))
        for path in (*block.heads, block.tail):
            site.constants |= dict.fromkeys(filter(None, [path.weights, path.bias]))
        for node in block.scores.all("Div", "Mul") + block.masking("Mul", "Sub"):
            scalars = (name for name in node.input if scope.size(name) == 1)
            site.constants |= dict.fromkeys(scalars, _usual(block, node))
        yield site.building_on(scope, norm)


def _foreign(scope: Scope, block: Block) -> Candidate | None:
    """An attention of another kind than ORT fuses, which no small change turns into it."""
    node, problem = block.softmax, ""
    for role, path in zip(("query", "key", "value"), block.heads, strict=True):
        if not problem and not (path.all("MatMul") and path.head_size):
            node = scope.producer.get(path.end, node) if not path.all("MatMul") else path.nodes[0]
            problem = f"The {role} is not a plain MatMul split into heads of a fixed size"
    if not problem and len({path.end for path in block.heads}) > 1:
        problem = "The query, key and value are projections of different values"
    tail = [node.op_type for node in block.tail.nodes[:3]]
    if not problem and tail != ["Transpose", "Reshape", "MatMul"]:
        node, problem = block.context, "The heads are not merged and projected by a MatMul"
    message = f"{problem}, and ORT fuses only BERT's kind of self-attention when it loads a model."
    return Candidate("pattern", node.name, message, None, OFFLINE) if problem else None


def _usual(block: Block, node: NodeProto) -> float:
    """The constant that ORT expects of a node on the scores' or the mask's path."""
    if any(node.name == each.name for each in block.scores.nodes):
        root = math.sqrt(block.head_size)
        return root if node.op_type == "Div" else 1 / root
    return 1 if node.op_type == "Sub" else -10000


def _shapes(scope: Scope, block: Block) -> Iterator[Candidate]:
    for path in (*block.heads, block.tail):
        weights, bias = path.weights, path.bias
        shape = scope.shape(weights)
        if shape is None or len(shape) != 2 or shape[0] != shape[1]:
            message = f"The projection's weights are {show(shape)}, and ORT needs them square."
            yield Candidate("shape", path.all("MatMul")[0].name, message)
        elif bias:
            yield from not_a_vector(scope, path.all("Add")[0], bias, scope.width(weights), "bias")
        for node in path.all("Reshape")[:1]:
            target = scope.integers(node, "shape") or []
            if target and (target[0] != 0 or target[1] > 0):
                wanted = [0, 0, *target[2:]]
                copied = with_constant(node, 1, wanted)
                edit = together(copied, with_attribute(node, "allowzero", None))
                remedy = "Reshape with 0 for batch and sequence"
                message = f"The Reshape's target is {target}, and ORT looks for {wanted}."
                yield by_edit("shape", node, message, edit, remedy, likely=False)


def _values(scope: Scope, block: Block) -> Iterator[Candidate]:
    off = abs(block.scale**2 * block.head_size - 1) > 1e-5
    scaling = block.scores.all("Div", "Mul")[:1] if off else []
    for node in scaling + block.masking("Sub", "Mul"):
        slot = next((slot for slot in (1, 0) if scope.size(node.input[slot]) == 1), 0)
        value, usual = scope.scalar(node.input[slot]), _usual(block, node)
        if value is not None and value != usual:
            message = f"The {node.op_type}'s constant is {value:.7g}, and ORT needs {usual:.7g}."
            edit = with_constant(node, slot, usual, scope.dtype(node.input[slot]))
            # Only older releases insist on the mask's -10000.
            yield Candidate("constant_value", node.name, message, edit, likely=usual > 0)


def _attributes(scope: Scope, block: Block) -> Iterator[Candidate]:
    axis = attribute(block.softmax, "axis", -1 if scope.opset > 12 else 1)
    if axis != 3:
        edit = with_attribute(block.softmax, "axis", 3)
        remedy = "Write the Softmax's axis as 3" if axis == -1 else ""
        message = f"The Softmax's axis is {axis}, and ORT looks for 3."
        yield by_edit("attribute", block.softmax, message, edit, remedy, likely=not remedy)
    for path in (*block.heads, block.tail):
        moves, perm = path.all("Transpose"), KEYS_LAST if path is block.heads[1] else HEADS_FIRST
        if len(moves) == 1 and (found := attribute(moves[0], "perm")) != perm:
            edit = together(forget_shapes, with_attribute(moves[0], "perm", perm))
            message = f"The Transpose's perm is {found}, and ORT needs {perm}."
            yield Candidate("attribute", moves[0].name, message, edit)


def _order(scope: Scope, block: Block) -> list[Candidate]:
    """ORT follows each Add's first operand."""
    own = {node.output[0] for node in block.nodes}
    own -= {node.output[0] for node in block.mask.nodes} if block.mask else set()
    wrong = [n for n in scope.in_order(block.nodes) if n.op_type == "Add" and n.input[0] not in own]
    wrong += [node for node in block.masking("Mul") if scalar_slot(scope, node) == 0]
    if not wrong:
        return []
    more = f", here and at {len(wrong) - 1} more in the block" if len(wrong) > 1 else ""
    message = (
        f"The {wrong[0].op_type} has its bias, mask or residual as the first operand{more}. "
        "ORT looks for it in the second."
    )
    return [reordering(wrong, message)]


def _spelling(scope: Scope, block: Block, norm: Site | None) -> Candidate:
    last = block.tail.nodes[-1]
    biased = norm is not None and (len(norm.nodes) > 1 or any(norm.nodes[0].input[2:]))
    residual = last.op_type == "Add" and block.heads[0].end in last.input
    mask = padding_input(scope, block.mask) if block.mask else ""
    problem = next(_differences(block, biased, residual), None)
    node, message = problem or (block.softmax, "The block's steps are not those that ORT looks for")
    fix = OFFLINE
    if biased and residual and mask is not None and math.isfinite(block.scale):
        edit = respell(last, partial(write_as_bert, scope, block, True, mask))
        fix = Fix("respell", "Write the attention as BERT's export does", last.name, edit)
    supposed = respell(last, partial(write_as_bert, scope, block, biased, None))
    return Candidate("pattern", node.name, f"{message}.", supposed, fix, problem is not None)


def _differences(block: Block, biased: bool, residual: bool) -> Iterator[tuple[NodeProto, str]]:
    if not biased:
        yield block.heads[0].nodes[-1], "The input does not come from a layer norm with a bias"
    if not residual:
        yield block.tail.nodes[-1], "The residual does not add the layer norm's result (pre-norm)"
    for path in (*block.heads, block.tail):
        if not path.bias:
            yield path.all("MatMul")[0], "This projection has no bias"
    scalings = [node for path in (block.scores, *block.heads) for node in path.all("Mul", "Div")]
    if len(scalings) != 1 or not block.scores.all("Div"):
        yield [*scalings, block.softmax][0], "The scores are not scaled by one Div after the MatMul"
    steps = [node.op_type for node in block.masking("Mul", "Sub", "Unsqueeze")]
    if block.mask is None:
        yield block.softmax, "The scores have no mask"
    elif steps != ["Mul", "Sub", "Unsqueeze", "Unsqueeze"]:
        yield block.scores.nodes[0], "The mask is not made by two Unsqueezes, a Sub and a Mul"
