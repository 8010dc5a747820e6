"""`trace` on profiles that the real ORT writes here."""

import gzip
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.model.examples import build_example
from tests.support import DATA, cli, parse, save

# As a user would record: ORT is given the file itself, unnamed nodes and all.
RECORD = """
import os, sys, numpy, onnxruntime as ort
for job in sys.argv[1:]:
    model, level, size, stem = job.split()
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, "ORT_" + level)
    options.enable_profiling, options.intra_op_num_threads = True, 1
    options.optimized_model_filepath, options.log_severity_level = stem + ".onnx", 3
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", stem + ".data")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {
        i.name: numpy.ones([d if isinstance(d, int) else int(size) for d in i.shape],
                           "int64" if "int64" in i.type else "float32")
        for i in session.get_inputs()}
    for _ in range(6):
        session.run(None, feed)
    os.replace(session.end_profiling(), stem + ".json")
    if os.path.exists(stem + ".data"):
        os.remove(stem + ".data")
"""
LOOP = """g (float[2] x) => (float[2] y) {
  n = Constant <value = int64 {3}> ()
  a = Neg(x)
  y = Loop(n, , a) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
    d = Identity(c) w = Neg(v) }> }"""
BRANCH = """g (float[2,2] x) => (float[2,2] y) {
  s = ReduceSum <keepdims = 0> (x) c = Cast <to = 9> (s)
  y = If(c) <then_branch = t () => (float[2,2] a) { m = MatMul(x, x) a = Mul(m, half) },
             else_branch = e () => (float[2,2] b) { b = Neg(x) }> }"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    encoder = build_example("encoder")
    onnx.save(encoder, folder / "encoder.onnx")
    for node in encoder.graph.node:
        node.name = ""
    onnx.save(encoder, folder / "unnamed.onnx")
    loop = parse(LOOP)
    loop.graph.node[1].name = loop.graph.node[2].attribute[0].g.node[1].name = "[red]\x1b[2J"
    save(folder, loop, "loop.onnx")
    save(folder, parse(BRANCH, half=np.float32(0.5)), "branch.onnx")
    jobs = [f"{m}.onnx DISABLE_ALL 4 {m}-off" for m in ("encoder", "unnamed", "loop", "branch")]
    jobs += [f"{m}.onnx ENABLE_ALL 4 {m}-on" for m in ("encoder", "unnamed", "branch")]
    jobs += ["encoder.onnx ENABLE_ALL 2 small"]
    subprocess.run([sys.executable, "-c", RECORD, *jobs], cwd=folder, check=True)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


FUSIONS = {"BiasGelu": 3, "FusedMatMul": 3, "LayerNormalization": 1, "SkipLayerNormalization": 6}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stem", "models"),
    [
        ("encoder", ["encoder-off.onnx", "encoder-on.onnx"]),
        ("encoder", ["encoder.onnx", "encoder-on.onnx"]),
        ("unnamed", ["unnamed-off.onnx", "unnamed-on.onnx"]),
        ("unnamed", "unnamed.onnx"),
    ],
)
def test_two_profiles_are_attributed_without_calibration(stem, models):
    result = otxgraph.trace(f"{stem}-off.json", f"{stem}-on.json", model=models)
    found, gains = result.attribution, result.gains.set_index("kind")
    assert gains.sites.to_dict() == FUSIONS
    assert (found["calibrated"], found["basis"], found["before"]["runs"]) == (False, "host", 5)
    assert any(warning.startswith("No calibration was possible") for warning in result.warnings)
    assert gains.gain_us.sum() + found["remainder_us"] == pytest.approx(found["total"]["gain_us"])
    assert (gains.before_us > 0).all() and (gains.after_us > 0).all()
    assert not any("shapes" in warning for warning in result.warnings)


@pytest.mark.slow
def test_one_model_gives_levels_optimizers_and_origins_in_either_order():
    done = cli(
        "trace", "encoder-on.json", "encoder-off.json", "--model", "example:encoder", "--json"
    )
    record = json.loads(done.stdout)
    found = record["attribution"]
    assert "No calibration was possible" in done.stderr
    assert [found[end]["level"] for end in ("before", "after")] == ["disable", "extended"]
    gelu = next(row for row in found["gains"] if row["kind"] == "BiasGelu")
    assert gelu["optimizers"] == ["GeluFusionL2", "BiasGeluFusion"]
    ops = dict(otxgraph.load("example:encoder").nodes(data="op"))
    fused = next(node for node in record["nodes"] if node["op"] == "BiasGelu")
    assert sorted(map(ops.get, fused["origins"])) == ["Add", "Add", "Div", "Erf", "Mul", "Mul"]


def test_a_rewrite_inside_a_branch_tells_the_levels_apart():
    gains = otxgraph.trace("branch-off.json", "branch-on.json", model="branch.onnx").gains
    assert gains[["kind", "optimizers"]].values.tolist() == [["FusedMatMul", ["MatMulScaleFusion"]]]


def test_profiles_of_different_inputs_are_flagged():
    graphs = ["encoder-off.onnx", "small.onnx"]
    warnings = otxgraph.trace("encoder-off.json", "small.json", model=graphs).warnings
    assert any("different shapes" in warning for warning in warnings)


def test_a_model_that_was_not_profiled_is_refused():
    with pytest.raises(OtxgraphError, match=r"encoder-on\.json: is not a profile of loop\.onnx"):
        otxgraph.trace("encoder-on.json", model="loop.onnx")
    with pytest.raises(OtxgraphError, match="2 were given for 1"):
        otxgraph.trace("encoder-on.json", model=["encoder.onnx", "loop.onnx"])


def test_a_name_in_two_graphs_is_two_nodes_and_stays_text(folder, tmp_path):
    nodes = otxgraph.trace("loop-off.json", model="loop.onnx").nodes
    twins = nodes[nodes.op == "Neg"]
    assert (list(twins.calls), list(twins.parent.fillna(""))) == ([6, 18], ["", "y"])
    assert twins.origins.iloc[0] != twins.origins.iloc[1]
    events = json.loads((folder / "loop-off.json").read_text())
    loops = sum(event["dur"] for event in events if event["name"] == "y_kernel_time")
    assert nodes.host_us.sum() - twins.host_us.iloc[0] == loops

    done = cli("trace", "loop-off.json", "-o", tmp_path)
    assert "[red]\\x1b[2J" in done.stdout and "\x1b" not in done.stdout
    record = json.loads((tmp_path / "trace.json").read_text())
    assert [record[key] for key in ("format", "kernels", "kernel_us")] == ["ort", 0, None]
    assert {node["device_us"] for node in record["nodes"]} == {None}


def test_an_input_is_never_replaced(folder, tmp_path):
    data = (folder / "loop-off.json").read_bytes()
    (tmp_path / "trace.json").write_bytes(data)
    done = cli("trace", tmp_path / "trace.json", "-o", tmp_path)
    assert (done.returncode, (tmp_path / "trace.json").read_bytes()) == (2, data)
    assert "is an input" in done.stderr


def test_a_cut_and_gzipped_profile_still_gives_gains(folder, tmp_path):
    data = (folder / "encoder-on.json").read_bytes()
    (tmp_path / "cut").write_bytes(gzip.compress(data[: len(data) * 9 // 20]))
    graphs = ["encoder-off.onnx", "encoder-on.onnx"]
    result = otxgraph.trace("encoder-off.json", tmp_path / "cut", model=graphs)
    assert "cut off" in result.warnings[0] and result.attribution["after"]["runs"] == 1
    assert len(result.gains) == len(FUSIONS) and result.gains.verdict.isna().all()


def test_ncu_alone_cannot_give_a_stock_profile_kernels():
    result = otxgraph.trace(DATA / "cnn-cuda.profile.json.gz", DATA / "cnn-cuda.ncu.csv.gz")
    assert result.format == "ort+ncu" and result.nodes.device_us.isna().all()
    assert "cannot be joined to nodes" in result.warnings[0]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (b"[\n]\n", "holds no ONNX Runtime inference"),
        (b"a,b\n1,2\n", "is not a recording"),
        (b"Total Time (ns),Instances\n1,2\n", "a column is missing"),
        (b'{"a": 1}', "is not a recording"),
        (bytes(range(1, 256)) * 9, "is not a recording"),
        (b'[{"cat": "x", "name": "y"}]', "not an ONNX Runtime profile"),
        (b"NVIDIA Tegra Profiler Report 1.", "nsys export --type sqlite"),
        (parse(LOOP).SerializeToString(), "--model"),
        ((DATA / "encoder-cuda.capture.json.gz").read_bytes(), "otxgraph report"),
        (gzip.compress(b"[\n" * 99)[:-9], "damaged gzip"),
        (None, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_with_a_remedy(tmp_path, content, problem):
    if content is not None:
        (tmp_path / "given").write_bytes(content)
    with pytest.raises(OtxgraphError, match=f"given: .*{problem}"):
        otxgraph.trace(tmp_path / "given")
