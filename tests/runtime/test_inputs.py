import numpy as np
import onnx
import pytest

from otxgraph import OtxgraphError
from otxgraph.model.prepare import prepare
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.inputs.sizes import resolve_shapes
from tests.support import parse, save

TEXT = """g (int64[batch,seq] ids, int32[batch,seq] types, int64[batch,seq] attention_mask,
  int64[batch,seq] position_ids, int64[batch] input_lengths, bool[batch,seq] flags,
  float16[batch,3,?,?] image, uint8[9,9] pixels, string[2] words) => (float y) {
  flat = Flatten(ids) e = Gather(table, flat) t = Gather<axis=1>(table, types) y = Add(e, t) }"""


@pytest.fixture
def feed(tmp_path):
    (tmp_path / "work").mkdir()
    model = prepare(save(tmp_path, parse(TEXT, table=(50, 7))), tmp_path / "work")
    return lambda **options: make_feed(model, InputOptions(**options))


def test_generated_values_are_valid(feed):
    made = feed(dims={"seq": 1000})
    values = made.values
    assert (values["ids"].min(), values["ids"].max(), values["types"].max()) == (0, 49, 6)
    assert values["attention_mask"].all() and 0 < values["flags"].mean() < 1
    assert values["position_ids"].tolist() == [list(range(1000))]
    assert values["input_lengths"].tolist() == [1000]
    assert [values[name].dtype for name in ("types", "flags", "image", "pixels")] == [
        "int32",
        "bool",
        "float16",
        "uint8",
    ]
    assert made.assumed == {"batch": 1, "image[2]": 224, "image[3]": 224}


def test_the_seed_decides(feed):
    assert np.array_equal(feed(seed=1).values["ids"], feed(seed=1).values["ids"])
    assert not np.array_equal(feed(seed=1).values["ids"], feed(seed=2).values["ids"])


def test_given_values_and_shapes_size_the_other_inputs(feed, tmp_path):
    np.savez(tmp_path / "in.npz", ids=np.full((2, 5), 3, "int32"))
    made = feed(given=tmp_path / "in.npz", shapes={"image": (2, 3, 8, 8)})
    assert (made.values["ids"].dtype, made.values["ids"].sum()) == ("int64", 30)
    assert (made.values["types"].shape, made.values["image"].shape, made.assumed) == (
        (2, 5),
        (2, 3, 8, 8),
        {},
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"bach": 2}}, "--dim bach: .* It has batch, seq"),
        ({"dims": {"seq": -1}}, "--dim seq=-1"),
        ({"dims": {"seq": 10**12}}, "Use smaller sizes"),
        ({"shapes": {"ids": (-1, 2)}}, "cannot be negative"),
        ({"dims": {"seq": 10**8}}, "most of all 'ids' .1x100000000.. At most 2 GiB"),
        ({"shapes": {"idz": (1, 2)}}, "--shape: .* no input 'idz'"),
        ({"shapes": {"pixels": (9, 8)}}, "--shape: pixels is 9x8 there, but the model takes 9x9"),
        ({"shapes": {"ids": (2,)}}, "takes batchxseq"),
        (
            {"shapes": {"ids": (2, 3)}, "dims": {"batch": 4}},
            "batch=2, but --dim .* says 4",
        ),
        ({"given": {"ids": [[0.5]]}}, "do not fit int64"),
        ({"given": "absent.npz"}, r"--inputs absent\.npz: no such file"),
        ({"given": __file__}, r"is in no format of inputs"),
    ],
)
def test_bad_flags_are_named(feed, options, message):
    with pytest.raises(OtxgraphError, match=message):
        feed(**options)


def test_pickled_arrays_are_refused(feed, tmp_path):
    np.savez(tmp_path / "in.npz", words=np.array([{}, {}], object))
    with pytest.raises(OtxgraphError, match="plain arrays"):
        feed(given=tmp_path / "in.npz")


@pytest.mark.parametrize("total", ["past_sequence_length + 1", "total_sequence_length"])
def test_a_decoders_mask_covers_its_past_and_the_new_token(total):
    declared = {
        "ids": ("b", "sequence_length"),
        "mask": ("b", total),
        "key": ("b", 2, "past_sequence_length", 8),
    }
    shapes, _ = resolve_shapes(declared, {}, {"past_sequence_length": 20})
    assert shapes == {"ids": (1, 1), "mask": (1, 21), "key": (1, 2, 20, 8)}


def test_an_unknown_rank_asks_for_a_shape(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, None))
    (tmp_path / "work").mkdir()
    with pytest.raises(OtxgraphError, match="--shape x="):
        make_feed(prepare(save(tmp_path, model), tmp_path / "work"), InputOptions())
