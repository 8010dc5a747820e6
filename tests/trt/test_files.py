import gzip
import json

import pytest

import otxgraph
from otxgraph import OtxgraphError, trt
from otxgraph.common.reading import read_head
from otxgraph.profiles.formats import is_tensorrt
from otxgraph.trt.readers.join import find_files, read_engine, read_engines
from tests.support import DATA, cli, shared
from tests.trt.engines import A100, FP16, INT8, cookbook, layer, profile_text, write

RESNET50 = "traces/trt/resnet50-int8-trt86/resnet50-int8.engine"
CHAIN = [layer("a", "x", "t"), layer("b", "t", "u"), layer("c", "u", "y")]


@pytest.mark.parametrize(
    ("name", "layers", "with_metadata", "samples", "total_ms"),
    [
        ("trex-resnet-a100/fp16", 36, 0, 1, 1.016832),
        ("trex-resnet-a100/fp32", 32, 0, 1, 2.123776),
        ("trex-resnet-a100/qat", 37, 0, 1, 1.095680),
        ("trex-resnet-a100/qat-residual", 26, 0, 1, 0.731136),
        ("trex-resnet-a100/qat-residual-qgap", 24, 0, 1, 0.672768),
        ("trex-mobilenet/mobilenet.qat.onnx.engine.graph.json", 73, 0, 6610, 0.470389),
        ("trex-mobilenet/mobilenet_v2_residuals.qat.onnx.engine.graph.json", 58, 0, 8657, 0.355921),
        ("resnet50-int8-trt86", 59, 57, 6402, 0.452655),
    ],
)
def test_recorded_engines_give_their_figures(name, layers, with_metadata, samples, total_ms):
    files = find_files(shared(f"traces/trt/{name}"))
    engine = read_engine(files)
    assert sum(bool(row.onnx_names) for row in engine.layers) == with_metadata
    assert engine.samples == samples
    assert any("single-sample" in warning for warning in engine.warnings) == (samples == 1)
    for given in (files, files[1:2]):
        result = otxgraph.trace(*given).to_dict()
        assert (result["format"], result["kernels"]) == ("tensorrt", layers)
        assert result["kernel_us"] == pytest.approx(total_ms * 1000, abs=1e-3)
        on_nodes = sum(node["device_us"] or 0 for node in result["nodes"])
        inserted = sum(row.time_us for row in engine.layers if row.serves)
        assert on_nodes + inserted == pytest.approx(result["kernel_us"])
        assert not [node for node in result["nodes"] if node["name"].endswith(".weight")]


@pytest.mark.parametrize(
    ("name", "runs", "ms"), [("fp16", 3698, 0.862354), ("fp32", 1600, 1.998202)]
)
def test_timing_files(name, runs, ms):
    engine = read_engine([shared(f"{A100}/{name}/resnet.onnx.engine.timing.json")])
    assert (len(engine.compute_us), engine.latency_us) == (runs, pytest.approx(ms * 1000, abs=1e-3))


def test_every_recorded_file_is_recognised_and_no_other():
    traces = shared("traces")
    for path in [*filter(lambda p: p.is_file(), traces.rglob("*")), *DATA.glob("*.gz")]:
        assert is_tensorrt(read_head(path)) == (traces / "trt" in path.parents), path


def test_a_profile_log_gives_the_metadata_that_was_recorded_with_it():
    found = trt.log(shared(f"{RESNET50}.profile.log"))
    for section, values in json.loads(
        shared(f"{RESNET50}.profile.metadata.json").read_text()
    ).items():
        assert values.items() <= found[section].items()
    assert found["performance_summary"]["GPU Compute Time"][2] == 0.292246
    assert (found["lines"], found["tensorrt_version"], found["passed"]) == (1207, "8.6.1", True)


def test_tensorrt_10_logs():
    build, dump, profile = (trt.log(cookbook(f"result-0{n}.log")) for n in (2, 4, 5))
    assert [log["lines"] for log in (build, dump, profile)] == [4713, 169, 102]
    assert build["build_options"]["Precision"] == "FP32+FP16"
    assert build["build_options"]["Input(s)s format"] == "fp32:CHW"
    assert build["device_information"]["Selected Device"] == "NVIDIA H100 PCIe"
    assert (build["build_s"], len(build["layers"])) == (24.4854, 6)
    assert (profile["profile"]["iterations"], len(profile["profile"]["layers"])) == (18362, 15)


def test_dumped_layers_equal_exported_ones():
    exported = read_engine([cookbook("model-trained-exportLayerInfo.log")])
    dumped = read_engine([cookbook("result-04.log")])
    assert (len(exported.layers), sum(bool(x.onnx_names) for x in exported.layers)) == (9, 8)
    both = read_engine([cookbook("model-trained-exportLayerInfo.log"), cookbook("result-04.log")])
    assert "two builds: 'node_conv2d_1 + node_relu_1'" in both.warnings[0]
    for row in (*dumped.layers, *exported.layers):
        row.tactic = row.tactic[:20]
    assert (dumped.layers, dumped.bindings) == (exported.layers, exported.bindings)


def test_kernels_add_up_in_their_myelin_regions():
    engine = read_engine([cookbook("result-02.log"), cookbook("result-05.log")])
    assert engine.layers[0].time_us == pytest.approx((31.40 + 193.50) / 18.362)
    assert engine.layer_us == pytest.approx(83.3, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("command", [["trace"], ["trt", "draw", "-o", "out"], ["trt", "layers"]])
def test_the_mismatched_tensorrt_10_pair_is_refused(command, tmp_path):
    files = cookbook("model-trained-exportLayerInfo.log"), cookbook("result-05.log")
    done = cli(*command, *files, cwd=tmp_path)
    assert done.returncode == 2
    for part in (*map(str, files), "different engines", "9 layers and the profile 15"):
        assert part in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "names",
    [
        ("fp32/resnet.onnx.engine.graph.json", "fp16/resnet.onnx.engine.profile.json"),
        ("fp32/resnet.onnx.engine.timing.json", "fp16/resnet.onnx.engine.profile.metadata.json"),
    ],
)
def test_files_of_two_precisions_are_refused(names):
    with pytest.raises(OtxgraphError, match="different engines"):
        read_engine([shared(f"{A100}/{name}") for name in names])


def test_the_files_of_several_engines_are_sorted_by_name():
    engines = read_engines(sorted(shared(A100).glob("fp*/*")))
    assert [(len(e.layers), len(e.compute_us)) for e in engines] == [(36, 3698), (32, 1600)]


def test_times_join_by_name_and_missing_is_not_zero(tmp_path):
    engine = read_engine(find_files(write(tmp_path, CHAIN, [("c", 3), ("a", 1)])))
    assert [row.time_us for row in engine.layers] == [1, None, 3]
    assert "no time for 1 of the layers, such as 'b'" in engine.warnings[0]


def test_equal_length_does_not_make_a_join(tmp_path):
    with pytest.raises(OtxgraphError, match="such as 'd'"):
        read_engine(find_files(write(tmp_path, CHAIN, [("a", 1), ("b", 1), ("d", 1)])))


def test_a_profile_without_a_needed_reformat_is_of_another_engine(tmp_path):
    copy = layer("Reformatting CopyNode for Input Tensor 0 to a", "w", "x", "Reformat")
    with pytest.raises(OtxgraphError, match="only in the layer list"):
        read_engine(find_files(write(tmp_path, [copy, *CHAIN], [("a", 1), ("b", 1), ("c", 1)])))


def test_repeated_names_stay_apart(tmp_path):
    result = trt.layers(write(tmp_path, [layer("a", "x", "t"), layer("a", "t", "y")], [1, 2]))
    assert result.layers[["name", "time_us"]].values.tolist() == [["a", 1], ["a#2", 2]]
    assert "share a name" in result.warnings[0]


def test_the_optimization_profile_that_ran_is_used(tmp_path):
    layers = [layer("a", "x", "y"), layer("a [profile 1]", "x", "y", form=FP16)]
    engine = read_engine(find_files(write(tmp_path, layers, [("a [profile 1]", 5)])))
    assert [(row.precision, row.time_us) for row in engine.layers] == [("float16", 5)]
    assert "number 1" in engine.warnings[0]


def test_a_list_without_detail_is_named_and_still_mapped(tmp_path):
    result = trt.layers(write(tmp_path, ["Conv_0 + Relu_1", "Gemm_2"], [4, 2]))
    assert "without detail" in result.warnings[0]
    assert result.rewrites["kind"].tolist() == ["Conv+Relu", "Gemm"]


def test_tensorrt_11_splits_the_format_and_renames_the_bindings(tmp_path):
    port = {"Dimensions": [-1, 8], "Datatype": "Int8", "Format": "(NHWC) Channel major format"}
    row = layer("a", "", "") | {"Inputs": [port | {"Name": "x"}], "Outputs": [port | {"Name": "y"}]}
    path = tmp_path / "layers.json"
    path.write_text(json.dumps({"Layers": [row], "I/O Tensors": [{"Name": "x"}, {"Name": "y"}]}))
    engine = read_engine([path])
    found = engine.layers[0].inputs[0]
    assert (found.shape, found.dtype, found.layout) == ((None, 8), "int8", "HWC")
    assert engine.bindings == ["x", "y"]


def test_unescaped_names_and_separators(tmp_path):
    names = ['say "hi"', "a\\b", "x[0]"]
    rows = [layer(names[0], "x", "t", form=INT8, onnx=names), layer(names[1], "t", "y")]
    rows[1]["Metadata"] = "[ONNX Layer: f | Local Function: g]"
    graph = write(tmp_path, rows, [1, 2])
    graph.write_text(graph.read_text().replace("\\u001f", "\x1e"))
    first, second = read_engine(find_files(graph)).layers
    assert (list(first.onnx_names), first.time_us, first.inputs[0].layout) == (names, 1, "CHW32")
    assert (second.onnx_names, second.time_us) == (("f",), 2)


def test_the_table_of_tensorrt_8_4_has_names_first(tmp_path):
    rows = [
        "=== Profile (10 iterations ) ===",
        "        Layer   Time (ms)   Avg. Time (ms)   Median Time (ms)   Time %",
        "  Conv_0 + 12        0.12           0.0123             0.0120    100.0",
        "        Total        0.12           0.0123             0.0120    100.0",
    ]
    path = tmp_path / "old.log"
    path.write_text("".join(f"[01/02/2022-10:00:00] [I] {row}\n" for row in rows))
    assert trt.log(path)["profile"]["layers"] == [{"name": "Conv_0 + 12", "time_us": 12.3}]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: json.dumps(json.loads(text)[::-1], indent=2, sort_keys=True).encode(),
    ],
)
def test_a_profile_saved_again_reads_the_same(encode, tmp_path):
    (tmp_path / "p").write_bytes(encode(profile_text([("é", 1.5), ("b", 2)])))
    engine = read_engine([tmp_path / "p"])
    assert ({x.name: x.time_us for x in engine.layers}, engine.samples) == ({"é": 1.5, "b": 2}, 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("hello", "is not a layer list"),
        ('{"Layers": [{"Name": "a"', "cut off"),
        ('{"Layers": []}', "no layers"),
        ('{"Layers": [{"LayerType": "x"}]}', "missing required field `Name`"),
        ('{"Layers": [{"Name": null}]}', "got `null` - at `..Name`"),
        ('{"Layers": [3]}', "not as trtexec wrote it"),
        ('[{"count": 0}]', "no layer times"),
        ('[{"name": "a", "averageMs": NaN}]', "a time of nan"),
        ("[I] === Profile (3 iterations ) ===\nTime\n 1.0 1.0 1.0 9.0   a", "no Total row"),
        ("&&&& RUNNING TensorRT.trtexec # a\n&&&& RUNNING TensorRT.trtexec # b", "several runs"),
    ],
)
def test_bad_files_are_named(text, message, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(OtxgraphError, match=f"bad.json: .*{message}"):
        read_engine([tmp_path / "bad.json"])
