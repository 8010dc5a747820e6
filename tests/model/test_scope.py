import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from otxgraph.model.editable import EditableModel, respell
from otxgraph.model.scope import Scope, type_of
from tests.support import parse

# Out of order, and the branches read `b` from outside.
TEXT = """g (float[2] x, bool k) => (float[2] y) {
    y = If<then_branch = t () => (float[2] r) { r = Mul(b, w) },
           else_branch = f () => (float[2] s) { s = Neg(b) }>(k)
    a = Abs(x) b = Add(a, w) idle = Sin(x) }"""


def sample():
    return parse(TEXT, w=np.float32([2, 3]))


def outputs_of(scope, positions):
    return [scope.nodes[index].output[0] for index in positions]


def test_ancestors_are_in_order_and_end_at_the_given_values():
    scope = Scope(sample())
    assert outputs_of(scope, scope.ancestors(["y"])) == ["a", "b", "y"]
    assert outputs_of(scope, scope.ancestors(["y"], {"y", "a"})) == ["b", "y"]
    assert scope.ancestors(["x"]) == []


def test_an_extracted_subgraph_runs_on_its_own():
    scope, a = Scope(sample()), np.float32([1, 5])
    nodes = scope.ancestors(["y"], {"a"})
    assert scope.needs(nodes) == ["a", "w", "k"]
    part = scope.extract(
        nodes, {"y": type_of(a, [2])}, {"a": type_of(a, [2])}, {"k": np.array(True)}
    )
    onnx.checker.check_model(part)
    assert ReferenceEvaluator(part).run(None, {"a": a})[0].tolist() == [6, 24]


def test_an_edit_leaves_the_original_alone_and_drops_what_is_unused():
    model = sample()
    editable = EditableModel(model)
    respell(Scope(model).producer["b"], lambda writer: writer.op("Relu", "x"))(editable)
    assert [node.op_type for node in editable.finish().graph.node] == ["Relu", "If"]
    assert model == sample()
