"""Which tensors of two models are one, and what lies between them."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import otxgraph
from otxgraph.model.examples import build_example
from tests.support import parse, save
from tests.workflows.exports import damage, layers_with_weights, scrambled
from tests.workflows.pairs import QUICK, SHORT, example, kinds, matched, to_int8

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["encoder", "cnn"])
def test_a_model_against_itself_under_other_names_has_no_rows(name, tmp_path):
    other = save(tmp_path, scrambled(build_example(name)), "other.onnx")
    pair = matched(example(tmp_path, name), other).pair
    assert pair.sites == [] and not pair.problem and not pair.weights_differ
    assert {match.evidence for match in pair.matches} <= {"inputs", "values", "topology"}


def test_names_do_not_change_the_rows_of_a_quantized_copy(tmp_path):
    a = example(tmp_path)
    b = to_int8(a)
    named = matched(a, b, dims=SHORT)
    renamed = matched(a, save(tmp_path, scrambled(onnx.load(b)), "other.onnx"), dims=SHORT)
    assert Counter(kinds(named)) == Counter(kinds(renamed))
    assert [s.before for s in named.pair.sites] == [s.before for s in renamed.pair.sites]
    assert Counter(kinds(named))["MatMul and BiasGelu to DynamicQuantizeMatMul and Gelu"] == 3
    graph = named.levels[0].graph
    for site in named.pair.sites:
        assert len({graph.by_name[name].scope.split("/")[0] for name in site.before}) == 1
    assert any("by the outputs that they give" in warning for warning in renamed.warnings)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["encoder", "cnn"])
def test_a_damaged_layer_has_the_worst_own_error(name, seed, tmp_path):
    model = build_example(name)
    layer = random.Random(seed).choice(layers_with_weights(model))
    scope = layer.name.strip("/").rpartition("/")[0]
    damage(model, layer)
    capture = matched(example(tmp_path, name), save(tmp_path, scrambled(model), "other.onnx"))
    (site,) = capture.pair.sites
    assert "other weights" in site.kind and site.own_sqnr_db < 45
    assert scope in {capture.levels[0].graph.by_name[name].scope for name in site.before}


def test_a_deep_model_is_matched_to_its_end_although_its_error_grows(tmp_path):
    depth, numbers = 24, np.random.default_rng(0)
    lines = (f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Sin(m{i})" for i in range(depth))
    text = f"g (float[16,64] h0) => (float[16,64] h{depth}) {{ {' '.join(lines)} }}"
    weights = {f"w{i}": numbers.standard_normal((64, 64), "f") / 3 for i in range(depth)}
    a = save(tmp_path, parse(text, **weights))
    pair = matched(a, save(tmp_path, scrambled(onnx.load(to_int8(a))), "other.onnx")).pair
    assert pair.output_sqnr_db < 3
    assert [site.before for site in pair.sites] == [[f"m{i}"] for i in range(depth)]
    assert all(site.own_sqnr_db > 30 for site in pair.sites)


def residual_stream(folder, seed, layers):
    """Each layer changes the stream so little that it is nearest to another layer's."""
    lines = (
        f"m{i} = MatMul(h{i}, w{i}) t{i} = Tanh(m{i}) h{i + 1} = Add(h{i}, t{i})"
        for i in range(len(layers))
    )
    text = (
        f"g (float[16,64] h0) => (float[16,64] y) {{ {' '.join(lines)} y = Neg(h{len(layers)}) }}"
    )
    numbers = np.random.default_rng(seed)
    weights = numbers.standard_normal((8, 64, 64), "f") * numbers.uniform(0, 0.01, (8, 1, 1))
    model = parse(text, **{f"w{i}": weights[layer].astype("f") for i, layer in enumerate(layers)})
    return save(folder, model, f"{seed}-{len(layers)}.onnx")


@pytest.mark.parametrize("seed", [1, 2])
def test_a_model_that_was_trained_again_is_matched_layer_by_layer(seed, tmp_path):
    pair = matched(*(residual_stream(tmp_path, each, range(8)) for each in (0, seed))).pair
    assert [(m.before, m.after) for m in pair.matches if m.before != m.after] == []
    assert [(site.before, site.after) for site in pair.sites] == [
        ([f"m{i}"],) * 2 for i in range(8)
    ]


def test_the_layers_after_a_dropped_one_are_matched_with_their_own(tmp_path):
    pair = matched(*(residual_stream(tmp_path, 0, n) for n in (range(6), [0, 1, 3, 4, 5]))).pair
    partners = {match.before: match.after for match in pair.matches}
    assert [partners.get(f"t{i}") for i in range(6)] == ["t0", "t1", None, "t2", "t3", "t4"]


def test_a_statically_quantized_cnn_is_matched_across_layouts(tmp_path):
    class Noise(quantization.CalibrationDataReader):
        samples = iter(np.random.default_rng(0).standard_normal((4, 1, 3, 96, 96), "f"))

        def get_next(self):
            return next(({"image": sample} for sample in self.samples), None)

    a = example(tmp_path, "cnn")
    quantization.quantize_static(a, tmp_path / "qdq.onnx", Noise())
    capture = matched(a, save(tmp_path, scrambled(onnx.load(tmp_path / "qdq.onnx")), "other.onnx"))
    graph = capture.levels[0].graph
    convolutions = [
        site
        for site in capture.pair.sites
        if any("Conv" in graph.by_name[n].op for n in site.before)
    ]
    assert len(convolutions) == 7
    assert all(site.evidence == "values" and site.own_sqnr_db > 15 for site in convolutions)


def test_other_weights_are_matched_by_topology_and_said(tmp_path):
    model, numbers = build_example("encoder"), np.random.default_rng(1)
    for weight in model.graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if values.dtype.kind == "f" and values.size > 8:
            weight.raw_data = numbers.permutation(values.ravel()).tobytes()
    pair = matched(example(tmp_path), save(tmp_path, model, "other.onnx"), dims=SHORT).pair
    assert pair.weights_differ and not pair.problem
    assert all(match.before == match.after for match in pair.matches)
    assert all(site.kind.endswith("other weights") for site in pair.sites)


def test_inputs_of_other_types_get_the_same_values(tmp_path):
    text = "g ({0}[N] i, {1}[N,32] x) => (float[N,32] y) {{"
    text += "e = Gather(t, i) c = Cast<to=1>(x) y = Add(e, c) }}"
    a, b = (
        save(tmp_path, parse(text.format(*types), t=(9, 32)), f"{types[0]}.onnx")
        for types in (("int64", "float"), ("int32", "double"))
    )
    capture = matched(a, b, dims={"N": 8})
    assert [(found.same, found.max_abs) for found in capture.outputs] == [(True, 0)]


def test_unrelated_models_get_a_message_and_the_whole_times(tmp_path):
    def chain(*ops):
        lines = (f"h{i + 1} = {op}(h{i})" for i, op in enumerate(ops * 4))
        text = f"g (float[8,64] h0) => (float[8,64] h{len(ops) * 4}) {{ {' '.join(lines)} }}"
        return save(tmp_path, text, f"{ops[0]}.onnx")

    pairs = {
        "unrelated": (chain("Cos", "Exp"), chain("Softmax", "Log")),
        "none of A's inputs": (example(tmp_path), example(tmp_path, "cnn")),
    }
    for words, models in pairs.items():
        result = otxgraph.explain(*models, **QUICK, output_dir=tmp_path / "out")
        assert words in result.to_dict()["pair"]["problem"]
        assert (result.levels.latency_us > 0).all() and [*result.gains.kind] == ["the whole model"]


def test_diff_matches_by_value_where_names_leave_doubt(tmp_path):
    u, v = np.random.default_rng(0).standard_normal((2, 32, 32), "f")
    text = "g (float[8,32] x) => (float[8,32] y) {{ {} r = Sin(p) s = Sin(q) y = Add(r, s) }}"
    a = save(tmp_path, parse(text.format("p = MatMul(x, u) q = MatMul(x, v)"), u=u, v=v))
    b = parse(text.format("q = Gemm<transB=1>(x, v) p = Gemm<transB=1>(x, u)"), u=u.T, v=v.T)
    q, p, *_, add = b.graph.node
    add.input.reverse()
    result = otxgraph.diff(a, save(tmp_path, scrambled(b), "other.onnx"), provider="cpu")
    rows = result.to_dict()["rewrites"]
    found = {(row["before"][0]["name"], row["after"][0]["name"], row["kind"]) for row in rows}
    assert found == {("p", p.name, "MatMul to Gemm"), ("q", q.name, "MatMul to Gemm")}
    assert any("matched by value" in warning for warning in result.warnings)
