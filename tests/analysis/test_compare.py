"""Fusions lost and gained on real ORT graphs, and times and outputs with planted values."""

import dataclasses
import json

import numpy as np
import pytest

from otxgraph import Comparison, OtxgraphError
from otxgraph.analysis.compare import extracts
from otxgraph.analysis.compare.baseline import from_baseline, to_baseline
from otxgraph.analysis.compare.differences import compare_sides
from otxgraph.analysis.compare.gates import parse_gates
from otxgraph.analysis.compare.outputs import judge_outputs
from otxgraph.analysis.compare.sides import Side, Unit, side_of
from otxgraph.capture.baseline import is_baseline, read_baseline, write_baseline
from otxgraph.capture.file import read_capture
from otxgraph.capture.records import Capture, Input, Replicate
from otxgraph.common.progress import silent
from otxgraph.model.examples import build_example
from otxgraph.report.exports.comparison import comparison_markdown
from otxgraph.report.page.compare import comparison_page
from otxgraph.report.words.compare import failure_text
from otxgraph.runtime.machine import describe_machine
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.recording import record_misses
from tests.support import DATA, parse, save
from tests.workflows.exports import exposed, renamed

GATES = parse_gates(["lost-fusion", "slower=5%"])


def untimed(folder, model):
    with open_runner(save(folder, model), RunOptions("cpu", threads=1)) as runner:
        levels, _ = record_levels(runner, silent)
        capture = Capture("model", 0, runner.environment(), levels)
        record_misses(runner, capture, {})
    capture.replicates = [Replicate({level.name: [1.0] for level in levels})] * 2
    return side_of(capture, "capture")


def stored(folder, side):
    return from_baseline(read_baseline(write_baseline(to_baseline(side), folder / "baseline.json")))


def compared(*arguments, **options):
    return Comparison(compare_sides(*arguments, **options))


def changes(a, b):
    result = compared(a, b).to_dict()
    return [
        [(row["kind"], place["node"]) for row in result[key] for place in row["places"]]
        for key in ("lost", "gained")
    ]


def norms(*styles):
    """A chain of LayerNorms: spelled out, blocked by an output, as the op itself, or an Add."""
    lines, outputs = [], []
    for i, style in enumerate(styles):
        lines.append(f"t{i} = Tanh(x{i})")
        if style in ("native", "add"):
            op = f"Add(t{i}, b)" if style == "add" else f"LayerNormalization(t{i}, g, b)"
            lines.append(f"x{i + 1} = {op}")
            continue
        lines.append(
            f"m{i} = ReduceMean<axes=[-1]>(t{i}) c{i} = Sub(t{i}, m{i}) p{i} = Pow(c{i}, two) "
            f"v{i} = ReduceMean<axes=[-1]>(p{i}) e{i} = Add(v{i}, eps) s{i} = Sqrt(e{i}) "
            f"d{i} = Div(c{i}, s{i}) k{i} = Mul(d{i}, g) x{i + 1} = Add(k{i}, b)"
        )
        outputs += [f", float[4,1] s{i}"] * (style == "blocked")
    head = f"g (float[4,8] x0) => (float[4,8] x{len(styles)}{''.join(outputs)})"
    constants = {"two": np.float32(2), "eps": np.float32(1e-5)}
    return parse(f"{head} {{ {' '.join(lines)} }}", g=(8,), b=(8,), **constants)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return untimed(tmp_path_factory.mktemp("three"), norms("plain", "plain", "plain"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "styles, blocked, rename",
    [
        ("plain add plain", [], True),
        ("native native native", [], False),
        ("plain blocked plain", ["s1"], False),
        ("blocked native blocked", ["s0", "s2"], True),
    ],
)
def test_only_work_that_now_runs_in_pieces_is_lost(tmp_path, three, styles, blocked, rename):
    model = norms(*styles.split())
    names = renamed(model) if rename else {}
    other = untimed(tmp_path, model)
    expected = sorted(("LayerNormalization", names.get(name, name)) for name in blocked)
    for side in (three, stored(tmp_path, three)):
        lost, gained = changes(side, other)
        assert (sorted(lost), gained) == (expected, [])
        lost, gained = changes(other, side)
        assert (lost, sorted(gained)) == ([], expected)


def test_a_gain_elsewhere_does_not_hide_a_loss(tmp_path):
    a, b = (untimed(tmp_path, norms(*s.split())) for s in ("blocked plain", "plain blocked"))
    assert changes(a, b) == [[("LayerNormalization", "s1")], [("LayerNormalization", "s0")]]
    assert changes(stored(tmp_path, a), b)[0] == [("LayerNormalization", "s1")]


@pytest.mark.slow
def test_a_small_fusion_that_gives_way_to_a_larger_one_is_no_loss(tmp_path):
    """Where Gelu is blocked, the MatMul after it takes in its last Mul."""
    mended = untimed(tmp_path, build_example("encoder"))
    broken = untimed(tmp_path, exposed(node="/layer.1/mlp/act/Erf"))
    assert "FusedMatMul (Mul)" in [unit.kind for unit in broken.units]
    for side in (broken, stored(tmp_path, broken)):
        assert changes(side, mended) == [[], [("BiasGelu", "/layer.1/mlp/act/Erf")]]
        assert changes(mended, side) == [[("BiasGelu", "/layer.1/mlp/act/Erf")], []]


@pytest.mark.slow
def test_a_convolution_that_keeps_part_of_its_fusion_has_lost_and_not_gained(tmp_path):
    a = untimed(tmp_path, build_example("cnn"))
    model = exposed("cnn", "/block.1/conv2/Conv")
    names = renamed(model)
    b = untimed(tmp_path, model)
    for side in (a, stored(tmp_path, a)):
        ((kind, node),), gained = changes(side, b)
        assert "BatchNormalization" in kind
        assert node == names["/block.1/conv2/Conv"] and not gained


def timed(seed, speed=1.0, matmul=600.0, split=False, name="a", **environment):
    """1,000 µs: a MatMul, a Gelu of 100 or its pieces of 250, and 300 outside any node."""
    random = np.random.default_rng(seed)
    drift = speed * random.uniform(0.8, 1.2, 8)

    def noisy(us):
        return us * drift * random.normal(1, 0.005, 8)

    units = [Unit("MatMul", ("MatMul",), ("m",), time_us=noisy(matmul))]
    if split:
        units += [
            Unit(op, (op,), (n,), time_us=noisy(125)) for op, n in (("Erf", name), ("Mul", "b"))
        ]
    else:
        units.append(Unit("Gelu", ("Erf", "Mul"), (name, "b"), ("GeluFusion",), noisy(100)))
    latency = noisy(300 + matmul + (250 if split else 100))
    fields = {"provider": "CPUExecutionProvider", "ort_version": "1"} | environment
    here = describe_machine()
    for key, value in fields.items():
        setattr(here, key, value)
    inputs = [Input("x", "float32", (1, 8), "ones")]
    return Side("m", "live", here, inputs, 0, units, [], latency, 0.0, {"matmul": noisy(400)})


def test_time_is_split_between_a_lost_fusion_and_a_slower_kernel(tmp_path):
    b = timed(1, matmul=700, split=True)
    for a in (timed(0), stored(tmp_path, timed(0))):
        result = compared(a, b, GATES)
        rows, scale = result.gains.set_index("cause"), b.calibration_us["matmul"].mean() / 400
        assert rows.gain_us["lost"] == pytest.approx(-150 * scale, rel=0.05)
        assert rows.gain_us["kernel"] == pytest.approx(-100 * scale, rel=0.1)
        remainder = result.to_dict()["remainder"]["gain_us"]
        assert rows.gain_us.sum() + remainder == pytest.approx(result.total.gain_us)
        assert list(result.gates.status) == ["fail", "fail"]


@pytest.mark.parametrize(
    "speed, matmul, version, status",
    [
        (2, 600, "1", "pass"),
        (0.5, 1600, "1", "fail"),
        (1, 630, "1", "pass"),
        (2, 600, "2", "unknown"),
    ],
)
def test_the_gate_tells_a_slow_machine_from_a_slow_model(speed, matmul, version, status):
    result = compared(timed(0), timed(1, speed, matmul, ort_version=version), GATES)
    assert list(result.gates.status) == ["pass", status]


@pytest.mark.parametrize("change", ["cpu", "cores", "threads", "shape"])
def test_other_machines_and_shapes_are_not_comparable_in_time(change):
    b = timed(1, matmul=5000, split=True, **({} if change == "shape" else {change: 999}))
    if change == "shape":
        b = dataclasses.replace(b, inputs=[Input("x", "float32", (8, 8), "ones")])
    result = compared(timed(0), b, GATES)
    assert result.total is None and result.gains.gain_us.isna().all()
    assert list(result.gates.status) == ["fail", "unknown"]
    assert "Not comparable in time: different" in comparison_page(result._result)


def test_a_gpu_capture_equals_itself():
    a, b = (side_of(read_capture(next(DATA.rglob("*capture*.gz"))), "capture") for _ in "ab")
    result = compared(a, b, GATES)
    assert result.passed and set(result.gains.cause) == {"kernel"}
    assert result.total.gain_us == 0 and result.gains.before_us.sum() > 0


def test_names_stay_text():
    name = "<script>@all|x\x1b[2J"
    result = compare_sides(timed(0, name=name), timed(1, split=True, name=name), GATES)
    assert "&lt;script&gt;" in comparison_page(result)
    assert "<script>" not in comparison_page(result)
    assert "`<script>@all|x\\x1b[2J" in comparison_markdown(result)
    assert "\x1b" not in failure_text(result)


def giving(outputs, whole):
    """A side with these outputs: whole as after a run, or only as a baseline keeps them."""
    kept = {"values": outputs if whole else {}, "extracts": extracts.extract_all(outputs, {})}
    return dataclasses.replace(timed(0), inputs_digest="same", **kept)


@pytest.mark.parametrize(
    "change, differs",
    [
        (lambda y: y * np.float32(1 + 1e-5), False),
        (lambda y: y * np.float32(1.01), True),
        (lambda y: y[::-1], True),
        (lambda y: np.where(np.arange(y.size) == 77, np.float32(9), y), True),
        (lambda y: np.where(np.arange(y.size) == 77, np.float32("nan"), y), True),
        (lambda y: y[1:], True),
    ],
)
def test_extracts_show_changed_outputs(change, differs):
    y = np.random.default_rng(0).standard_normal(4096, np.float32)
    rest = {"labels": [np.array(["a"], object)], "scores": [{1: 0.5}]}
    a, b = (giving({"y": v} | rest, whole=False) for v in (y, change(y)))
    assert list(judge_outputs(a, b, []).differences) == ["y"] * differs


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    "other, wrong, by_value",
    [
        ("p=0 q=1 z=2", "", ""),
        ("z=2 y=1 x=0", "", ""),
        ("q=1 p=0 z=2", "", "x with p, y with q"),
        ("extra=3 p=0 y=1 z=2", "", "x with p"),
        ("x=1 y=0 z=2", "x y", ""),
        ("p=0 q=0 z=2", "y", ""),
        ("q=3 p=0 z=2", "y", "x with p"),
        ("q=1 z=2", "x", "y with q"),
    ],
)
def test_outputs_pair_by_name_then_position_then_value(whole, other, wrong, by_value):
    values = np.random.default_rng(0).standard_normal((4, 64), np.float32)
    a = giving(dict(zip("xyz", values, strict=False)), whole)
    b = giving({item[:-2]: values[int(item[-1])] for item in other.split()}, whole)
    warnings = []
    found = judge_outputs(a, b, warnings)
    assert list(found.differences) == wrong.split()
    assert found.verdict == ("differs" if wrong else "same")
    assert warnings == ([f"Renamed outputs were paired by value: {by_value}."] if by_value else [])


@pytest.mark.parametrize("whole", [True, False])
def test_a_renamed_sequence_must_keep_its_order(whole):
    one, two = np.random.default_rng(0).standard_normal((2, 8), np.float32)
    a = giving({"y": [one, two]}, whole)
    assert judge_outputs(a, giving({"z": [one, two]}, whole), []).verdict == "same"
    assert judge_outputs(a, giving({"z": [two, one]}, whole), []).verdict == "differs"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_survives_windows(tmp_path, three, encoding):
    path = write_baseline(to_baseline(three), tmp_path / "base")
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert is_baseline(path)
    assert [unit.nodes for unit in from_baseline(read_baseline(path)).units if unit.fused] == [
        unit.nodes for unit in three.units if unit.fused
    ]


def test_a_baseline_survives_a_formatter_that_sorts_its_keys(tmp_path, three):
    """B lacks the middle LayerNorm, so the other two are paired by the names of their nodes."""
    other = untimed(tmp_path, norms("plain", "add", "plain"))
    path = write_baseline(to_baseline(three), tmp_path / "base.json")
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    side = from_baseline(read_baseline(path))
    for pair, counts in (((side, other), [(2, 2), (1, 0)]), ((other, side), [(2, 2), (0, 1)])):
        rows = [row for row in compare_sides(*pair).gains if row.kind == "LayerNormalization"]
        assert [(row.nodes_a, row.nodes_b) for row in rows] == counts


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda text: text[:900], "damaged"),
        (lambda text: text.replace('  "seed"', '<<<<<<< HEAD\n  "seed"'), "merge conflict"),
        (lambda text: json.dumps(json.loads(text) | {"version": 2}), "newer otxgraph"),
        (lambda text: text.replace('"latency": [', '"latency": [1, '), "differ in length"),
        (lambda text: text.replace('"inflation": 0.0', '"inflation": NaN'), "holds nan"),
    ],
)
def test_a_damaged_baseline_is_named(tmp_path, damage, words):
    path = write_baseline(to_baseline(timed(0)), tmp_path / "base.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(OtxgraphError, match=rf"base\.json: .*{words}"):
        read_baseline(path)
