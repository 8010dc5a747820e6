"""A MatMul and the Add after it, which become a Gemm."""

from collections.abc import Iterator

from onnx import NodeProto, TensorProto, helper

from otxgraph.fusions.counterfactuals import suppose_shape, suppose_shapes
from otxgraph.fusions.rules.skip_layer_norm import as_add
from otxgraph.fusions.site import (
    FIX_SHAPES,
    Candidate,
    Fix,
    Known,
    Site,
    in_the_way,
    makes,
    not_a_vector,
)
from otxgraph.model.editable import EditableModel
from otxgraph.model.protos import keep
from otxgraph.model.scope import Scope, is_static, other, show

MATMUL_ADD = "MatMulAddFusion"
_BETWEEN = ("Reshape", "Transpose", "Cast", "Squeeze", "Unsqueeze", "Relu", "Mul", "Div")
# They keep their input's shape, but ONNX infers none for them.
_SHAPELESS = ("Scaler", "Imputer", "Normalizer")
_ANCESTORS = 200  # Searched from each MatMul.


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMul"):
        if scope.rank(matmul.input[1]) != 2 and known.holding(matmul, "AttentionFusion"):
            continue
        for between in (None, *scope.consumers(matmul.output[0], *_BETWEEN)):
            product = (between or matmul).output[0]
            adds = [n for n in scope.consumers(product, "Add", "Sum", "Sub") if len(n.input) == 2]
            for add in sorted(adds, key=lambda n: other(n, product) not in scope.stored)[:1]:
                bias = other(add, product)
                plain = between is None and add.op_type != "Sub"
                inside = known.holding(add, "Gelu", "FastGelu", "LayerNorm", "SimplifiedLayerNorm")
                if not inside and (plain or (bias in scope.stored and add.input[1] == bias)):
                    yield _site(scope, matmul, between, add, bias)


def _site(
    scope: Scope, matmul: NodeProto, between: NodeProto | None, add: NodeProto, bias: str
) -> Site:
    candidates = [*_shapes(scope, matmul, add, bias), *as_add(add)]
    if between:
        candidates.append(in_the_way(between, "between the MatMul and its bias"))
    nodes = [matmul, between, add] if between else [matmul, add]
    site = Site(MATMUL_ADD, nodes, other(add, bias), makes("Gemm", "FusedGemm"), candidates)
    if scope.made_by(bias, "MatMul"):  # Of two products, one becomes the other's bias.
        site.taken = lambda result: result.maker(bias) is None
    return site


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


def _shapes(scope: Scope, matmul: NodeProto, add: NodeProto, bias: str) -> list[Candidate]:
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
