"""Timing rewrites in place: what is cut, what falls back, and that a node has one time."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_model

import otxgraph
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.piece_runs import typical_pieces
from otxgraph.capture.records import PiecePair
from otxgraph.runtime import machine
from otxgraph.runtime.worker_session import WorkerSession
from otxgraph.workflows.timing import in_place, profiler

pytestmark = pytest.mark.slow

HEAD = '<ir_version: 8, opset_import: ["": 17]>'
SILU = "s = Sigmoid({0})\n {1} = Mul({0}, s)"


def explain(tmp_path, model, **options):
    if isinstance(model, str) and not model.startswith("example:"):
        model = parse_model(HEAD + model)
    if not isinstance(model, str):
        onnx.save(model, tmp_path / "model.onnx")
        model = tmp_path / "model.onnx"
    return otxgraph.explain(model, **{"provider": "cpu", "threads": 1, "budget": 0} | options)


def methods(result):
    return {row["kind"]: row["method"] for row in result.to_dict()["gains"]}


@pytest.mark.parametrize("threads", [1, 2])
def test_a_node_and_a_rewrite_have_one_time_wherever_they_are_shown(tmp_path, threads):
    result = explain(tmp_path, "example:cnn", threads=threads, output_dir=tmp_path / "out")
    found = result.to_dict()
    assert found["method"] == "in_place" and set(methods(result).values()) == {"in_place"}
    for row in (*found["gains"], *found["rewrites"]):
        assert row["before_us"] - row["after_us"] == pytest.approx(row["gain_us"], abs=1e-6)
        assert min(row["before_us"], row["after_us"]) >= -1e-9
    times = found["node_times"]
    for site in found["rewrites"]:
        for node in site["after"]:
            assert node["time_us"] == pytest.approx(times[site["level"]][node["name"]], abs=1e-3)
    first, *_, last = times.values()
    assert first["/head/Softmax"] == last["/head/Softmax"] > 0
    by_op = sum(row["before_us"] - row["after_us"] for row in found["op_times"])
    assert by_op == pytest.approx(sum(row["gain_us"] for row in found["gains"]))
    assert otxgraph.open_capture(tmp_path / "out").to_dict() == found


def test_the_branch_that_ran_is_timed_in_place(tmp_path):
    result = explain(
        tmp_path,
        f"""g (float[64,256] x, bool c) => (float[64,256] y) {{
            y = If(c) <
                then_branch = a () => (float[64,256] t) {{
                    {SILU.format("x", "m")}
                    i = Identity(m)
                    t = Abs(i)
                }},
                else_branch = b () => (float[64,256] e) {{ e = Neg(x) }}
            >
        }}""",
        inputs={"c": np.array(True)},
    )
    assert methods(result) == {"QuickGelu": "in_place", "removed Identity": "in_place"}
    assert all(row["before_us"] >= 0 for row in result.to_dict()["gains"])
    assert result.gains.set_index("kind").after_us["QuickGelu"] > 0


def loop(trips, body):
    return f"""g (float[8,64] x) => (float[8,64] y) <int64 n = {{{trips}}}> {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[8,64] v)
            => (bool on, float[8,64] w) {{
            on = Identity(go)
            {body}
        }}>
    }}""".replace('""', "")


def test_kinds_that_share_a_loop_are_shared_out_by_the_profile(tmp_path):
    body = SILU.format("v", "m") + "\n two = Constant<value = float {2}>()\n p = Mul(m, two)\n"
    body += "q = Transpose(p)\n r = MatMul(q, v)\n w = MatMul(v, r)"
    alone = explain(tmp_path, loop(20, SILU.format("v", "m") + "\n w = Abs(m)"))
    assert methods(alone)["QuickGelu"] == "in_place"
    together = methods(explain(tmp_path, loop(20, body)))
    assert together["QuickGelu"] == together["FusedMatMul"] == "profile"


def test_a_long_loop_is_stopped_before_its_profile_fills_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "_MOST_PROFILE_BYTES", 2**23)
    ended = []
    monkeypatch.setattr(WorkerSession, "end_profile", lambda self: ended.append(self))
    result = explain(tmp_path, loop(20_000, SILU.format("v", "m") + "\n w = Abs(m)"))
    assert result.to_dict()["method"] == "ablation" and not ended
    assert any("too many node executions" in warning for warning in result.warnings)


def test_random_shapes_sequences_and_strings_between_nodes(tmp_path):
    result = explain(
        tmp_path,
        f"""g (float[4096] x) => (float[?] y, string[?] text) <float half = {{0.5}}> {{
            r = RandomUniformLike(x)
            keep = Greater(r, half)
            some = Compress(x, keep)
            list = SequenceConstruct(some, some)
            both = ConcatFromSequence<axis = 0>(list)
            {SILU.format("both", "m")}
            y = Abs(m)
            text = Cast<to = 8>(half)
        }}""".replace("string[?]", "string"),
    )
    assert methods(result)["QuickGelu"] == "in_place"


@pytest.mark.parametrize("seed", [2, 7])
def test_branches_within_a_piece_do_not_overwrite_each_other(tmp_path, seed):
    """Indices and large numbers take turns in the planned memory, so a wrong order fails."""
    draw, lines = random.Random(seed).choice, ["small0 = Mod(i, seven)", "large0 = Add(i, million)"]
    for n in range(1, 12):
        small, large = (f"{kind}{draw(range(n))}" for kind in ("small", "large"))
        lines += [f"a{n} = Gather(table, {small})", f"b{n} = Abs({large})"]
        lines += [f"small{n} = {draw(['Identity', 'Abs', 'Abs'])}(a{n})"]
        lines += [f"large{n} = {draw(['Identity', 'Abs', 'Abs'])}(b{n})"]
    every = ", ".join(f"{kind}{n}" for kind in ("small", "large") for n in range(8, 12))
    result = explain(
        tmp_path,
        f"""g (int64[2048] i) => (int64[2048] y)
        <int64 seven = {{7}}, int64 million = {{1000000}}, int64[7] table = {{1, 2, 3, 4, 5, 6, 0}}>
        {{ {" ".join(lines)} y = Max({every}) }}""",
    )
    assert result.to_dict()["method"] == "in_place"


def test_pieces_that_fail_while_they_are_timed_leave_it_to_profiles(tmp_path, monkeypatch):
    def all_in_one_place(order, sizes):
        return dict.fromkeys(sizes, 0), max(sizes.values())

    monkeypatch.setattr("otxgraph.runtime.pieces.session.plan_memory", all_in_one_place)
    result = explain(
        tmp_path,
        """g (int64[2048] i, float[7] table) => (float[2048] y) <int64 n = {7}, int64 m = {999}> {
            small = Mod(i, n) large = Add(small, m) same = Identity(large) f = Cast<to=1>(same)
            r = ReduceMax(f) t = Mul(table, r) y = Gather(t, small) }""",
    )
    assert result.to_dict()["method"] != "in_place"
    assert any("could not be timed in place" in warning for warning in result.warnings)


def test_an_input_that_cannot_be_bound_falls_back_to_profiles(tmp_path):
    result = explain(
        tmp_path,
        f"""g (string[2] words) => (float[2] y) {{
            x = Cast<to = 1>(words)
            {SILU.format("x", "m")}
            y = Abs(m)
        }}""",
        inputs={"words": np.array(["1", "2"])},
    )
    assert methods(result) == {"QuickGelu": "profile"}
    assert any("could not be timed in place (its input words" in w for w in result.warnings)


def test_folding_a_weight_is_timed_with_the_product_that_packs_it(tmp_path):
    weight = numpy_helper.from_array(np.ones((256, 256), np.float32), "w")
    nodes = [
        helper.make_node("Neg", ["w"], ["t"], "fold"),
        helper.make_node("MatMul", ["x", "t"], ["y"], "product"),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 256]) for n in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (pairs,) = explain(tmp_path, model)._analysis.capture.pieces.values()
    assert [(len(p.before), len(p.after)) for p in pairs if p.changed] == [(2, 1)]


def test_a_what_if_is_timed_in_place(tmp_path):
    result = explain(tmp_path, "example:encoder", disable=["BiasGeluFusion"], dims={"sequence": 8})
    capture, (row,) = result._analysis.capture, result.to_dict()["what_if"]
    changed = [pair.changed for pair in capture.pieces["without/0"]]
    saved = [np.subtract(*r.piece_us["without/0"]) @ changed for r in capture.replicates]
    assert sum(changed) == 3
    assert row["gain_us"] == pytest.approx(np.mean(saved), abs=np.abs(saved).max() / 2)


def test_a_slow_model_runs_few_times_and_says_so_first(tmp_path, monkeypatch):
    runs, stages = [], []
    request, profile = WorkerSession._run, in_place.profile_once

    def counted(self, method, count, **arguments):
        runs.append(0 if "probe" in self.spec.path or "ceiling" in self.spec.path else count)
        return request(self, method, count, **arguments)

    def as_if_slow(*arguments):
        return in_place.replace(profile(*arguments), latency_us=2e6)

    monkeypatch.setattr(WorkerSession, "_run", counted)
    monkeypatch.setattr("otxgraph.workflows.timing.measure.profile_once", as_if_slow)
    model = f"g (float[8] x) => (float[8] y) {{ {SILU.format('x', 'm')}\n y = Abs(m) }}"
    result = explain(tmp_path, model, progress=lambda stage, _: stages.append(stage))
    replicates = result._analysis.capture.replicates
    assert {len(times) for r in replicates for times in r.latency_us.values()} == {1}
    assert len(replicates) == 3 and sum(runs) < 40
    assert "over the budget of 0 s" in next(s for s in stages if s.startswith("Timing"))


def test_large_models_are_held_two_at_a_time(tmp_path, monkeypatch):
    schedule = in_place.replace(in_place._SCHEDULE, most_bytes=1)
    monkeypatch.setattr(in_place, "_SCHEDULE", schedule)
    result = explain(tmp_path, "example:encoder", dims={"sequence": 8})
    runs = result._analysis.capture.replicates[0].latency_us
    assert len(runs["extended"]) > len(runs["disable"]) > 0  # It ran beside both others.
    assert not any("did not fit" in warning for warning in result.warnings)


def test_drift_that_the_unchanged_pieces_show_is_taken_out():
    speeds = np.random.default_rng(0).uniform(1, 1.4, (2, 9, 1))
    before, after = speeds * np.array([[[500.0, 100]], [[500, 80]]])
    old, new = typical_pieces([before, after], [PiecePair([0], [0]), PiecePair([1], [1], True)])
    assert np.divide(new, old) == pytest.approx([1, 0.8], abs=1e-3)


def test_a_steady_change_in_unchanged_pieces_is_not_taken_for_drift():
    speeds = np.random.default_rng(0).uniform(1, 1.1, (2, 64, 1))
    before, after = speeds * np.array([[[500.0, 100]], [[400, 80]]])
    old, new = typical_pieces([before, after], [PiecePair([0], [0]), PiecePair([1], [1], True)])
    assert np.divide(new, old) == pytest.approx([0.8, 0.8], abs=0.01)


@pytest.mark.parametrize(
    ("in_product_us", "gain_us"), [([30, 31, 29, 30], 50), ([90, -70, 5, 15], 20)]
)
def test_a_clear_change_in_the_next_node_counts_towards_a_rewrite(tmp_path, in_product_us, gain_us):
    text = (
        f"g (float[64,64] x) => (float[64,64] y) {{ {SILU.format('x', 'a')}\n y = MatMul(a, a) }}"
    )
    capture = explain(tmp_path, text)._analysis.capture
    for replicate, saved_us in zip(capture.replicates, in_product_us, strict=True):
        for key, pairs in capture.pieces.items():
            saved = np.array([20 if p.changed else saved_us if p.after else 0 for p in pairs])
            replicate.piece_us[key] = (100 + saved / 2).tolist(), (100 - saved / 2).tolist()
    (gain,) = Analysis(capture).account.gains
    assert gain.gain_us == pytest.approx(gain_us, abs=0.2)
    assert gain.before_us - gain.after_us == pytest.approx(gain.gain_us)


@pytest.mark.parametrize(
    ("cores", "files", "limit"),
    [
        (8, {}, None),
        (8, {"cpu.max": "max 100000"}, None),
        (1, {}, 1),
        (8, {"cpu.max": "150000 100000\n"}, 2),
        (8, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (8, {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        (6, {}, 4),
    ],
)
def test_default_threads_keep_to_affinity_and_quota(tmp_path, monkeypatch, cores, files, limit):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "usable_cores", lambda: cores)
    monkeypatch.setattr(machine.os, "cpu_count", lambda: 8)
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 4)
    assert machine.thread_limit.__wrapped__() == limit
