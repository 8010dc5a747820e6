"""From the times of pieces to gains: stages, the nodes that follow, and the machine's speed."""

import numpy as np
import pytest
from onnx.parser import parse_model

import otxgraph
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.piece_runs import typical_pieces
from otxgraph.capture.records import PiecePair
from otxgraph.report.words.precision import still_wide
from otxgraph.runtime.pieces import session
from otxgraph.runtime.pieces.files import Call
from otxgraph.runtime.pieces.stages import sides_between

pytestmark = pytest.mark.slow

NORM = """p{n} = Pow(x{n}, two) v{n} = ReduceMean<axes = [-1]>(p{n}) e{n} = Add(v{n}, tiny)
    d{n} = Sqrt(e{n}) q{n} = Div(x{n}, d{n}) x{next} = Mul(q{n}, scale)"""
SILU = "s{n} = Sigmoid(x{n}) x{next} = Mul(x{n}, s{n})"
OTHER = "x{next} = Erf(x{n})"


def explain(layers, threads=1, rows=64, **options):
    body = " ".join(text.format(n=n, next=n + 1) for n, text in enumerate(layers))
    model = parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[{rows},64] x0) => (float[{rows},64] y)
        <float two = {{2}}, float tiny = {{0.001}}, float[64] scale = {{{", ".join(["1"] * 64)}}}>
        {{ {body} y = Abs(x{len(layers)}) }}"""
    )
    return otxgraph.explain(model, provider="cpu", threads=threads, budget=0, **options)


def stages(result):
    (pairs,) = result._analysis.capture.pieces.values()
    return [pair.stage for pair in pairs if pair.changed]


def with_times(capture, saved_us, unchanged_us=lambda number: 100):
    """``saved_us`` takes a replicate's number, a stage and a pair."""
    ((key, pairs),) = capture.pieces.items()
    for number, replicate in enumerate(capture.replicates):
        times = [np.array([100.0 if p.changed else unchanged_us(number) for p in pairs])]
        for stage in reversed(range(len(replicate.piece_us[key]) - 1)):
            times.insert(0, times[0] + [saved_us(number, stage, pair) for pair in pairs])
        replicate.piece_us[key] = [each.tolist() for each in times]
    return Analysis(capture)


def gains(analysis):
    return {gain.changes[0].kind: gain.gain_us for gain in analysis.account.gains}


@pytest.mark.parametrize(
    ("layers", "threads", "rows", "expected"),
    [
        ([SILU, NORM, SILU], 2, 64, [1, 0, 1]),
        ([SILU, NORM, SILU], 1, 64, [0, 0, 0]),
        ([SILU, OTHER, NORM], 2, 64, [0, 0]),
        ([SILU, NORM], 2, 1, [0, 0]),
    ],
)
def test_neighbours_on_several_threads_change_in_orts_order(layers, threads, rows, expected):
    assert stages(explain(layers, threads, rows)) == expected


def test_a_rewrite_is_credited_with_what_its_changed_neighbour_saves_by_it(tmp_path):
    result = explain([NORM, SILU], threads=2, output_dir=tmp_path)
    assert otxgraph.open_capture(tmp_path).to_dict() == result.to_dict()
    saved = {(0, 0): 40, (0, 1): 15, (1, 1): 20}
    analysis = with_times(
        result._analysis.capture, lambda _, stage, p: p.changed * saved.get((stage, p.stage), 0)
    )
    assert gains(analysis) == pytest.approx({"SimplifiedLayerNormalization": 55, "QuickGelu": 20})


def test_the_graph_between_has_only_the_first_stage(monkeypatch):
    plans, plan_memory = [], session.plan_memory

    def seen(order, sizes):
        offsets, size = plan_memory(order, sizes)
        plans.append(([graph.scope.nodes[i].op_type for graph, i in order], offsets))
        return offsets, size

    monkeypatch.setattr(session, "plan_memory", seen)
    explain([NORM, SILU], threads=2)
    assert plans[1][0] == ["SimplifiedLayerNormalization", "Sigmoid", "Mul", "Abs"]
    for _, offsets in plans:  # As in ORT, the output shares no memory with the other tensors.
        assert list(offsets.values()).count(offsets["y"]) == 1


def test_pieces_that_do_not_fit_together_change_at_once(monkeypatch):
    def call(reads, writes):
        return Call(0, {n: n for n in reads}, {n: n for n in writes}, {}, np.zeros(0), [], False)

    calls = [call("", "a"), call("a", "y")], [call("", "a"), call("a", "y")]
    plain, blocked = dict.fromkeys("ay", (8, 8)), {"a": (1, 8, 8), "y": (8, 8)}
    assert sides_between(calls, [plain, plain], [[1], [0]]) == [1, 0]
    assert sides_between(calls, [plain, blocked], [[1], [0]]) is None
    assert sides_between(calls, [plain, blocked], [[0], [1, 0]]) == [0, 0]
    monkeypatch.setattr(session, "sides_between", lambda *_: None)
    assert stages(explain([NORM, SILU], threads=2)) == [0, 0]


def test_each_stage_is_held_against_the_one_before():
    speeds = np.random.default_rng(0).uniform(1, 1.4, (3, 9, 1))
    runs = speeds * np.array([[[900.0, 100, 50]], [[900, 80, 50]], [[900, 80, 40]]])
    pairs = [PiecePair([0], [0]), PiecePair([1], [1], True), PiecePair([2], [2], True, 1)]
    first, between, last = typical_pieces(runs, pairs)
    assert np.divide(between, first) == pytest.approx([1, 0.8, 1], abs=0.01)
    assert np.divide(last, first) == pytest.approx([1, 0.8, 0.8], abs=0.01)


def test_a_gain_that_does_not_follow_the_machines_speed_keeps_its_mean():
    capture = explain([SILU, OTHER])._analysis.capture
    analysis = with_times(capture, lambda n, _, p: 20 * p.changed, lambda n: 900 if n else 100)
    assert gains(analysis) == pytest.approx({"QuickGelu": 20})


@pytest.mark.parametrize(("call_us", "margin_us"), [(0, 3.2), (21, 5.94), (2100, 10.5)])
def test_the_nodes_that_a_rewrite_removes_are_known_as_well_as_calls_are_cheap(call_us, margin_us):
    capture = explain([NORM, OTHER])._analysis.capture
    (gain,) = (
        with_times(capture, lambda n, _, p: 30 * p.changed, lambda n: call_us)
        .account.profiles["extended"]
        .attribute()
        .measured
    )
    assert gain.estimate.high_us - 30 == pytest.approx(margin_us, abs=0.01)


def test_a_change_after_every_site_counts_though_its_size_varies():
    def saved_us(number, stage, pair):
        return 20 if pair.changed else [2, 2, 2, 22][number] * bool(pair.after)

    analysis = with_times(explain([SILU, OTHER] * 3)._analysis.capture, saved_us)
    assert gains(analysis) == pytest.approx({"QuickGelu": 3 * (20 + 7)})


@pytest.mark.parametrize(
    ("gains_us", "latencies_us", "ending"),
    [
        ([20, 20, 20, 20], [300] * 4, None),
        ([14, 26, 14, 26], [300] * 4, "as it varies between processes. About --budget 40 would"),
        ([-90, 91, -90, 91], [300] * 4, "as it varies between processes. Measure on a quieter"),
        ([14, 26, 14, 26], [300, 450] * 2, "speed changed between processes (300 to 450 µs a run)"),
    ],
)
def test_a_wide_row_has_its_cause_and_a_remedy(gains_us, latencies_us, ending):
    capture = explain([SILU, OTHER])._analysis.capture
    capture.timing_s = 4.0
    for replicate, after_us, gain_us in zip(
        capture.replicates, latencies_us, gains_us, strict=True
    ):
        replicate.waited_us = {}
        for key, runs in replicate.latency_us.items():
            runs[:] = [after_us + (0 if key == "extended" else gain_us)] * len(runs)
    found = still_wide(with_times(capture, lambda n, _, p: gains_us[n] * p.changed))
    assert (ending in found) if ending else found is None
