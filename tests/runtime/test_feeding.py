"""Models shaped like real exports run on generated inputs, and those inputs make sense."""

import shlex
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import otxgraph
from otxgraph.model.prepare import prepare
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.caches import fixed_by_seed
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.inputs.sizes import other_shapes, resolve_shapes
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from tests.support import parse, save


def generate(tmp_path, model, **options):
    (tmp_path / "work").mkdir(exist_ok=True)
    return make_feed(prepare(save(tmp_path, model), tmp_path / "work"), InputOptions(**options))


def run(tmp_path, model, **options):
    with open_runner(save(tmp_path, model), RunOptions("cpu")) as runner:
        feed = feed_for(runner, InputOptions(**options))
        return feed, runner.outputs("disable", feed)[0]


def decoder(batch, new, past, total):
    return {
        "input_ids": (batch, new),
        "attention_mask": (batch, total),
        "past_key_values.0.key": (batch, 2, past, 8),
        "past_key_values.1.key": (batch, 2, past, 8),
    }


NAMINGS = [
    ("batch", "sequence_length", "past_sequence_length", "past_sequence_length + sequence_length"),
    ("batch", "sequence_length", "past_sequence_length", "past_sequence_length + 1"),
    ("batch", "sequence_length", "past_sequence_length", "total_sequence_length"),
    ("batch", "seq", "cache_len", "mask_len"),
    ("s0", "s1", "s2", "s1 + s2"),
    (None, None, None, None),
]


@pytest.mark.parametrize("names", NAMINGS)
@pytest.mark.parametrize(
    ("fixed", "sizes"),
    [
        ({}, (1, 1, 128, 129)),
        ({"input_ids": (2, 16)}, (2, 16, 128, 144)),
        ({"past_key_values.1.key": (1, 2, 0, 8)}, (1, 128, 0, 128)),
        ({"attention_mask": (1, 40)}, (1, 1, 39, 40)),
        ({"attention_mask": (1, 40), "past_key_values.0.key": (1, 2, 30, 8)}, (1, 10, 30, 40)),
    ],
)
def test_past_and_new_tokens_add_up_to_the_mask(names, fixed, sizes):
    fixed = {name: (shape, "--shape") for name, shape in fixed.items()}
    assert resolve_shapes(decoder(*names), fixed, {})[0] == decoder(*sizes)


@pytest.mark.parametrize("names", NAMINGS)
def test_a_decoder_stays_valid_at_other_sizes(names):
    assert other_shapes(decoder(*names), decoder(1, 1, 128, 129)) == decoder(2, 1, 96, 97)


SYMBOLS = [None, 4, "b", "past", "seq", "past + 1", "past + seq", "total", "2*seq", "+", "7", "²"]


@given(
    st.dictionaries(
        st.sampled_from(["input_ids", "attention_mask", "past_key", "x"]),
        st.lists(st.sampled_from(SYMBOLS), max_size=4).map(tuple),
    )
)
def test_the_assumed_sizes_as_flags_give_the_same_shapes(declared):
    shapes, assumed = resolve_shapes(declared, {}, {})
    assert resolve_shapes(declared, {}, assumed) == (shapes, {})


def test_an_encoders_mask_and_cache_are_not_the_decoders():
    declared = {
        "input_ids": ("b", "decoder_sequence_length"),
        "attention_mask": ("b", "encoder_sequence_length"),
        "past_key_values.0.decoder.key": ("b", 2, "past_decoder_sequence_length", 8),
        "past_key_values.0.encoder.key": ("b", 2, "encoder_sequence_length", 8),
    }
    shapes, _ = resolve_shapes(declared, {}, {"past_decoder_sequence_length": 7})
    assert list(shapes.values()) == [(1, 1), (1, 128), (1, 2, 7, 8), (1, 2, 128, 8)]


@pytest.mark.parametrize(("vocabulary", "frames"), [(51865, 1500), (32128, 128)])
def test_whispers_decoder_reads_a_whole_window(tmp_path, vocabulary, frames):
    text = """g (int64[1,seq] ids, float[1,encoder_sequence_length,1] states) => (float[?,?,?] y) {
      e = Gather(table, ids) y = Concat<axis=1>(e, states) }"""
    feed = generate(tmp_path, parse(text, table=(vocabulary, 1)))
    assert feed.assumed == {"seq": 128, "encoder_sequence_length": frames}


def test_multiples_and_unnamed_batches_follow_the_size_given():
    assert resolve_shapes({"a": ("2*s0",), "b": ("s0",)}, {}, {"s0": 5})[0]["a"] == (10,)
    shapes, _ = resolve_shapes({"age": (None, 1), "city": (None,)}, {}, {"age[0]": 9})
    assert shapes == {"age": (9, 1), "city": (9,)}


@pytest.mark.parametrize(("past", "switch"), [(20, True), (0, False)])
def test_positions_and_lengths_follow_the_past(tmp_path, past, switch):
    text = """g (int64[b,seq] input_ids, int64[b,seq] position_ids, int64[seq] cache_position,
      float[b,2,past,8] key, bool[1] use_cache_branch, int32[1] past_sequence_length,
      int32[1] total_seq_len) => (float y) { y = Neg(key) }"""
    values = generate(tmp_path, text, dims={"past": past, "seq": 2}).values
    assert [np.ravel(values[name]).tolist() for name in list(values)[1:] if name != "key"] == [
        [past, past + 1],
        [past, past + 1],
        [switch],
        [past],
        [past + 2],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("batch", "past"), [(1, 5), (3, 300)])
def test_a_decoder_fills_its_own_cache(tmp_path, batch, past):
    text = """g (int64[b,seq] input_ids, int64[b,seq] position_ids, float[b,past,1] past_key)
      => (float[?,?,?] present_key) { at = Gather(table, position_ids)
      present_key = Concat<axis=1>(past_key, at) }"""
    model = parse(text, table=np.arange(400, dtype="f")[:, None])
    feed, outputs = run(tmp_path, model, dims={"b": batch, "past": past})
    keys = outputs["present_key"][..., 0]
    assert keys.shape == (batch, past + 1) and (keys == keys[0]).all() and keys[0, -1] == past
    assert keys[0, :past][:128].tolist() == list(range(min(past, 128))) and keys[0, 1:].all()
    assert feed.inputs[2].values.startswith("the model's own")
    rounded = replace(feed, values=feed.values | {"past_key": feed.values["past_key"] + 1e-4})
    assert all(map(np.array_equal, fixed_by_seed(feed), fixed_by_seed(rounded)))
    real = {"past_key": np.full((1, 4, 1), 7, "f")}
    assert (run(tmp_path, model, given=real)[0].values["past_key"] == 7).all()


def test_the_mask_places_a_token_after_a_cache_of_fixed_size(tmp_path):
    text = """g (int64[1,1] position_ids, int64[1,32] attention_mask, float[1,2,31,8] past_key)
      => (float y) { y = Neg(past_key) }"""
    assert generate(tmp_path, text).values["position_ids"].tolist() == [[31]]


def test_group_query_attention_is_told_the_true_lengths(tmp_path):
    model = parse("""g (float[1,seq,32] q, float[1,seq,16] k, float[1,1,past,16] past_k,
      int32[1] last, int32 all) => (float[1,seq,32] y, float[1,1,?,16] pk, float[1,1,?,16] pv) {
      y, pk, pv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>
        (q, k, k, past_k, past_k, last, all) }""")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    feed, outputs = run(tmp_path, model)
    assert (feed.values["last"].tolist(), feed.values["all"].tolist()) == ([128], 129)
    assert np.array_equal(outputs["pk"][0, 0, 128], feed.values["k"][0, 0])


def test_a_length_is_that_of_the_open_axis(tmp_path):
    text = "g (float[b,80,time] audio, int64[b] length) => (float y) { y = Neg(audio) }"
    assert generate(tmp_path, text, dims={"time": 300}).values["length"].tolist() == [300]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "weights", "sizes"),
    [
        (  # Whisper's encoder: two sizes, one of them behind a stride.
            """g (float[batch,features,frames] x) => (float[?,?,?] y) {
              c = Conv<strides=[2], pads=[1,1]>(x, w) y = Add(c, table) }""",
            {"w": (4, 80, 3), "table": (4, 150)},
            {"batch": 1, "features": 80, "frames": 300},
        ),
        (  # CLIP's text encoder: fewer positions than are assumed.
            """g (float[batch,seq,4] x) => (float[?,?,?] y) { n = Shape<start=1, end=2>(x)
              p = Slice(table, zero, n) y = Add(x, p) }""",
            {"table": (77, 4), "zero": np.array([0])},
            {"batch": 1, "seq": 77},
        ),
        (  # A vision transformer: patches, and one more token.
            """g (float[batch,channels,height,width] x) => (float[?,?,?] y) {
              c = Conv<strides=[16,16]>(x, w) f = Reshape(c, flat) t = Concat<axis=2>(token, f)
              y = Add(t, table) }""",
            {
                "w": (2, 1, 16, 16),
                "flat": np.array([0, 0, -1]),
                "token": (1, 2, 1),
                "table": (577,),
            },
            {"batch": 1, "channels": 1, "height": 384, "width": 384},
        ),
        (  # Traced at one batch size.
            "g (float[batch,6] x) => (float[?,?,?] y) { y = Reshape(x, shape) }",
            {"shape": np.array([8, 2, 3])},
            {"batch": 8},
        ),
    ],
)
def test_sizes_that_the_weights_fix_are_found(tmp_path, text, weights, sizes):
    assert run(tmp_path, parse(text, **weights))[0].assumed == sizes


def test_a_given_size_is_never_changed_and_the_error_can_be_pasted(tmp_path):
    model = parse("g (float[?,n] x) => (float[?,?] y) { y = MatMul(x, w) }", w=(5, 2))
    with open_runner(save(tmp_path, model), RunOptions("cpu")) as runner:
        feed = feed_for(runner, InputOptions({"n": 4}))
        with pytest.raises(otxgraph.OtxgraphError) as failure:
            runner.outputs("disable", feed)
        message = str(runner.baseline_error(failure.value, feed))
    assert feed.inputs[0].shape == (1, 4)
    assert shlex.split(message.rpartition("(")[2].partition(")")[0]) == ["--dim", "x[0]=1"]


def test_each_column_gets_its_own_categories(tmp_path):
    cities = [f"city {n}" for n in range(400)]  # More than the graph keeps of an attribute.
    text = f"""g (string[?,1] city, string[?,2] rest, int64[?,1] code)
      => (float[?,?,?] a, float[?,?,?] b, int64[?,?] c, float[?,?,?] d) {{
      all = Concat<axis=1>(city, rest) p = Gather<axis=1>(all, first)
      q = ai.onnx.ml.ArrayFeatureExtractor(all, last) r = Slice(all, one, last, one)
      a = ai.onnx.ml.OneHotEncoder<cats_strings={str(cities).replace("'", '"')}, zeros=0>(p)
      b = ai.onnx.ml.OneHotEncoder<cats_strings=["f", "m"], zeros=0>(q)
      c = ai.onnx.ml.LabelEncoder<keys_strings=["x", "y"], values_int64s=[5, 6]>(r)
      d = ai.onnx.ml.OneHotEncoder<cats_int64s=[10, 20], zeros=0>(code) }}"""
    indices = {"first": np.array([0]), "one": np.array([1]), "last": np.array([2])}
    _, outputs = run(tmp_path, parse(text, **indices), dims={"city[0]": 50})
    assert [outputs[name].sum() for name in "abd"] == [50, 50, 50]
    assert set(outputs["c"].flat) == {5, 6}


def test_numbers_fall_where_the_scaler_and_the_trees_expect_them(tmp_path):
    text = """g (float[n,2] x, float[n,2] z) => (float[n,2] s, float[n,1] t) {
      s = ai.onnx.ml.Scaler<offset=[40.0, -900.0], scale=[0.1, 2.0]>(x)
      t = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0],
        nodes_nodeids=[0,1,2], nodes_featureids=[1,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"],
        nodes_values=[500.0,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],
        target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0],
        target_weights=[0.0,1.0]>(z) }"""
    _, outputs = run(tmp_path, text, dims={"n": 2000})
    assert np.allclose([outputs["s"].mean(0), outputs["s"].std(0)], [[0, 0], [1, 1]], atol=0.1)
    assert 0.4 < outputs["t"].mean() < 0.6


def test_a_malformed_pipeline_is_for_ort_to_refuse(tmp_path):
    text = "g (float[1,2] x) => (float[1,2] y) { y = ai.onnx.ml.Scaler<offset=1, scale=2>(x) }"
    with pytest.raises(otxgraph.OtxgraphError, match="cannot load it"):
        otxgraph.check(save(tmp_path, text), provider="cpu")


def test_a_text_is_made_of_the_vocabulary_and_a_map_of_its_keys(tmp_path):
    model = parse("""g (string[1] text, float d) => (float[?,?] counts, float[?,?] row) {
      words = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z]+">(text)
      counts = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
        ngram_counts=[0], ngram_indexes=[0,1], pool_strings=["red", "green"]>(words)
      row = ai.onnx.ml.DictVectorizer<string_vocabulary=["p", "q", "r"]>(d) }""")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    scalar = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[1].type.CopyFrom(helper.make_map_type_proto(TensorProto.STRING, scalar))
    feed, outputs = run(tmp_path, model)
    assert outputs["counts"].sum() == len(feed.values["text"][0].split()) > 1
    assert outputs["row"].shape == (1, 3) and outputs["row"].all()
    with pytest.raises(otxgraph.OtxgraphError, match="--shape d: that input is a map"):
        generate(tmp_path, onnx.load(tmp_path / "model.onnx"), shapes={"d": (3,)})
