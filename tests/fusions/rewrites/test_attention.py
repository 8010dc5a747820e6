import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otxgraph.fusions.rewrites import (
    apply_matches,
    attention,
    attention_3d,
    attention_biases,
    find_matches,
    gemm,
    multi_head_attention,
    rotary,
)
from tests.fusions.rewrites.nets import HERE, LOWEST, OPSETS, Net, assert_equal_outputs, rewritten

HEADS, WIDTH = 4, 8
HIDDEN = HEADS * WIDTH
BOTH = st.sampled_from([attention.REWRITE, multi_head_attention.REWRITE])
MASKS = ["none", "added", "causal", "infinite", "filled", "with bias", "twice"]


def split(net, x, heads=HEADS):
    y = net.linear(x, HIDDEN, heads * WIDTH)
    return net.transpose(net.reshape(y, net.size(y, 0), net.size(y, 1), -1, WIDTH), 0, 2, 1, 3)


def merged(net, x):
    y = net.transpose(x, 0, 2, 1, 3)
    return net.reshape(y, net.size(y, 0), net.size(y, 1), HIDDEN)


def repeated(net, x, heads):
    batch, tokens = net.size(x, 0), net.size(x, 2)
    sizes = net.shape(batch, heads, HEADS // heads, tokens, WIDTH)
    return net.reshape(
        net.op("Expand", net.along("Unsqueeze", x, 2), sizes), batch, HEADS, tokens, WIDTH
    )


def positions(net, x):
    count = net.along("Squeeze", net.size(x, 1), 0)
    return net.op("Range", net.constant(0, np.int64), count, net.constant(1, np.int64))


def tables(net, x, by_batch=False, equal_halves=True):
    places = net.along("Unsqueeze", net.op("Cast", positions(net, x), to=1), 0, 2)
    if by_batch:
        places = net.op("Add", places, net.slice(x, 2, 0, 1))
    first, second = (net.op("Mul", places, net.weight(WIDTH // 2)) for _ in range(2))
    angles = net.op("Concat", first, first if equal_halves else second, axis=-1)
    return [net.along("Unsqueeze", net.op(op, angles), 1) for op in ("Cos", "Sin")]


def rotated(net, x, cos, sin, by_split=False):
    half = WIDTH // 2
    halves = (
        net.split(x, -1, half, half)
        if by_split
        else [net.slice(x, 3, 0, half), net.slice(x, 3, half)]
    )
    turned = net.op("Concat", net.op("Neg", halves[1]), halves[0], axis=-1)
    return net.op("Add", net.op("Mul", x, cos), net.op("Mul", turned, sin))


def masked(net, scores, kind, x, length, fill=LOWEST):
    if kind == "none":
        return scores
    mask = net.input("mask", "b", length, dtype=onnx.TensorProto.INT64)
    keep = net.along("Unsqueeze", net.op("Cast", mask, to=9), 1, 2)
    if kind == "filled":
        return net.op("Where", net.op("Not", keep), net.constant(fill), scores)
    if kind == "with bias":
        scores = net.op("Add", net.weight(HEADS, 1, 1), scores)
    if kind in ("causal", "infinite", "twice"):
        queries = net.along("Unsqueeze", positions(net, x), 1)
        earlier = net.op("Not", net.op("Greater", positions(net, mask), queries))
        if kind == "twice":
            scores = net.op("Where", earlier, scores, net.constant(fill))
        else:
            keep = net.op("And", keep, earlier)
    fill = -np.inf if kind == "infinite" else fill
    return net.op("Add", scores, net.op("Where", keep, net.constant(0), net.constant(fill)))


def block(net, mask="added", keys="plain", shared=HEADS, cross=False, turned=False, fill=LOWEST):
    """Returns the merged result, and the probabilities."""
    x = net.input("x", "b", "s", HIDDEN)
    source = net.input("source", "b", "t", HIDDEN) if cross else x
    q, k, v = split(net, x), split(net, source, shared), split(net, source, shared)
    if turned:
        q, k = rotated(net, q, *tables(net, x)), rotated(net, k, *tables(net, source))
    if shared < HEADS:
        k, v = repeated(net, k, shared), repeated(net, v, shared)
    if keys == "through 3-D":  # As the dynamo exporter writes it.
        rows = net.transpose(net.reshape(k, -1, net.size(k, 2), WIDTH), 0, 2, 1)
        k = net.reshape(rows, net.size(k, 0), HEADS, WIDTH, net.size(k, 2))
        q, k = (net.op("Mul", each, net.constant(0.6)) for each in (q, k))
        scores = net.op("MatMul", q, k)
    else:
        scores = net.op("Div", net.op("MatMul", q, net.transpose(k, 0, 1, 3, 2)), net.constant(3))
    p = net.op("Softmax", masked(net, scores, mask, x, "t" if cross else "s", fill), axis=3)
    if mask in ("infinite", "causal", "twice"):
        p = net.op("Where", net.op("IsNaN", p), net.constant(0), p)
    return merged(net, net.op("MatMul", p, v)), p


@pytest.mark.slow
@settings(max_examples=40)
@given(
    BOTH,
    OPSETS,
    st.sampled_from(MASKS),
    st.sampled_from(["plain", "through 3-D"]),
    st.sampled_from([HEADS, 2, 1]),
    st.booleans(),
    st.booleans(),
)
def test_attention_becomes_one_op(rewrite, opset, mask, keys, shared, cross, turned):
    net = Net(opset)
    ops = rewritten(net.model(block(net, mask, keys, shared, cross, turned)[0]), rewrite)
    assert ops["Attention"] + ops["MultiHeadAttention"] == 1
    assert (ops["Softmax"], ops["Transpose"], ops["RotaryEmbedding"]) == (0, 0, 2 * turned)


@settings(max_examples=10)
@given(BOTH, OPSETS)
def test_batch_and_heads_on_one_axis(rewrite, opset):
    net = Net(opset)
    x = net.input("x", "b", "s", HIDDEN)
    batch, tokens = net.size(x, 0), net.size(x, 1)
    q, k, v = (net.reshape(split(net, x), -1, tokens, WIDTH) for _ in range(3))
    scores = net.op("MatMul", q, net.transpose(k, 0, 2, 1))
    scores = masked(net, net.reshape(scores, batch, HEADS, tokens, tokens), "added", x, "s")
    p = net.op("Softmax", net.reshape(scores, -1, tokens, tokens), axis=2)
    y = merged(net, net.reshape(net.op("MatMul", p, v), batch, HEADS, tokens, WIDTH))
    ops = rewritten(net.model(y), rewrite)
    assert (ops["Softmax"], ops["Transpose"]) == (0, 0)


@settings(max_examples=10)
@given(BOTH, OPSETS)
def test_keys_and_values_from_a_cache(rewrite, opset):
    net = Net(opset)
    x, past = net.input("x", "b", "s", HIDDEN), net.input("past", "b", 2, "t", WIDTH)
    k, v = (net.op("Concat", past, split(net, x, 2), axis=2) for _ in range(2))
    scores = net.op("MatMul", split(net, x), net.transpose(repeated(net, k, 2), 0, 1, 3, 2))
    y = merged(net, net.op("MatMul", net.op("Softmax", scores, axis=3), repeated(net, v, 2)))
    sizes = [{"b": 2, "s": 3, "t": 0}, {"b": 3, "s": 1, "t": 4}]
    assert not rewritten(net.model(y, k, v), rewrite, sizes=sizes)["Softmax"]


def test_heads_that_are_interleaved_keep_their_transposes():
    net = Net()
    x = net.input("x", "b", "s", HIDDEN)
    q, k, v = (
        net.transpose(net.reshape(net.linear(x, HIDDEN, HIDDEN), 0, 0, WIDTH, HEADS), 0, 3, 1, 2)
        for _ in range(3)
    )
    p = net.op("Softmax", net.op("MatMul", q, net.transpose(k, 0, 1, 3, 2)))
    ops = rewritten(net.model(net.op("MatMul", p, v)), multi_head_attention.REWRITE)
    assert ops["MultiHeadAttention"] == 1
    assert ops["Transpose"] >= 4


def test_probabilities_that_are_an_output_rule_it_out():
    net = Net()
    assert not find_matches(net.model(*block(net)), HERE, [multi_head_attention.REWRITE])


def test_scores_filled_with_a_moderate_number_are_an_assumption():
    net = Net()
    model = net.model(block(net, "filled", fill=-1e4)[0])
    (match,) = find_matches(model, HERE, [multi_head_attention.REWRITE])
    assert "all its keys masked" in match.assumption


def test_each_spelling_says_what_it_needs():
    net = Net(17)
    rewrites = [attention.REWRITE, multi_head_attention.REWRITE]
    standard, own = find_matches(net.model(block(net)[0]), HERE, rewrites)
    assert (standard.needs, standard.opset, own.needs, own.opset) == (set(), 23, {"ort_ops"}, None)
    assert standard.rivals(own)


@settings(max_examples=12)
@given(st.sampled_from([HEADS, 2]), st.booleans(), st.booleans())
def test_the_standard_op_splits_the_heads_itself(shared, causal, with_mask):
    net = Net(23)
    x = net.input("x", "b", "s", HIDDEN)
    inputs = [split(net, x), split(net, x, shared), split(net, x, shared)]
    if with_mask:
        mask = net.op("Cast", net.input("mask", "b", "s", dtype=onnx.TensorProto.INT64), to=9)
        rows, columns = (net.along("Unsqueeze", mask, 1, axis) for axis in (2, 3))
        inputs.append(net.op("And", rows, columns))
    y = merged(net, net.op("Attention", *inputs, is_causal=causal))
    ops = rewritten(net.model(y), attention_3d.REWRITE)
    assert (ops["Attention"], ops["Transpose"], ops["Reshape"]) == (1, 0, 0)


@settings(max_examples=20)
@given(OPSETS, st.booleans(), st.booleans(), st.booleans())
def test_a_rotation_becomes_one_op_if_the_tables_repeat(opset, by_batch, by_split, equal_halves):
    net = Net(opset)
    x = net.input("x", "b", "s", HIDDEN)
    y = rotated(net, split(net, x), *tables(net, x, by_batch, equal_halves), by_split)
    assert rewritten(net.model(y), rotary.REWRITE)["RotaryEmbedding"] == equal_halves


@settings(max_examples=12)
@given(BOTH, st.sampled_from(["none", "added", "infinite"]))
def test_biases_of_keys_and_values_are_folded(rewrite, mask):
    net = Net()
    model = net.model(net.linear(block(net, mask)[0], HIDDEN, 8))
    ops = rewritten(model, rewrite, attention_biases.REWRITE)
    sums_to_one = mask == "none" or (mask == "added" and rewrite is multi_head_attention.REWRITE)
    assert ops["Add"] == (2 if sums_to_one else 3)


def test_nans_are_kept_or_named():
    net = Net()
    model = net.model(block(net, "added", fill=-np.inf)[0])
    (match,) = find_matches(model, HERE, [attention.REWRITE])
    assert "NaN" in match.assumption
    assert rewritten(model, multi_head_attention.REWRITE)["MultiHeadAttention"] == 1


@pytest.mark.parametrize("opset", [11, 20])
def test_the_width_of_the_values_stays_known_to_ort(opset):
    net = Net(opset)
    model = net.model(net.linear(block(net)[0], HIDDEN, 8))
    changed = apply_matches(model, find_matches(model, HERE, [attention.REWRITE]))
    values = find_matches(changed, HERE, [gemm.REWRITE])[2]
    assert_equal_outputs(model, apply_matches(changed, [values]))
