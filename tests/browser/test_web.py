"""Real onnxruntime-web and TensorFlow.js in real Chromium."""

import io
import json
import pickle
import shutil

import pytest
from rich.console import Console

import otxgraph
from otxgraph.analysis import latencies
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import Estimate
from otxgraph.browser import backend as web_backend
from otxgraph.browser import graphs as web_graphs
from otxgraph.browser.server import Server
from otxgraph.browser.session import PageHost
from otxgraph.browser.survey import Trial
from otxgraph.browser.terminal import show_web
from otxgraph.capture.file import FILE_NAME, read_capture
from otxgraph.capture.records import CPU
from otxgraph.profiles.events import NodeEvent
from otxgraph.runtime import benchmark
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from tests.browser.models import ROWS, WIDTH, config, dense_graph, dense_layers, dense_onnx
from tests.support import parse, save, shared

pytestmark = pytest.mark.network

BOTH = ["tensorflow.js", "ort-web"]


def cells(result, backend, framework="ort-web"):
    found = result.to_dict()["cells"]
    return {c["level"]: c for c in found if (c["backend"], c["framework"]) == (backend, framework)}


def backend(result, name):
    return next(run for run in result.to_dict()["backends"] if run["backend"] == name)


def screen(result):
    console = Console(file=io.StringIO(), width=160)
    show_web(console, result._result)
    return console.file.getvalue()


@pytest.fixture(scope="module")
def dense(web, tmp_path_factory):
    """The same layer in both frameworks, on wasm and webgl, and the directory written."""
    folder = tmp_path_factory.mktemp("dense")
    threads = {"numThreads": 2}
    file = config(
        folder,
        frameworksToTest=BOTH,
        backendsToTest=["wasm", "webgl", "webnn"],
        warmupIteration=2,
        runIteration=7,
        ortweb={"path": dense_onnx(folder).name, "shape": {"x": [ROWS, WIDTH]}, "wasm": threads},
        tfjs={"path": dense_layers(folder), "shape": {"d_input": [ROWS, WIDTH]}, "wasm": threads},
    )
    return web(run_config=file, output_dir=folder / "out"), folder / "out"


@pytest.fixture
def untimed(monkeypatch):
    """Each session still runs and is profiled, in the first page. Timing takes much longer."""
    monkeypatch.setattr(web_backend.Backend, "_time", lambda self: None)


def test_wasm_times_each_level_that_runs_other_nodes(dense):
    levels = cells(dense[0], "wasm")
    assert {level: (cell["nodes"], cell["same_as"]) for level, cell in levels.items()} == {
        "disable": (3, None),
        "basic": (2, None),
        "extended": (1, None),
        "layout": (1, "extended"),
        "all": (1, "extended"),
    }
    for cell in levels.values():
        assert (cell["outputs"]["verdict"], cell["runs"], cell["threads"]) == ("same", 2 * 7, 2)
        assert cell["latency_us"] > 0
    assert dense[0].to_dict()["inputs"][0]["shape"] == [ROWS, WIDTH]
    assert len(dense[0].cells) == 5 + 1 + 2 + 2


def test_wasm_feeds_the_same_capture_and_page(dense):
    result, directory = dense
    reopened = otxgraph.open_capture(directory).to_dict()
    assert reopened["total"] == result.explanation.to_dict()["total"]
    assert reopened["total"]["gain_us"] == pytest.approx(cells(result, "wasm")["all"]["gain_us"])
    assert {name for row in reopened["gains"] for name in row["optimizers"]} == {
        "MatMulAddFusion",
        "GemmActivationFusion",
    }
    assert "ONNX Runtime Web" in (directory / "report.html").read_text("utf-8")
    assert [level["mapped"] for level in backend(result, "wasm")["agreement"]] == [1, 1, 1]
    assert json.loads((directory / "web.json").read_text())["cells"] == result.to_dict()["cells"]


def test_a_pages_runs_are_saved_in_rounds_for_the_drift_correction(dense):
    replicates = read_capture(dense[1] / FILE_NAME).replicates
    assert [replicate.rounds for replicate in replicates] == [7, 7]


def test_the_result_can_be_pickled(dense):
    copied = pickle.loads(pickle.dumps(dense[0]))
    assert copied.to_dict() == dense[0].to_dict()
    assert copied.explanation.total == dense[0].explanation.total


def test_webgl_has_one_row_and_times_of_nodes(dense):
    ((level, cell),) = cells(dense[0], "webgl").items()
    assert (level, cell["outputs"]["verdict"]) == (None, "same")
    assert any("ran a copy with fixed input shapes" in w for w in dense[0].warnings)
    run = backend(dense[0], "webgl")
    assert {row["node"]: row["op"] for row in run["times"]} == {
        "product": "MatMul",
        "sum": "Add",
        "y": "Relu",
    }
    assert run["software_gpu"] or "SwiftShader" not in run["gpu"]
    assert ("is a software one" in screen(dense[0])) == run["software_gpu"]


@pytest.mark.parametrize("name", ["wasm", "webgl"])
def test_a_layers_model_is_timed_beside_ort(dense, name):
    other = cells(dense[0], name, "tensorflow.js")[None]
    ours = [*cells(dense[0], name).values()][-1]
    assert (other["status"], other["runs"]) == ("ok", 2 * 7)
    assert backend(dense[0], name)["against_tfjs"]["gain_us"] == pytest.approx(
        other["latency_us"] - ours["latency_us"]
    )
    assert not any("was fed" in warning for warning in dense[0].warnings)


def test_an_unknown_backend_has_its_own_line(dense):
    assert "ort-web on webnn: there is no such backend" in screen(dense[0])


def test_the_trace_is_in_microseconds(dense):
    events = json.loads((dense[1] / "trace.json").read_text())["traceEvents"]
    titles = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert [*titles.values()] == ["wasm disable", "wasm basic", "wasm extended", "webgl"]
    for on, level, name in (("wasm", "disable", "model_run"), ("webgl", None, "Session.run")):
        title = f"{on} {level}" if level else on
        runs = [e["dur"] for e in events if titles[e["pid"]] == title and e["name"] == name]
        fastest_us = cells(dense[0], on)[level]["percentiles_us"]["0"]
        assert len(runs) == 2
        assert min(runs) > fastest_us / 30


def test_a_graph_model_runs_although_the_onnx_model_is_absent(web, tmp_path):
    file = config(
        tmp_path,
        frameworksToTest=BOTH,
        ortweb={"path": "absent.onnx"},
        tfjs={"path": dense_graph(tmp_path), "wasm": {"numThreads": 1}},
    )
    result = web(run_config=file)
    assert cells(result, "wasm")[None]["message"].startswith("absent.onnx: no such file")
    other = cells(result, "wasm", "tensorflow.js")[None]
    assert (other["status"], other["threads"]) == ("ok", 1)


def test_an_unsupported_op_fails_only_its_cell(web, tmp_path, untimed):
    model = parse(
        "g (float[4, 300] x) => (float[4, 300] y) { sum = Add(x, w)\n y = Erf(sum) }", w=(4, 300)
    )
    path = save(tmp_path, model)
    result = web(path, backends="webgl,webgpu")
    assert "Erf" in cells(result, "webgl")[None]["message"]
    cell = cells(result, "webgpu")["disable"]
    if cell["status"] == "unavailable":
        assert "has no WebGPU" in cell["message"]
    else:
        assert cell["outputs"]["verdict"] == "same"
        assert {row["op"] for row in backend(result, "webgpu")["times"] if row["gpu_us"]} == {
            "Add",
            "Erf",
        }


STAND_IN = """
const ort = { env: { wasm: {}, webgl: {} }, Tensor: class {}, InferenceSession: {
  async create(model, { graphOptimizationLevel: level }) {
    if (level === "basic") for (;;);
    if (level === "layout") throw new Error("unsupported graph optimization level: layout");
    let runs = 0;
    return { endProfiling() {}, async run() {
      if (level === "extended" && ++runs > 5) throw new Error("out of memory");
      return { y: { type: "float32", dims: [2], data: new Float32Array([7, 7]) } };
    } };
  },
} };
"""


def test_a_local_build_that_hangs_fails_and_is_wrong_by_level(web, tmp_path):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / "ort.js").write_text(STAND_IN)
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    result = web(model, ort_web=tmp_path, timeout=5)
    levels = cells(result, "wasm")
    assert {level: cell["status"] for level, cell in levels.items()} == {
        "disable": "ok",
        "basic": "hang",
        "extended": "error",
        "all": "ok",
    }
    assert levels["all"]["outputs"]["verdict"] == "differs"
    assert "at basic: the page hung: no answer in 5 s." in screen(result)
    assert "failed while being timed: out of memory" in levels["extended"]["message"]
    assert result.explanation is None


ONE_LEVEL = """
const ort = { env: { wasm: {}, webgl: {} }, Tensor: class {}, InferenceSession: {
  async create(model, { graphOptimizationLevel: level }) {
    if (level !== "disabled") throw new Error("unsupported graph optimization level");
    return { endProfiling() {}, run: async () => ({}) };
  },
} };
"""


CRASHES = """
const ort = { env: { wasm: {}, webgl: {} }, InferenceSession: { async create() {
  console.error("cannot grow memory");
  throw new WebAssembly.RuntimeError("unreachable");
} } };
"""


def test_what_a_session_printed_before_it_crashed_is_in_the_log(web, tmp_path):
    (tmp_path / "ort.js").write_text(CRASHES)
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    result = web(model, ort_web=tmp_path)
    assert {cell["status"] for cell in cells(result, "wasm").values()} == {"crash"}
    assert backend(result, "wasm")["log"] == ["cannot grow memory"]


def test_timing_stops_after_three_converged_looks_in_a_row(web, tmp_path, monkeypatch):
    early = benchmark.Schedule(first_look=1)
    monkeypatch.setitem(benchmark.benchmark.__kwdefaults__, "schedule", early)
    monkeypatch.setattr(Latencies, "all_converged", lambda self: len(self.replicates) != 2)
    (tmp_path / "ort.js").write_text(ONE_LEVEL)
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    assert backend(web(model, ort_web=tmp_path, budget=600), "wasm")["pages"] == 5


def test_noisy_timing_on_one_thread_does_not_advise_one_thread(web, tmp_path, monkeypatch):
    monkeypatch.setattr(latencies, "_NOISY", -1)
    monkeypatch.setattr(Latencies, "control", Estimate(0.0, -1.0, 1.0))
    (tmp_path / "ort.js").write_text(ONE_LEVEL)
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    assert "Stop other work or raise" in web(model, ort_web=tmp_path, threads=1).warnings[-1]


def test_a_graph_that_is_not_the_browsers_is_marked(web, tmp_path, monkeypatch):
    monkeypatch.setattr(web_graphs, "_NOT_IN_WASM", ("GemmActivationFusion",))
    options = {"save_as_external_data": True, "location": "weights.data"}
    result = web(dense_onnx(tmp_path, ROWS, **options))
    *agreeing, last = backend(result, "wasm")["agreement"]
    assert [level["mapped"] for level in agreeing] == [1, 1]
    assert (last["level"], last["mapped"]) == ("extended", 0)
    assert [node["op"] for node in last["only_in_browser"]] == ["FusedGemm"]
    assert [node["op"] for node in last["only_native"]] == ["Gemm", "Relu"]
    assert any("only the browser ran FusedGemm x1" in w for w in result.explanation.warnings)
    assert cells(result, "wasm")["all"]["outputs"]["verdict"] == "same"


def test_an_optimizer_that_the_browser_lacks_is_left_out_of_its_graphs(tmp_path):
    def ran(*nodes):
        events = [NodeEvent(*node, CPU, i, 0, i, 1, 1, run=0) for i, node in enumerate(nodes)]
        return Trial(last_run=events)

    fused = ran(("product/MatMulAddFusion", "Gemm"), ("y", "Relu"))
    trials = {"disable": ran(("product", "MatMul"), ("sum", "Add"), ("y", "Relu"))}
    trials |= dict.fromkeys(["basic", "extended", "all"], fused)
    with open_runner(dense_onnx(tmp_path), RunOptions("cpu")) as runner:
        levels = web_graphs.derive_levels(runner, trials, warnings := [])
    assert [level.name for level in levels] == [*trials]
    assert [(a.level, a.mapped, a.only_native) for a in web_graphs.verify(levels, trials)] == [
        ("disable", 1, []),
        ("basic", 1, []),
    ]
    assert "does not do what GemmActivationFusion does" in warnings[0]


def test_minilms_node_time_maps_to_its_own_nodes(web, downloaded, untimed):
    result = web(downloaded(), dims={"sequence_length": 4}, threads=1)
    assert [cell["nodes"] for cell in cells(result, "wasm").values()] == [491, 323, 183, 183, 183]
    assert min(level["mapped"] for level in backend(result, "wasm")["agreement"]) >= 0.99
    assert {cell["outputs"]["verdict"] for cell in cells(result, "wasm").values()} == {"same"}


def sample(folder, name, model):
    """One of Microsoft's configurations as it is, with the ONNX model where it expects that."""
    samples = shared("traces/web/ort-web-benchmark")
    place = folder / "data" / "model-onnx" / model
    place.mkdir(parents=True)
    shutil.copy(samples / f"{model}.onnx", place / "model.onnx")
    return shutil.copy(samples / f"run_config_{name}.json", folder)


def test_the_softmax_sample_runs(web, tmp_path):
    result = web(run_config=sample(tmp_path, "softmax_test", "test_softmax_axis_0"))
    found = [(c["backend"], c["outputs"]["verdict"], c["runs"]) for c in result.to_dict()["cells"]]
    assert found == [("wasm", "same", 2 * 25)] * 5 + [("webgl", "same", 2 * 25)]
    assert "ortweb.wasm.simd no longer" in result.warnings[0]


def test_the_facemesh_sample_runs_without_its_tfjs_model(web, tmp_path, untimed):
    result = web(run_config=sample(tmp_path, "mediapipe_facemesh", "mediapipe-facemesh"))
    for name in ("wasm", "webgl"):
        assert {cell["outputs"]["verdict"] for cell in cells(result, name).values()} == {"same"}
        assert "model.json: no such file" in cells(result, name, "tensorflow.js")[None]["message"]


def test_a_page_is_isolated_and_reaches_no_other_server(chromium):
    with Server() as ours, Server() as other, PageHost(chromium, ours, 60) as page:
        page.wait_until_ready()
        near, far = (server.publish({"a.json": b"[1]"})[0] for server in (ours, other))
        script = """urls => Promise.all([crossOriginIsolated, ...urls.map(
            url => fetch(url, {mode: "no-cors"}).then(() => true, () => false))])"""
        assert chromium.wait(page._tab.evaluate(script, [near, far]), 60) == [True, True, False]
