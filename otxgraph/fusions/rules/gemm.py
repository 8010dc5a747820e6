"""What a Gemm takes in: a Sum, a Transpose on either side, and a BatchNormalization."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape, without_bias
from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.site import (
    Candidate,
    Fix,
    Known,
    Site,
    by_edit,
    lacks,
    not_a_vector,
    removes,
    still_runs,
)
from otxgraph.model.editable import EditableModel, Writer, forget_shapes, respell, together
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, other, show


def find_sum(scope: Scope, known: Known) -> Iterator[Site]:
    for gemm in scope.of_type("Gemm"):
        product, biased = gemm.output[0], any(gemm.input[2:])
        # After a Gemm with a bias, an Add is a residual that nobody expects to fuse.
        for node in scope.consumers(product, *(["Sum"] if biased else ["Sum", "Add"]))[:1]:
            if len(set(node.input)) < 2 or known.holding(node, *ACTIVATIONS):
                continue
            addend = other(node, product)
            candidates = _addend_shape(scope, gemm, node, addend)
            if biased:
                message = "The Gemm has a bias already, and takes only one addend."
                candidates.append(by_edit("pattern", gemm, message, without_bias(gemm)))
            if node.op_type == "Add" or len(node.input) > 2:
                written = "Add" if node.op_type == "Add" else f"a Sum of {len(node.input)}"
                message = f"The addition is written as {written}, and ORT looks for a Sum of two."
                edit = respell(node, partial(_write_sum, product, addend))
                candidates.append(by_edit("pattern", node, message, edit, "Add with a Sum of two"))
            yield Site("GemmSumFusion", [gemm, node], product, removes(product), candidates)


def _write_sum(product: str, addend: str, w: Writer) -> str:
    rest = list(w.node.input)
    rest.remove(product)
    first = w.op("Sum", product, rest.pop(rest.index(addend) if addend in rest else 0))
    return w.op("Sum", first, *rest) if rest else first


def _addend_shape(scope: Scope, gemm: NodeProto, node: NodeProto, addend: str) -> list[Candidate]:
    shape, (rows, columns) = scope.shape(addend), [*(scope.shape(gemm.output[0]) or ()), 0, 0][:2]
    if shape in ((columns,), (1, columns), (rows, 1), (rows, columns)) and None not in shape:
        return []
    width = scope.width(gemm.output[0])
    fix = next((each.fix for each in not_a_vector(scope, node, addend, width, "addend")), None)
    message = (
        f"The addend is {show(shape)}, and a Gemm adds only a row, a column or a matrix of its "
        f"result's shape, {show(scope.shape(gemm.output[0]))}."
    )
    return [Candidate("shape", node.name, message, suppose_shape(addend, [width or 1]), fix)]


def find_transpose(scope: Scope, known: Known) -> Iterator[Site]:
    optimizer = "GemmTransposeFusion"
    for transpose in scope.of_type("Transpose"):
        result = transpose.output[0]
        if gemms := [node for node in scope.consumers(result, "Gemm") if result in node.input[:2]]:
            site = Site(optimizer, [transpose, *gemms], result, lacks("Transpose"))
            site.shared = {gemm.output[0] for gemm in gemms}
            yield site
        elif gemm := scope.made_by(transpose.input[0], "Gemm"):
            site = Site(optimizer, [gemm, transpose], gemm.output[0], lacks("Transpose"))
            site.unfused = still_runs(transpose)
            if any(gemm.input[2:]):
                message = "The Gemm has a bias, and ORT transposes the result only of one without."
                site.candidates = [by_edit("pattern", gemm, message, without_bias(gemm))]
            yield site


def find_batch_norm(scope: Scope, known: Known) -> Iterator[Site]:
    for norm in scope.of_type("BatchNormalization"):
        nodes = [norm]
        while len(nodes) < 5 and (step := scope.made_by(nodes[0].input[0], "Reshape", "Transpose")):
            nodes.insert(0, step)
        head = scope.behind(nodes[0].input[0], [], "MatMul", "Gemm")
        head = head or scope.behind(nodes[0].input[0], ["Add"], "MatMul")
        if not head or not _scales_columns(scope, head[0], nodes):
            continue
        site = Site(
            "MatMul_BatchNormalization_Fusion", head + nodes, norm.input[0], lacks(norm.op_type)
        )
        site.unfused = still_runs(norm)
        site.candidates = [*_batched(scope, head[0]), *_biased(scope, head, norm)]
        site.constants = dict.fromkeys([head[0].input[1], *norm.input[1:]])
        yield site


def _scales_columns(scope: Scope, product: NodeProto, after: list[NodeProto]) -> bool:
    """Whether the normalization's channels can be the product's last axis."""
    channels = scope.size(after[-1].input[1])
    moved = len(after) > 1 or scope.rank(product.output[0]) in (2, None)
    weights = scope.shape(product.input[1]) or ()
    return moved and len(weights) == 2 and channels == weights[not attribute(product, "transB")]


def _batched(scope: Scope, matmul: NodeProto) -> Iterator[Candidate]:
    source, weights = matmul.input[:2]
    inner, columns = scope.shape(weights) or (None, None)
    if scope.rank(source) == 2 or matmul.op_type == "Gemm" or not isinstance(inner, int):
        return

    def flatten(model: EditableModel) -> None:
        w = model.beside(matmul.name)
        result = w.node.output[0]
        w.node.input[0] = w.op("Reshape", source, w.constant([-1, inner]))
        w.node.output[0] = model.fresh(f"{result}_rows")
        leading = w.op("Slice", w.op("Shape", source), w.constant([0]), w.constant([-1]))
        target = w.op("Concat", leading, w.constant([columns]), axis=0)
        w.make("Reshape", [w.node.output[0], target], 1).output[0] = result
        # ORT must see that the columns become the channels, and infers no computed shape.
        w.declare(result, scope.dtype(result), scope.shape(result))

    message = (
        f"The MatMul's input is {show(scope.shape(source))}, and ORT folds a BatchNormalization "
        "only into a product of two matrices."
    )
    yield by_edit("shape", matmul, message, flatten, "Reshape to a matrix before the MatMul")


def _biased(scope: Scope, head: list[NodeProto], norm: NodeProto) -> Iterator[Candidate]:
    """A linear layer with a bias, or as a Gemm. The bias can move into the mean."""
    product, last = head[0], head[-1]
    if last.op_type == "MatMul":
        return
    bias = other(last, product.output[0]) if len(head) > 1 else "".join(product.input[2:])

    def write(w: Writer) -> str:
        if len(head) > 1:
            return w.op("Identity", product.output[0])
        flags = [attribute(product, flag) for flag in ("transA", "transB")]
        pairs = zip(product.input, flags, strict=False)
        return w.op("MatMul", *(w.op("Transpose", name) if flag else name for name, flag in pairs))

    def move_bias(model: EditableModel) -> None:
        w = model.beside(norm.name)
        w.node.input[3] = w.op("Sub", norm.input[3], w.op("Reshape", bias, w.constant([-1])))

    plain, fix = respell(last, write), None
    unscaled = all(attribute(product, name, 1) == 1 for name in ("alpha", "beta"))
    movable = scope.is_constant(bias) and scope.size(bias) == scope.size(norm.input[3])
    if unscaled and (movable or not bias):
        sentence = "Use a MatMul without a bias, and take the bias off the normalization's mean"
        fix = Fix("respell", sentence, last.name, together(plain, move_bias) if bias else plain)
    what = "has a bias" if len(head) > 1 else "is a Gemm"
    message = f"The layer {what}, and ORT folds a BatchNormalization only into a bare MatMul."
    yield Candidate("pattern", last.name, message, together(forget_shapes, plain), fix)
