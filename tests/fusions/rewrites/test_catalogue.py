"""What holds for all rewrites together."""

from itertools import combinations

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from otxgraph.fusions.rewrites import STAGES, apply_matches, find_matches, store_weights
from otxgraph.model.protos import nested
from tests.fusions.rewrites.nets import HERE, OPSETS, Net, assert_equal_outputs, without_rivals
from tests.fusions.rewrites.test_attention import HIDDEN, block
from tests.fusions.rewrites.test_norms import normed


def transformer(opset=17):
    net = Net(opset)
    y, _ = block(net, "causal", "through 3-D", shared=2, turned=True)
    y = normed(net, net.op("Add", net.linear(y, HIDDEN, HIDDEN), "x"), root="Reciprocal")
    y = net.op("Relu", net.linear(net.op("Mul", y, net.weight(HIDDEN)), HIDDEN, 64))
    return net.model(net.linear(y, 64, 8))


def with_all(model, folder=HERE):
    for stage in STAGES:
        model = apply_matches(model, without_rivals(find_matches(model, folder, stage)))
    return model


@pytest.mark.slow
@settings(max_examples=6)
@given(OPSETS, st.randoms(use_true_random=False))
def test_any_sites_that_are_not_rivals_fit_together(opset, random):
    model = changed = transformer(opset)
    for stage in STAGES:
        matches = find_matches(changed, HERE, stage)
        chosen = random.sample(matches, random.randint(len(matches) // 2, len(matches)))
        changed = apply_matches(changed, without_rivals(chosen))
        left = {node.name for node in changed.graph.node}
        assert not left & {name for match in without_rivals(chosen) for name in match.nodes}
    assert_equal_outputs(model, changed)


def test_rivals_are_refused():
    model = transformer()
    pairs = combinations(find_matches(model, HERE, STAGES[1]), 2)
    with pytest.raises(ValueError, match="two rewrites replace"):
        apply_matches(model, next(pair for pair in pairs if pair[0].rivals(pair[1])))


def test_new_nodes_keep_the_place_of_the_old():
    model = transformer()
    for node in model.graph.node:
        node.metadata_props.add(key="namespace", value=node.name)
    given = model.SerializeToString()
    changed = with_all(model)
    store_weights(changed, HERE)
    assert model.SerializeToString() == given
    for node in changed.graph.node:
        assert node.op_type == "Constant" or node.name.split("/")[0] == node.metadata_props[0].value


def test_external_weights_are_read_only_when_stored(tmp_path):
    model, path, data = transformer(), tmp_path / "model.onnx", tmp_path / "old.bin"
    onnx.save(transformer(), path, save_as_external_data=True, location=data.name)
    data.rename(tmp_path / "away")
    changed = with_all(onnx.load(path, load_external_data=False), tmp_path)
    (tmp_path / "away").rename(data)
    onnx.save(changed, path)
    assert_equal_outputs(model, path)
    store_weights(changed, tmp_path, tmp_path / "new.bin")
    onnx.save(changed, path)
    data.unlink()  # Every large weight is a linear layer's.
    assert_equal_outputs(model, path)


def test_a_weight_that_can_be_fed_is_left_alone():
    net = Net()
    model = net.model(net.linear(net.input("x", "b", "s", 8), 8, 8))
    model.graph.input.append(helper.make_tensor_value_info(net.stored[0].name, 1, [8, 8]))
    assert not find_matches(model, HERE, STAGES[1])


def test_rewrites_reach_into_branches():
    net = Net()
    x, weights, branches = net.input("x", "b", "s", 8), [net.weight(8, 8) for _ in range(2)], {}
    for name, weight in zip(("then_branch", "else_branch"), weights, strict=True):
        nodes = [
            helper.make_node("Transpose", [weight], ["w"], f"{name}/turn"),
            helper.make_node("MatMul", [x, "w"], [name], f"{name}/product"),
        ]
        branches[name] = helper.make_graph(
            nodes, name, [], [helper.make_tensor_value_info(name, 1, None)]
        )
    model = net.model(net.op("If", net.op("Greater", net.size(x, 0), net.ints(1)), **branches))
    changed = with_all(model)
    store_weights(changed, HERE)
    assert [node.op_type for node in nested(changed.graph.node)].count("Conv") == 2
    assert_equal_outputs(model, changed)
