"""Every form of inputs gives the same feed as arrays by name, and generated ones suit the model."""

import base64
import io
import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.model.prepare import prepare
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from tests.support import parse, save

TWO = "g (float[n,3] x, int64[n] i) => (float[n,3] y) { y = Gather(x, i) }"
ARRAYS = {"x": np.arange(6, dtype="f").reshape(2, 3), "i": np.array([1, 0])}
SEQUENCE = "g (seq(float[n]) s) => (float[m] y) { y = ConcatFromSequence<axis = 0>(s) }"
MAP = """g (map(int64, float) d) => (float[1,2] y) {
    y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 7]>(d) }"""


def feed(folder, model, given=None):
    (folder / "work").mkdir(exist_ok=True)
    return make_feed(prepare(save(folder, model), folder / "work"), InputOptions(given=given))


def run(folder, values):
    session = ort.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    return session.run(None, values)[0]


def encoded(array):
    np.save(buffer := io.BytesIO(), array)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}


@pytest.fixture
def files(tmp_path):
    for folder in ("case/test_data_set_0", "unnamed", "arrays", "iterations"):
        (tmp_path / folder).mkdir(parents=True)
    for number, (name, array) in enumerate(ARRAYS.items()):
        named = numpy_helper.from_array(array, name)
        onnx.save_tensor(named, tmp_path / f"case/test_data_set_0/input_{1 - number}.pb")
        onnx.save_tensor(named, tmp_path / f"case/test_data_set_0/output_{number}.pb")
        onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"unnamed/input_{number}.pb")
        np.save(tmp_path / f"arrays/{name}.npy", array)
    first = {name: encoded(array) for name, array in ARRAYS.items()}
    (tmp_path / "polygraphy.json").write_text(json.dumps([first, {}]), "utf-16")
    (tmp_path / "iterations/0000000000.json").write_text(json.dumps(first))
    (tmp_path / "plain.json").write_text(json.dumps({k: v.tolist() for k, v in ARRAYS.items()}))
    return tmp_path


@pytest.mark.parametrize(
    "path",
    """case case/test_data_set_0 unnamed arrays polygraphy.json iterations plain.json
    arrays/x.npy unnamed/input_1.pb case/test_data_set_0/input_0.pb""".split(),
)
def test_a_form_gives_the_same_values(path, files):
    made = feed(files, TWO, files / path)
    given = [fed for fed in made.inputs if fed.values.startswith("given")]
    assert len(given) == (1 if path.endswith((".npy", ".pb")) else 2)
    assert ("first of 2" in given[0].values) == (path == "polygraphy.json")
    for fed in given:
        np.testing.assert_array_equal(made.values[fed.name], ARRAYS[fed.name], strict=True)


def test_one_array_is_the_only_input_or_must_say_which(tmp_path):
    np.save(file := tmp_path / "cat.npy", ARRAYS["x"])
    one = "g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }"
    assert feed(tmp_path, one, file).values["x"].tolist() == ARRAYS["x"].tolist()
    with pytest.raises(OtxgraphError, match=r"does not say which input it is\. The model has x, i"):
        feed(tmp_path, TWO, file)


def test_sequences(tmp_path):
    parts = [np.array([1, 2], "f"), np.array([3], "f")]
    np.savez(tmp_path / "s.npz", **{"s[0]": parts[0], "s[1]": parts[1]})
    (tmp_path / "input_0.pb").write_bytes(numpy_helper.from_list(parts).SerializeToString())
    (tmp_path / "s.json").write_text('{"s": [[1, 2], [3]]}')
    files = [tmp_path / name for name in ("s.npz", "input_0.pb", "s.json")]
    for given in [{"s": parts}, {"s": np.array([1, 2, 3])}, {"s": [1, 2, 3]}, *files]:
        assert run(tmp_path, feed(tmp_path, SEQUENCE, given).values).tolist() == [1, 2, 3]
    assert otxgraph.check(tmp_path / "model.onnx", inputs={"s": parts}).verdict == "same"


def test_maps(tmp_path):
    proto = numpy_helper.from_dict({7: np.array(0.5, "f")})
    (tmp_path / "d.pb").write_bytes(proto.SerializeToString())
    (tmp_path / "d.json").write_text('{"d": {"7": 0.5}}')
    for given in [{"d": {7: 0.5}}, tmp_path / "d.pb", tmp_path / "d.json"]:
        assert run(tmp_path, feed(tmp_path, MAP, given).values).tolist() == [[0, 0.5]]
    assert otxgraph.check(tmp_path / "model.onnx", inputs={"d": {7: 0.5}}).verdict == "same"


def test_bad_values_are_named(tmp_path):
    external = onnx.TensorProto(name="x", data_type=1, dims=[1, 3], data_location=1)
    contents = {
        "cut.npy": b"\x93NUMPY\x01",
        "noise.pb": b"\xff\xff\xff",
        "external.pb": external.SerializeToString(),
        "cut.json": b'[{"x": ',
        "torch.json": b'[{"x": {"tensor": "", "polygraphy_class": "Tensor"}}]',
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "empty").mkdir()
    for model, given, said in [
        (TWO, "cut.npy", "holds no plain array"),
        (TWO, "noise.pb", "as ONNX saves one"),
        (TWO, "external.pb", "in another file"),
        (TWO, "cut.json", "is not valid JSON"),
        (TWO, "torch.json", "holds Polygraphy's Tensor"),
        (TWO, "empty", "holds no input_0.pb"),
        (TWO, {"x": [[1], [2, 3]]}, "x is not one tensor"),
        (TWO, {"x": {"a": 1}}, "x holds a dict"),
        (MAP, {"d": [1]}, "d is a map"),
        (MAP, {"d": {"a": 1}}, "key of the wrong type"),
    ]:
        with pytest.raises(OtxgraphError, match=said):
            feed(tmp_path, model, tmp_path / given if isinstance(given, str) else given)


@pytest.mark.parametrize(
    ("declared", "body", "shape"),
    [
        ("float[a,k,d,3]", "y = Neg(x)", (1, 224, 224, 3)),
        ("float[?,?,?,1]", "y = Neg(x)", (1, 224, 224, 1)),
        ("float[a,k,d,e]", "s = Add(x, x) y = Transpose<perm = [0,3,1,2]>(s)", (1, 224, 224, 3)),
        ("uint8[?,?,3]", "y = Cast<to = 1>(x)", (224, 224, 3)),
        ("float[a,k,d,e]", "y = Neg(x)", (1, 3, 224, 224)),
        ("float[a,k,3]", "y = Neg(x)", (1, 128, 3)),
    ],
)
def test_an_image_has_its_channels_where_the_model_has_them(declared, body, shape, tmp_path):
    made = feed(tmp_path, f"g ({declared} x) => (float[] y) {{ {body} }}")
    assert made.values["x"].shape == shape


@pytest.mark.parametrize("to", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT64])
def test_text_that_is_cast_holds_numbers(to, tmp_path):
    text = (
        f"g (string[n,2] t) => (float y) {{ c = Gather<axis = 1>(t, at) y = Cast<to = {to}>(c) }}"
    )
    model = parse(text, at=[1])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", to, None))
    values = feed(tmp_path, model).values
    assert run(tmp_path, values).item() == float(values["t"][0, 1])


def test_the_input_whose_values_do_not_suit_is_named(tmp_path):
    text = """g (float[n,6] x, int64[2] size, int64[1] other) => (float[a,b] y, int64[1] z) {
        y = Reshape(x, size) z = Neg(other) }"""
    with pytest.raises(OtxgraphError, match="The values of 'size' were generated"):
        otxgraph.check(save(tmp_path, text), provider="cpu")
