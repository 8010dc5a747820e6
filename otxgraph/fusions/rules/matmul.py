"""What a MatMul takes in: the Add after it, a scaling on either side, a Transpose before it."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto, TensorProto, helper

from otxgraph.fusions.counterfactuals import bypass, suppose_shape, suppose_shapes
from otxgraph.fusions.rules.addition import ADDITIONS, as_add
from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.rules.layer_norm import NORMS
from otxgraph.fusions.site import (
    FIX_SHAPES,
    Candidate,
    Fix,
    Known,
    Site,
    by_edit,
    in_the_way,
    makes,
    not_a_vector,
)
from otxgraph.model.editable import (
    EditableModel,
    repoint,
    swap,
    together,
    with_attribute,
    with_constant,
)
from otxgraph.model.protos import attribute, keep
from otxgraph.model.scope import Scope, is_static, other, show

MATMUL_ADD = "MatMulAddFusion"
_BEFORE_BIAS = ("Reshape", "Transpose", "Cast", "Squeeze", "Unsqueeze", "Relu", "Mul", "Div")
# They keep their input's shape, but ONNX infers none for them.
_SHAPELESS = ("Scaler", "Imputer", "Normalizer")
_ANCESTORS = 200  # Searched from each MatMul.


def find_add(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMul"):
        if scope.rank(matmul.input[1]) != 2 and known.holding(matmul, "AttentionFusion"):
            continue
        for between, product in scope.onward(matmul.output[0], *_BEFORE_BIAS):
            adds = [n for n in scope.consumers(product, *ADDITIONS) if len(n.input) == 2]
            for add in sorted(adds, key=lambda n: other(n, product) not in scope.stored)[:1]:
                bias = other(add, product)
                plain = not between and add.op_type != "Sub"
                inside = known.holding(add, *ACTIVATIONS, *NORMS)
                if not inside and (plain or (bias in scope.stored and add.input[1] == bias)):
                    yield _add_site(scope, [matmul, *between, add], bias)


def _add_site(scope: Scope, nodes: list[NodeProto], bias: str) -> Site:
    matmul, *between, add = nodes
    candidates = _gemm_shapes(scope, matmul, add, bias) + as_add(add)
    candidates += in_the_way(between, "between the MatMul and its bias")
    return Site(MATMUL_ADD, nodes, other(add, bias), makes("Gemm", "FusedGemm"), candidates)


def lost_rank(scope: Scope, matmul: NodeProto, inner: int) -> Candidate | None:
    """A matrix whose rank ORT no longer knows, after a scikit-learn pipeline's preprocessing."""
    a = matmul.input[0]
    unknown = [a] if scope.rank(a) is None and not scope.key else []
    for tensor in unknown:
        if len(unknown) < _ANCESTORS and (node := scope.producer.get(tensor)):
            unknown += [n for n in node.input if n and scope.rank(n) is None and n not in unknown]
    matrices: list[str] = []
    for node in scope.in_order([n for t in unknown if (n := scope.made_by(t, *_SHAPELESS))]):
        if scope.rank(node.input[0]) == 2 or node.input[0] in matrices:
            matrices.append(node.output[0])
    if not matrices:
        return None
    dtypes = {name: scope.dtype(name) or TensorProto.FLOAT for name in matrices}

    def declare(model: EditableModel) -> None:
        keep(model.graph.value_info, lambda value: value.name not in dtypes)
        for name, dtype in dtypes.items():
            model.graph.value_info.append(helper.make_tensor_value_info(name, dtype, [None, None]))

    first = scope.producer[matrices[0]]
    message = (
        f"ORT infers no shape after the {first.op_type}, so it does not know that the MatMul's "
        "input is a matrix."
    )
    fix = Fix("respell", f"Declare the {first.op_type}'s output a matrix", first.name, declare)
    return Candidate("shape", matmul.name, message, suppose_shape(a, [2, inner]), fix)


def _gemm_shapes(scope: Scope, matmul: NodeProto, add: NodeProto, bias: str) -> list[Candidate]:
    a, b = matmul.input
    left, right = scope.shape(a), scope.shape(b)
    inner = next((n for n in (*(right or ())[-2:-1], *(left or ())[-1:]) if isinstance(n, int)), 8)
    width = scope.width(b, bias) or 1
    edit = suppose_shapes((a, b, bias), [2, inner], [inner, width], [width])
    if right is None or len(right) != 2:
        message = f"The MatMul's second operand is {show(right)}, and a Gemm needs a matrix."
        return [Candidate("shape", matmul.name, message, edit)]
    if lost := lost_rank(scope, matmul, inner):
        return [lost]
    found = not_a_vector(scope, add, bias, scope.width(b), "addend")
    if (left is None or len(left) != 2) and not (is_static(left) and is_static(right)):
        message = (
            f"The MatMul's input is {show(left)}. ORT makes a Gemm of other than two dimensions "
            "only when all are fixed."
        )
        curable = not found or found[0].fix
        if not curable:
            return [Candidate("shape", add.name, found[0].message, edit)]
        static = suppose_shape(a, [2, 4, inner])
        found.append(Candidate("shape", matmul.name, message, static, FIX_SHAPES))
    return found


def find_scale(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Mul", "Div"):
        if known.holding(node, *ACTIVATIONS, *NORMS):
            continue
        slot = next((slot for slot in (1, 0) if _is_factor(scope, node.input[slot])), None)
        if slot is None:
            continue
        data = node.input[1 - slot]
        steps = ("Reshape", "Transpose", "Cast") if scope.size(node.input[slot]) == 1 else ()
        if before := scope.behind(data, steps, "MatMul"):
            yield _scale_site(scope, node, slot, [*before, node], data)
        for after in scope.consumers(node.output[0], "MatMul")[:1]:
            yield _scale_site(scope, node, slot, [node, after], node.output[0])


def _is_factor(scope: Scope, name: str) -> bool:
    vector = scope.is_given(name) and scope.rank(name) == 1
    return name in scope.stored or scope.size(name) == 1 or vector


def _scale_site(
    scope: Scope, node: NodeProto, slot: int, nodes: list[NodeProto], joint: str
) -> Site:
    factor, candidates = node.input[slot], []
    if scope.shape(factor) not in ((), (1,)):
        value, dtype, fix = scope.scalar(factor), scope.dtype(factor), None
        if value is not None:
            edit = with_constant(node, slot, value, dtype)
            fix = Fix("respell", "Store the factor as a scalar", node.name, edit)
        message = f"The factor is {show(scope.shape(factor))}, and ORT folds only a scalar."
        candidates.append(Candidate("shape", node.name, message, suppose_shape(factor, []), fix))
    if node.op_type == "Div" and slot == 0:
        message = "The constant is divided by the product, which is not a scaling."
        candidates.append(by_edit("pattern", node, message, swap(node.name)))
    candidates += in_the_way(nodes[1:-1], "between the MatMul and its scaling")
    site = Site("MatMulScaleFusion", nodes, joint, _scale_fired, candidates)
    site.constants, site.taken = {factor: None}, partial(_is_gone, node)
    return site


def _is_gone(node: NodeProto, result: Scope) -> bool:
    maker = result.maker(node.output[0])
    return maker is None or maker.op_type == "FusedMatMul"


def _scale_fired(result: Scope) -> bool:
    return any(attribute(node, "alpha", 1) != 1 for node in result.of_type("FusedMatMul"))


def find_transpose(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMul"):
        for name in dict.fromkeys(matmul.input):
            nodes = scope.behind(name, ["Cast"], "Transpose")
            if nodes and not known.holding(nodes[0], "AttentionFusion"):
                nodes, joint = [*nodes, matmul], nodes[0].output[0]
                candidates = list(_transpose_candidates(scope, nodes))
                yield Site("MatmulTransposeFusion", nodes, joint, _transpose_fired, candidates)


def _transpose_fired(result: Scope) -> bool:
    flags = ("transA", "transB", "transBatchA", "transBatchB")
    return any(attribute(node, flag) for node in result.of_type("FusedMatMul") for flag in flags)


def _transpose_candidates(scope: Scope, nodes: list[NodeProto]) -> Iterator[Candidate]:
    transpose, *casts, matmul = nodes
    source = transpose.input[0]
    perm = attribute(transpose, "perm") or list(range(scope.rank(source) or 0))[::-1]
    axes = list(range(len(perm)))
    rotated = [*axes[1:-1], *axes[:1], *axes[-1:]]
    ranks = {scope.rank(name) for name in matmul.input}
    counterfactual = together(
        with_attribute(transpose, "perm", [0, 2, 1]),
        *(suppose_shape(name, [2, 4, 4]) for name in (source, *matmul.input)),
    )
    if not perm:
        message = "The Transpose has no perm, and ORT does not know its input's rank."
        yield Candidate("shape", transpose.name, message, counterfactual)
    elif perm[:-2] == rotated[:-2] != axes[:-2] and perm[-2:] in (rotated[-2:], rotated[:-3:-1]):
        if ranks != {len(perm)}:
            message = "To fold a transposed batch, ORT must know that both operands have one rank."
            yield Candidate("shape", matmul.name, message, counterfactual)
    elif perm != axes[:-2] + axes[:-3:-1]:
        message = (
            f"The perm is {perm}. ORT folds only a swap of the last two axes, and a move of the "
            "first axis to just before the last."
        )
        yield Candidate("attribute", transpose.name, message, counterfactual)
    if len({*matmul.input, source}) == 2:
        dtype = scope.dtype(source)
        slot = int(matmul.input[1] in (source, matmul.input[0]))
        edit = repoint(matmul, slot, lambda writer: writer.fed(dtype, None))
        yield by_edit("pattern", matmul, "Both operands of the MatMul are the same value.", edit)
    for cast in casts:
        message = "This Cast stands between the Transpose and the MatMul."
        yield Candidate("pattern", cast.name, message, bypass(cast), likely=False)
