"""The session that is measured is the one that a plain ORT script with the same options makes."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.capture.session import SessionSettings, options_file_text
from otxgraph.report.words.run import session_lines
from otxgraph.runtime.deployed import deployed, deployed_pair
from otxgraph.runtime.local import LocalWorker
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.sweep.plan import make_cells, make_plan
from tests.support import command, parse, save, unavailable

CPU = "CPUExecutionProvider"
ON_CPU = ["--provider", "cpu", "--threads", "1"]
GELU = "optimization.enable_gelu_approximation"
BLOCK = """g (float[batch, 4, 8] x) => (float[batch, 4, 8] y, int64[3] size) {
    m = MatMul(x, w) h = Add(m, b)
    d = Div(h, root) e = Erf(d) p = Add(e, one) q = Mul(h, p) r = Mul(q, half)
    i = Identity(r) y = Neg(i)
    size = Shape(x) }"""


@pytest.fixture
def model(tmp_path):
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5}
    constants = {name: np.float32(value) for name, value in numbers.items()}
    return save(tmp_path, parse(BLOCK, w=(8, 8), b=(8,), **constants))


def plain_ops(model, configure=lambda options: None, providers=(CPU,), **arguments):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(model.with_name("plain.onnx"))
    options.log_severity_level = 3
    configure(options)
    ort.InferenceSession(model, options, list(providers), **arguments)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def executed_ops(result):
    return Counter(node["op"] for node in result["lineage"]["executed"])


def printed(*words):
    done = command(*words, "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def at_basic(options):
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC


def entry(key, value):
    return lambda options: options.add_session_config_entry(key, value)


def disabling(names):
    return entry("optimization.disable_specified_optimizers", names)


def fixing(options):
    options.add_free_dimension_override_by_name("batch", 2)


CASES = {
    "level": ("--level basic", {"graph_optimization_level": "ORT_ENABLE_BASIC"}, at_basic),
    "config": (f"--session-config {GELU}=1", {"config_entries": {GELU: "1"}}, entry(GELU, "1")),
    "without": (
        "--without BiasGeluFusion --without EliminateIdentity",
        {"disabled_optimizers": ["BiasGeluFusion", "EliminateIdentity"]},
        disabling("BiasGeluFusion;EliminateIdentity"),
    ),
    "both lists": (
        "--session-config optimization.disable_specified_optimizers=BiasGeluFusion "
        "--without EliminateIdentity",
        {"disabled_optimizers": ["BiasGeluFusion;EliminateIdentity"]},
        disabling("BiasGeluFusion;EliminateIdentity"),
    ),
    "dimension": ("--fix-dim batch=2", {"free_dimension_overrides": {"batch": 2}}, fixing),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_graph_is_that_of_a_plain_script(name, model):
    flags, content, configure = CASES[name]
    wanted = plain_ops(model, configure)
    assert wanted != plain_ops(model)
    assert executed_ops(printed("diff", model, *ON_CPU, *flags.split())) == wanted
    file = model.with_name("options.json")
    file.write_text(json.dumps(content))
    assert executed_ops(printed("diff", model, *ON_CPU, "--session-options", file)) == wanted


@pytest.mark.slow
def test_explain_records_the_session_and_ends_at_its_level(model, tmp_path):
    session = {"level": "extended", "session_config": {GELU: 1}, "without": "EliminateIdentity"}
    out = tmp_path / "out"
    otxgraph.explain(
        model, provider="cpu", threads=1, budget=0, fix_dim={"batch": 2}, output_dir=out, **session
    )
    found = otxgraph.open_capture(out)
    result = found.to_dict()
    assert found.environment.session == SessionSettings(
        level="extended", config={GELU: "1"}, without=["EliminateIdentity"], fixed_dims={"batch": 2}
    )
    assert [row["level"] for row in result["levels"]] == ["disable", "basic", "extended"]
    assert (result["total"]["level"], result["inputs"][0]["shape"]) == ("extended", [2, 4, 8])
    assert "GeluApproximation" in {name for r in result["rewrites"] for name in r["optimizers"]}
    assert "Identity" in dict(found.graph().nodes(data="op")).values()
    assert "without EliminateIdentity" in (out / "report.html").read_text("utf-8")


def test_attributes_reach_the_session_and_the_printed_lines_make_the_same(model, tmp_path):
    content = {
        "graph_optimization_level": "basic",
        "intra_op_num_threads": 1,
        "inter_op_num_threads": 2,
        "execution_mode": "ORT_PARALLEL",
        "execution_order": "PRIORITY_BASED",
        "enable_cpu_mem_arena": False,
        "enable_mem_pattern": False,
        "enable_mem_reuse": False,
        "use_deterministic_compute": True,
        "config_entries": {GELU: "1"},
        "providers": [CPU],
    }
    options = deployed(RunOptions(), session_options=content)
    with Runner(options, tmp_path, worker := LocalWorker(options, tmp_path)) as runner:
        spec = runner.spec_of(model, runner.levels[-1])
        ours = worker.inference_session(runner.open(spec))
    names = {"ort": ort}
    exec("\n".join(session_lines(ascii(str(model)), spec.settings, CPU, {}, 1)), names)
    for session in (ours, names["session"]):
        again = deployed(RunOptions("cpu"), session_options=session.get_session_options())
        again.session.config.pop("session.force_spinning_stop", None)
        assert (again.session, again.threads) == (options.session, 1)
        assert "free dimension overrides" in again.warnings[0]


def test_the_file_holds_every_setting_and_flags_override_it(tmp_path):
    library = tmp_path / "plugin.so"
    library.touch()
    settings = SessionSettings(
        level="extended",
        without=["A"],
        config={GELU: "1"},
        fixed_dims={"n": 3},
        provider_libraries=[str(library)],
        enable_mem_reuse=False,
    )
    text = options_file_text("m.onnx", settings, "CUDAExecutionProvider", {"use_tf32": "0"}, 2, [])
    file = tmp_path / "options.json"
    file.write_text(text.replace(json.dumps(str(library)), '"plugin.so"'), "utf-16")
    read = deployed(RunOptions(), session_options=file)
    assert (read.session, read.threads, read.provider_options) == (settings, 2, {"use_tf32": "0"})
    other = deployed(RunOptions("cpu", threads=1), session_options=file, level=99, without="B")
    assert (other.provider, other.provider_options, other.threads) == ("cpu", {}, 1)
    assert (other.session.level, other.session.without) == ("all", ["A", "B"])
    a, b = deployed_pair(RunOptions(), RunOptions(), session_options=[None, file])
    assert (a, b) == (RunOptions(), read)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"session.disable_quant_qd": "1"}, "Did you mean session.disable_quant_qdq?"),
        ({GELU: "true"}, "take 1 or 0"),
        ({"ep.context_enable": "1"}, "was left out"),
        ({GELU: True, "ep.webgpuexecutionprovider.preferredLayout": "NCHW"}, None),
    ],
)
def test_an_entry_that_would_do_nothing_gets_a_warning(config, said):
    warnings = deployed(RunOptions(), session_config=config).warnings
    assert [said in warning for warning in warnings] == ([True] if said else [])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--level fast", "--level fast: no such level"),
        ("--without BiasGeluFuson", "Did you mean BiasGeluFusion?"),
        ("--without MemcpyTransformer", "whatever is disabled"),
        ("--fix-dim bach=1", "--fix-dim bach: model.onnx has no such dimension. It has batch"),
        ("--fix-dim batch=-1", "--fix-dim batch=-1"),
        ("--fix-dim batch=1 --dim batch=2", "fixed at 1"),
        ("--session-config session.qdq_matmulnbits_accuracy_level=x", "accuracy_level=x"),
        ("--provider-library absent.so", "absent.so: no such file"),
        ("--provider-library model.onnx", "model.onnx does not load"),
        ("--session-options absent.json", "absent.json: no such file"),
        ("--session-options model.onnx", "is not valid JSON"),
        ("--session-options key.json", "'enable_mem_patern'. Did you mean enable_mem_pattern?"),
        ("--session-options mode.json", "Use ORT_SEQUENTIAL or ORT_PARALLEL"),
        ("--session-options mode.json --session-options key.json", "give it once"),
    ],
)
def test_bad_options_are_named(flags, said, model, monkeypatch):
    monkeypatch.chdir(model.parent)
    Path("key.json").write_text('{"enable_mem_patern": false}')
    Path("mode.json").write_text('{"execution_mode": "fast"}')
    done = command("check", "model.onnx", *ON_CPU, *flags.split())
    assert done.exit_code == 2
    assert said in done.stderr


def test_an_optimizer_that_an_entry_takes_away_may_still_be_named(model):
    config = {"session.disable_quant_qdq": "1"}
    found = otxgraph.diff(model, session_config=config, without="QDQSelectorActionTransformer")
    assert found.warnings == []


def test_an_unknown_keyword_is_refused_as_python_would(model):
    with pytest.raises(TypeError, match="levle"):
        otxgraph.diff(model, levle="basic")


@pytest.mark.slow
def test_bench_tells_each_optimizer_s_share_of_loading(model):
    found = otxgraph.bench(model, provider="cpu", threads=1, budget=0, level="basic")
    costs = found.optimizers.set_index("optimizer")
    assert costs.changed["Level1_RuleBasedTransformer"]
    assert not costs.changed["ReshapeFusion"]
    assert "BiasGeluFusion" not in costs.index
    assert costs.load_us.sum() > 0
    assert list(found.levels.level) == ["disable", "basic"]


@pytest.mark.slow
def test_a_sweep_keeps_cells_of_different_sessions_apart(model, tmp_path):
    settings = {"providers": "cpu", "threads": 1, "budget": 0, "output_dir": tmp_path / "out"}
    rows = otxgraph.sweep(onnx.load(model), level="basic", **settings).rows()
    assert {row["level"] for row in rows} - {""} == {"basic"}
    plans = (make_plan(None, {"models": [model], "level": level}) for level in (None, "all", 1))
    default, same, basic = (make_cells(plan)[0].key for plan in plans)
    assert default == same != basic


@pytest.fixture
def plugin(monkeypatch):
    """The library of WebGPU as a plugin, on a driver that needs no GPU."""
    folder = os.environ.get("OTXGRAPH_PLUGIN_FOLDER")
    if not folder:
        unavailable("set OTXGRAPH_PLUGIN_FOLDER to where pip put onnxruntime-ep-webgpu")
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    return next(Path(folder).glob("onnxruntime_ep_webgpu/*providers_webgpu.*"))


@pytest.mark.slow
def test_a_plugin_s_graph_is_that_of_a_plain_script(plugin, model):
    # In a process of its own: ORT can crash on a plugin where other tests have had sessions.
    script = """import sys, onnxruntime as ort
ort.register_execution_provider_library("plugin", sys.argv[1])
options = ort.SessionOptions()
options.optimized_model_filepath = sys.argv[3]
ort.InferenceSession(sys.argv[2], options, ["WebGpuExecutionProvider"])"""
    saved = model.with_name("plain.onnx")
    subprocess.run([sys.executable, "-c", script, plugin, model, saved], check=True)
    wanted = Counter(node.op_type for node in onnx.load(saved).graph.node)
    result = printed("diff", model, "--provider-library", plugin)
    assert result["environment"]["provider"] == "WebGpuExecutionProvider"
    assert executed_ops(result) == wanted


@pytest.mark.slow
def test_an_installed_plugin_is_found_by_name_and_explained(plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(plugin.parent.parent))
    text = """g (float[n, 4, 4] x) => (float[n] z, float[1, 3] u) {
        r = Relu(x) z = Det(r) s = Shape(r) f = Cast<to = 1>(s) u = Unsqueeze(f, axes) }"""
    model = save(tmp_path, parse(text, axes=[0]))
    result = printed("explain", model, "--provider", "webgpu", "--budget", 0, "-o", tmp_path / "o")
    assert result["environment"]["session"]["provider_libraries"] == [str(plugin)]
    reasons = result["cpu_fallback"]["reasons"]
    assert reasons == {"z": "no_kernel", "f": "no_kernel"}  # ORT logs u too, but leaves it.


def test_a_plugin_without_a_device_says_so(plugin, model, monkeypatch):
    monkeypatch.delenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER")
    if any(str(each.device.type).endswith("GPU") for each in ort.get_ep_devices()):
        pytest.skip("this machine has a GPU")
    with pytest.raises(OtxgraphError, match="finds no device"):
        otxgraph.diff(model, provider_library=plugin)
