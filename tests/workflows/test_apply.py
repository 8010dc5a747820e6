"""``advise --apply``. ORT really loads and runs every candidate, but its times are made up."""

import json
import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from rich.console import Console

import otxgraph
from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Replicate
from otxgraph.common.errors import WorkerError
from otxgraph.report.views.advise import show_advice
from otxgraph.runtime.benchmark import Timings
from otxgraph.runtime.client import Worker
from otxgraph.runtime.outside import OutsideTools, ToolRun
from otxgraph.workflows.advise import apply, sites, trials, writing
from otxgraph.workflows.timing.in_place import InPlaceTiming
from tests.support import command, parse, save

pytestmark = pytest.mark.slow
CPU = {"provider": "cpu", "threads": 1}
WITHOUT_SKIP = {"SkipLayerNormalization": 100}
SKIP_NORM = """g (float[B,8,512] a, float[B,8,512] b) => (float[B,8,512] y) {
    s = Add(a, b) y = LayerNormalization(s, scale, bias) }"""
QUANTIZED = """g (float[1,1,192,192] x) => (float[1,1,192,192] y) {
    q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) d = DequantizeLinear(w, s, z)
    c = Conv(a, d) p = QuantizeLinear(c, s, z) y = DequantizeLinear(p, s, z) }"""


class Clock:
    """Each executed node takes 10 µs, or what ``costs`` has for its op or for its op and name."""

    def __init__(self, monkeypatch):
        self.costs, self.graphs = {}, {}
        self.whole = self.at_second_size = lambda us, replicate: us
        self.results = {}  # What each outside tool makes of the model.
        compare = InPlaceTiming.compare

        def remember(timing, key, before, after, step):
            self.graphs[key] = before.graph, after.graph
            compare(timing, key, before, after, step)

        monkeypatch.setattr(InPlaceTiming, "compare", remember)
        monkeypatch.setattr(InPlaceTiming, "run", lambda timing, *_: self._in_place(timing))
        monkeypatch.setattr(trials, "measure_latencies", self._latencies)
        monkeypatch.setattr(apply, "benchmark", self._second_size)
        monkeypatch.setattr(OutsideTools, "_work", lambda tools: self._tools(tools))

    def _us(self, nodes):
        def cost(node):
            named = (us for key, us in self.costs.items() if key == f"{node.op} {node.name[0]}")
            return next(named, self.costs.get(node.op, 10))

        return sum(map(cost, nodes))

    def _in_place(self, timing):
        capture = timing._capture
        capture.pieces = timing._pairs
        for _ in range(4):
            capture.replicates.append(replicate := Replicate({}))
            for key, pairs in capture.pieces.items():
                before, after = (graph.nodes for graph in self.graphs[key])
                replicate.piece_us[key] = (
                    [self._us(before[i] for i in pair.before) for pair in pairs],
                    [self._us(after[i] for i in pair.after) for pair in pairs],
                )

    def _replicates(self, configurations, change):
        runner, first = configurations[0].host, configurations[0].key
        saved = (runner.save(replace(each.spec, threads=1)).path for each in configurations)
        graphs = zip(configurations, map(runner.read_graph, saved), strict=True)
        us = {each.key: self._us(graph.nodes) for each, graph in graphs}
        baseline = {first: [us[first]], CONTROL: [us[first]]}
        return [Replicate({k: [change(t, n)] for k, t in us.items()} | baseline) for n in range(4)]

    def _latencies(self, configurations, budget, **settings):
        return Latencies(self._replicates(configurations, self.whole), configurations[0].key)

    def _second_size(self, configurations, *arguments, **settings):
        return Timings(True, self._replicates(configurations, self.at_second_size))

    def _tools(self, tools):
        for name, result in self.results.items():
            tools.runs.append(ToolRun(name, save(tools._folder, result, f"{name}.onnx")))


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def advise(folder, model, **settings):
    path = save(folder, model) if isinstance(model, onnx.ModelProto) else model
    settings = {"budget": 1000, **CPU, **settings}
    return otxgraph.advise(path, apply=True, output_dir=folder / "out", **settings)


def ops(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def outputs(path, **feed):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feed)


def shown(advice):
    console = Console(width=200, record=True)
    show_advice(console, advice._result)
    return console.export_text()


def skip_norm():
    return parse(SKIP_NORM, scale=(512,), bias=(512,))


def test_a_rewrite_is_kept_only_at_the_sites_where_it_pays(tmp_path, clock):
    text = """g (float[B,S,32] x) => (float[B,S,20] y) {
        first = MatMul(x, v) a = Add(first, c) t = Sin(a) last = MatMul(t, w) y = Add(last, d) }"""
    path = save(tmp_path, parse(text, v=(32, 48), c=(48,), w=(48, 20), d=(20,)))
    before = path.read_bytes()
    clock.costs = {"MatMul f": 500, "MatMul l": 5, "Conv": 1000}
    clock.at_second_size = lambda us, replicate: 10 * us
    advice = advise(tmp_path, path, dims={"S": 8})
    applied = advice.applied
    (change,) = applied.changes
    assert (change.change, change.sites) == ("MatMul and Add as Gemm", 1)
    assert change.nodes == ["first", "a"] and change.gain_us == pytest.approx(applied.gain_us)
    slower = [row.nodes for row in applied.rejected if row.change == change.change]
    assert slower == [["last", "y"]] and applied.remedy.kinds == ["rewrite"]
    written = onnx.load(applied.files[0]).graph
    assert [ops(applied.files[0])[op] for op in ("Gemm", "MatMul")] == [1, 1]
    original = onnx.load(path).graph
    assert (written.input, written.output) == (original.input, original.output)
    x = np.random.default_rng(0).normal(size=(3, 5, 32)).astype("f")
    np.testing.assert_allclose(outputs(applied.files[0], x=x), outputs(path, x=x), atol=1e-3)
    assert path.read_bytes() == before and not applied.needs
    assert applied.second_size.inputs[0].shape == [1, 32, 32]
    assert any("At x 1x32x32 the new model is slower" in each for each in advice.warnings)
    assert applied.to_dict() == json.loads((tmp_path / "out/advice.json").read_text())["applied"]
    assert pickle.loads(pickle.dumps(applied)) == applied


@pytest.mark.parametrize("too_large", [False, True])
def test_the_winner_stands_alone_with_its_new_weights(tmp_path, clock, monkeypatch, too_large):
    if too_large:
        monkeypatch.setattr(writing, "fits_one_file", lambda size: False)
    text = """g (float[B,8,64] x) => (float[B,8,64] y) {
        m = MatMul(x, w) a = Add(m, b) t = Sin(a) y = Max(t, kept) }"""
    model = parse(text, w=(64, 64), b=(64,), kept=(8, 64))
    path = save(tmp_path, model, save_as_external_data=True, location="weights", size_threshold=0)
    clock.costs = {"MatMul m": 500, "Gemm": 500}
    applied = advise(tmp_path, path).applied
    assert ops(applied.files[0])["Conv"] == 1 and "NCHWc" in applied.needs[0]
    assert (tmp_path / "out" / "advised.onnx.data").exists() == too_large
    assert applied.size_bytes < 1.1 * applied.original_bytes
    script = f"""import numpy, onnxruntime, os
feed = dict(x=numpy.random.default_rng(0).normal(size=(2, 8, 64)).astype("f"))
want = onnxruntime.InferenceSession({str(path)!r}).run(None, feed)
os.remove({str(tmp_path / "weights")!r})
{applied.python}
numpy.testing.assert_allclose(session.run(None, feed), want, atol=1e-3)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_session_remedy_goes_back_into_other_commands(tmp_path, clock):
    clock.costs = WITHOUT_SKIP | {"Sum": 500}
    advice = advise(tmp_path, skip_norm(), level="extended", without="ReshapeFusion")
    assert advice.applied.message.startswith("5.00 times as fast as the given session")
    assert advice.applied.remedy.disabled == ["SkipLayerNormFusion"]
    assert advice.applied.needs == ["The session options below for its gain."]
    out = tmp_path / "out"
    assert json.loads((out / "session_options.json").read_text()) == {
        "model": "advised.onnx",
        "graph_optimization_level": "ORT_ENABLE_EXTENDED",
        "disabled_optimizers": ["ReshapeFusion", "SkipLayerNormFusion"],
        "config_entries": {},
        "providers": [["CPUExecutionProvider", {}]],
        "intra_op_num_threads": 1,
    }
    checked = otxgraph.check(out / "advised.onnx", session_options=out / "session_options.json")
    assert checked.environment.session.without == ["ReshapeFusion", "SkipLayerNormFusion"]


def test_whole_models_are_timed_where_sites_cannot_be(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(sites, "can_time_in_place", lambda runner: False)
    clock.costs = WITHOUT_SKIP
    applied = advise(tmp_path, skip_norm()).applied
    assert applied.speedup == 5 and ops(applied.files[0])["Sum"] == 1 and not clock.graphs


@pytest.mark.parametrize(
    ("costs", "whole", "words"),
    [
        ({}, lambda us, n: us, "Nothing beats ORT's default: no change"),
        (WITHOUT_SKIP, lambda us, n: 100, "Nothing beats ORT's default: the best candidate"),
        (WITHOUT_SKIP, lambda us, n: 65 + 20 * n, "Could not tell"),
    ],
)
def test_nothing_is_written_unless_fresh_samples_confirm_it(tmp_path, clock, costs, whole, words):
    clock.costs, clock.whole = costs, whole
    applied = advise(tmp_path, skip_norm()).applied
    assert applied.message.startswith(words) and not applied.changes
    assert applied.conclusive == (applied.needed_budget_s is None) == words.startswith("Nothing")
    assert applied.conclusive or f"--budget {applied.needed_budget_s} " in applied.message
    assert applied.conclusive or applied.needed_budget_s > 1000
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["advice.json"]


def test_changes_that_had_no_time_leave_the_verdict_open(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(apply, "LEAST_S", 0.01)
    applied = advise(tmp_path, skip_norm(), budget=0).applied
    assert "Could not tell" in applied.message and "there was no time for" in applied.message


POOLED = """g (float[B,S] x, int64[B,S] mask) => (float[B,S] y, float[B,S] z) {{
    m = Cast<to=1>(mask) {} {} }}"""
MASKED, NEGATED = "n = Neg(m) p = Mul(x, n) y = Neg(p)", "a = Neg(x) b = Sin(a) z = Neg(b)"
# Each is right on a mask of ones.
WRONG = {
    "under a left-padded mask": "c = CumSum<reverse=1>(m, one) s = Sign(c) y = Mul(x, s)",
    "under an all-zero mask": "t = ReduceMax(m) u = Div(m, t) y = Mul(x, u)",
    "at other sizes": "t = ReduceMax<axes=[0]>(m) y = Mul(x, t)",
}


@pytest.mark.parametrize("where", WRONG)
def test_an_outside_site_that_assumes_too_much_is_left_and_its_others_kept(tmp_path, clock, where):
    clock.costs = {"Neg": 100}
    clock.results["tool"] = parse(POOLED.format(WRONG[where], "z = Sin(x)"), one=np.int64(1))
    advice = advise(tmp_path, parse(POOLED.format(MASKED, NEGATED)), dims={"S": 8})
    (kept,), (left,) = advice.applied.changes, advice.applied.rejected
    assert (kept.change, kept.by, kept.nodes) == ("Neg removed", "tool", ["a", "b", "z"])
    assert left.outcome == "changes_results" and left.detail.endswith(f"{where}.")
    assert ops(advice.applied.files[0]) == {"Cast": 1, "Neg": 2, "Mul": 1, "Sin": 1}
    assert where in advice.applied.validated_on and left.detail in shown(advice)


def test_the_given_inputs_are_among_those_compared(tmp_path, clock):
    clock.costs = {"Neg": 100}
    clipped = "c = Min(x, most) y = Mul(c, m)"
    clock.results["tool"] = parse(POOLED.format(clipped, NEGATED), most=np.float32(50))
    model = parse(POOLED.format(MASKED, NEGATED))
    given = {"x": np.full((1, 8), 99, "f"), "mask": np.ones((1, 8), int)}
    (left,) = advise(tmp_path, model, inputs=given).applied.rejected
    assert (left.outcome, left.detail) == ("changes_results", "Output 'y' is off by up to 49.")


def test_a_candidate_that_crashes_ort_is_a_finding(tmp_path, clock, monkeypatch):
    request = Worker.request

    def crashing(worker, method, spec=None, **arguments):
        if spec and "candidate" in spec.path and "Max" in ops(spec.path):
            worker.kill()
            raise WorkerError("the worker crashed with signal 11", "crash")
        return request(worker, method, spec, **arguments)

    monkeypatch.setattr(Worker, "request", crashing)
    clock.costs = {"Neg": 100}
    clock.results["tool"] = parse(POOLED.format("t = Max(m, m) y = Mul(x, t)", "z = Sin(x)"))
    applied = advise(tmp_path, parse(POOLED.format(MASKED, NEGATED)), dims={"S": 8}).applied
    (crashed,) = applied.rejected
    assert (crashed.outcome, crashed.detail) == ("fails", "the worker crashed with signal 11.")
    assert applied.improved and [change.change for change in applied.changes] == ["Neg removed"]


def test_an_outside_site_takes_the_place_of_a_rewrite_that_gains_less(tmp_path, clock):
    clock.costs = WITHOUT_SKIP | {"Sum": 50}
    text = SKIP_NORM.replace("s = Add(a, b)", "n = Neg(b) s = Sub(a, n)")
    clock.results["tool"] = parse(text, scale=(512,), bias=(512,))
    model = skip_norm()
    model.graph.node[0].name = "[red]\x1b[2J"
    clock.costs["Add"] = 100
    with pytest.MonkeyPatch.context() as patch:  # The tool's copy has its weights inline.
        patch.setattr("otxgraph.model.prepare.is_weight", lambda tensor: False)
        patch.setattr("otxgraph.model.prepare.in_own_file", lambda tensor: False)
        advice = advise(tmp_path, model)
    (change,) = advice.applied.changes
    assert change.by == "tool" and change.gain_us == pytest.approx(advice.applied.gain_us) == 70
    assert [row.outcome for row in advice.applied.rejected] == ["displaced"]
    assert "\x1b" not in shown(advice)


def test_a_change_of_interface_is_stated_and_applied_only_if_allowed(tmp_path, clock):
    text = "g (float[4,8] x) => (float[4,8] y, float[4,8] m) { m = MatMul(x, w) y = Add(m, b) }"
    model = parse(text, w=(8, 8), b=(8,))
    result = advise(tmp_path, model)
    assert result.remedies.interface.tolist() == [["Output 'm' is gone."]]
    assert not result.applied.files and "--allow-interface-change" in result.applied.message
    applied = advise(tmp_path, model, allow_interface_change=True).applied
    assert [value.name for value in onnx.load(applied.files[0]).graph.output] == ["y"]
    assert applied.remedy.interface == ["Output 'm' is gone."]
    with pytest.raises(otxgraph.OtxgraphError, match="part of the model itself"):
        advise(tmp_path, applied.files[0])


def test_random_ops_are_seeded_for_the_comparison_only(tmp_path, clock):
    clock.costs = WITHOUT_SKIP
    text = (
        SKIP_NORM.replace("y = Layer", "n = Layer")[:-1] + "r = RandomNormalLike(n) y = Mul(n, r) }"
    )
    applied = advise(tmp_path, parse(text, scale=(512,), bias=(512,))).applied
    nodes = onnx.load(applied.files[0]).graph.node
    assert [len(node.attribute) for node in nodes if node.op_type.startswith("Random")] == [0]
    names = {file.name for file in (tmp_path / "out").iterdir()}
    assert names == {"advice.json", "advised.onnx", "session_options.json"}


def test_lossy_changes_leave_the_worst_layer_in_float(tmp_path, monkeypatch):
    """One feature of the second layer's input is huge and unused, and takes all of int8's range."""
    work = OutsideTools._work
    clock = Clock(monkeypatch)
    monkeypatch.setattr(OutsideTools, "_work", work)
    monkeypatch.setattr("otxgraph.workflows.advise.plan._WAITING_SHARE", 0)
    clock.costs = {"MatMul": 500, "MatMulNBits": 400, "Conv": 1000, "Gemm": 1000}
    text = """g (float[B,64] x) => (float[B,64] y) {
        first = MatMul(x, u) a = Mul(first, spike) worst = MatMul(a, v) b = Neg(worst)
        y = MatMul(b, w) }"""
    u, v, w = np.random.default_rng(0).normal(0, 0.1, (3, 64, 64)).astype("f")
    spike, v[0] = np.float32([100, *[1] * 63]), 0
    path = save(tmp_path, parse(text, u=u, v=v, w=w, spike=spike))
    advice = advise(tmp_path, path, allow_lossy=True, dims={"B": 16})
    int8, int4 = advice.applied.lossy
    assert (int8.change, int8.layers, int8.changed, int8.applied) == ("Dynamic int8", 3, 2, True)
    assert int8.kept_in_float == ["worst"] and int8.all_layers_sqnr_db < 30 <= int8.sqnr_db
    assert (int4.changed, int4.applied, int4.speedup) == (0, False, 1)
    assert int8.speedup > 2 and int8.size_bytes < 0.6 * advice.applied.original_bytes
    x = np.random.default_rng(1).normal(size=(16, 64)).astype("f")
    want, got = (outputs(file, x=x)[0] for file in (path, advice.applied.files[0]))
    sqnr_db = 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2))
    assert 30 < sqnr_db == pytest.approx(advice.applied.sqnr_db, abs=3)
    assert "Kept in float: worst" in shown(advice) and "It is lossy" in shown(advice)
    looser = advise(tmp_path, path, allow_lossy=True, min_sqnr=3, dims={"B": 16}).applied
    assert ops(looser.files[0])["MatMulInteger"] == 3
    exact = advise(tmp_path, path, dims={"B": 16}).applied
    assert not exact.lossy and not exact.improved


def test_the_command_really_times_and_writes_what_runs(tmp_path):
    """A 1x1 convolution of one channel, which the quantized kernel runs several times slower."""
    weight = np.full((1, 1, 1, 1), 148, np.uint8)
    path = save(tmp_path, parse(QUANTIZED, s=np.float32(0.05), z=np.uint8(128), w=weight))
    out = tmp_path / "out"
    flags = "--budget=0", "--threads=1", "--provider=cpu", "--json"
    result = json.loads(command("advise", path, "--apply", "-o", out, *flags).stdout)
    assert result == json.loads((out / "advice.json").read_text())
    timed = next(r for r in result["remedies"] if r["disabled"] == ["QDQSelectorActionTransformer"])
    assert timed["low_us"] <= timed["gain_us"] <= timed["high_us"]
    applied = result["applied"]
    assert (out / "advised.onnx").exists() == applied["improved"] == (applied["speedup"] > 1)
