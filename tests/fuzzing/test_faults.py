"""Damage that once gave a traceback or a wrong figure."""

import json

import pytest

import otxgraph
from otxgraph import OtxgraphError
from tests.fuzzing import formats
from tests.fuzzing.formats import event, node, written

GRAPH = "levels", 0, "graph"
RUNS = "replicates", 0
MEAN = "performance_summary", "GPU Compute Time", 2
KERNEL = "CUPTI_ACTIVITY_KIND_KERNEL", 1
REFUSED = {
    "summary.csv": [((1, 2), 0, "line 2: '0' is not a count")],
    "sums.csv": [((1, 2), 0, "line 2: '0' is not a count")],
    "nsys.sqlite": [
        ((*KERNEL, 2), "7", "correlationId of CUPTI_ACTIVITY_KIND_KERNEL holds another type"),
        ((*KERNEL, 1), "@overflow", "the column end"),
        ((*KERNEL, 0), None, "k has no time"),
    ],
    "ort.json": [((8, "args", "dropped_event_count"), -1, "dropped_event_count")],
    "ncu.json": [(("data", "Conv", 0, "kernels", 0, "name"), "\ud800", "damaged")],
    "m.graph.json": [
        (("Layers", 0, "Origin"), "@deep", "recursion"),
        (("Layers", 0, "Name"), "\ud800", "surrogates"),
        (("Layers", 0, "LayerType"), None, "LayerType"),
        (("Layers", 0, "Inputs", 0, "Dimensions"), "77", "Dimensions"),
        (("Layers", 0, "Inputs", 0, "Dimensions", 0), 0.5, "Dimensions"),
    ],
    "m.profile.json": [((1, "averageMs"), True, "a time of True"), ((0, "count"), -1, ">= 0")],
    "m.metadata.json": [
        (MEAN, "@nan", "holds nan"),
        (MEAN, -1, "a time of -1"),
        (("device_information", "SMs"), "@nested", "nested too deeply"),
        (("errors",), 7, "errors"),
    ],
    "m.log": [((11, 5), "1e999", "holds inf"), ((14,), "@drop", "do not add up to its Total")],
    "cpu.json": [
        (("version",), 0, "not an otxgraph capture"),
        (("levels", 1, "name"), "../../stranger", "levels are not disable, basic"),
        (("levels", 1), "@displace", "levels are not disable, basic"),
        (("levels", 1, "changed_by", "a"), "@displace", "credits a node that is not there"),
        ((*GRAPH, "nodes", 1, "name"), "i", "a name of their own"),
        ((*GRAPH, "nodes", 1, "outputs", 0), "i", "two sources"),
        ((*GRAPH, "nodes", 1, "inputs", 0), "y", "level disable, it has a cycle"),
        ((*GRAPH, "nodes", 9, "parent"), "gone", "no node holds the subgraph of 'Identity:k'"),
        ((*GRAPH, "nodes", 9, "parent"), "Identity:k", "no node holds"),
        ((*GRAPH, "nodes", 12, "attributes", "then_branch"), "@nested", "nested too deeply"),
        ((*GRAPH, "tensors", "m", "shape", 0), 10**400, "impossible size"),
        (("file_graph", "tensors", "m"), "@drop", "the file, the tensor 'm' is not listed"),
        (("file_nodes",), 12, "number of nodes"),
        (("outputs", 0, "level"), "none", "there is no level 'none'"),
        ((*RUNS, "latency_us", "basic", 0), -1, ">= 0"),
        ((*RUNS, "latency_us", "basic"), [0], "basic lacks timings"),
        ((*RUNS, "profiles", "basic", "host_us", 0), 1e308, "host_us"),
        (("executions",), {}, "no level that was measured"),
        (("ceilings", "flops_per_s", "float32"), 0, "flops_per_s"),
        (("ceilings", "flops_per_s"), {}, "ceilings are incomplete"),
        (("dataset", "levels"), [], "length >= 1"),
        (("missed", 0, "nodes"), [], "length >= 1"),
        (("warnings",), "@deep", "damaged"),
    ],
    "baseline.json": [
        (("fusions",), "@repeat", "the key 'fusions' is there twice"),
        (("outputs", "y", "atol"), "@overflow", "holds inf"),
        (("outputs", "y", "rtol"), -1, "rtol"),
        (("timing_us", "latency", 1), 1e308, "latency"),
        (("other_nodes",), {"A": 10**6, "B": 10**6}, "more nodes than a model may"),
        (("model",), "\ud800", "surrogates"),
    ],
    "plan.toml": [
        (("seed",), "@deep", "not valid TOML"),
        (("models", 0), "C:\new.onnx", r"`models\[0\]` has a control character"),
        (("provider_options", "use_tf32"), [], "Expected `str`"),
        (("threads", 0), 0, "--threads 0"),
        (("seed",), -1, "--seed -1"),
    ],
    "run_config.json": [
        (("runIteration",), "@repeat", "twice"),
        (("ortweb", "shape", "x"), [1, "", 8], "shape"),
        (("ortweb", "path"), "~\0", "ortweb.path"),
    ],
}


@pytest.mark.parametrize(
    ("name", "place", "change", "words"),
    [
        pytest.param(name, *case, id=f"{name}-{'.'.join(map(str, case[0]))}")
        for name, cases in REFUSED.items()
        for case in cases
    ],
)
def test_it_is_refused_with_its_cause(tmp_path, name, place, change, words):
    with pytest.raises(OtxgraphError, match=f"{name}.*{words}"):
        formats.BY_NAME[name].read(written(tmp_path, name, (place, change)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,Duration,us,4\n"
            "0,k,Duration,us,5\n",
            "line 3: one launch has two durations",
        ),
        ("Start (ns),Duration (ns),Duration (ns),CorrId,Name\n1,2,3,4,k\n", "is there twice"),
    ],
)
def test_a_table_with_two_answers_is_refused(tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(OtxgraphError, match=words):
        otxgraph.trace(tmp_path / "t.csv")


def test_a_latency_that_was_saved_as_text_is_still_read(tmp_path):
    result = otxgraph.trace(written(tmp_path, "m.metadata.json", (MEAN, "0.002"))).to_dict()
    assert result["recordings"][0]["details"]["latency_us"] == 2


def test_a_repeated_event_is_warned_of(tmp_path):
    formats.write_profile(tmp_path / "p", [node("a", 1, 9), node("a", 1, 9)])
    (warning,) = otxgraph.trace(tmp_path / "p").warnings
    assert "1 of its node events overlap" in warning


def test_a_subgraph_that_starts_on_its_parents_tick_is_counted_once(tmp_path):
    events = [node("idle", 5, 0), node("body", 5, 10), node("loop", 5, 15)]
    formats.write_profile(tmp_path / "p", [*events, event("Session", "model_run", 0, 20)])
    nodes = otxgraph.trace(tmp_path / "p").to_dict()["nodes"]
    assert [(n["host_us"], n["parent"]) for n in nodes] == [(0, None), (10, "loop"), (5, None)]


def test_names_in_a_capture_never_become_paths(tmp_path):
    """Every name and text leads to a file beside the output folder."""
    capture, out = written(tmp_path, "cpu.json"), tmp_path / "out"
    (secret := tmp_path / "secret").write_text("The user's own words")
    text = capture.read_text()
    for name in ("small.onnx", "cat.png", "x", "y", "m", "Erf", "MatMulAddFusion", "GeluFusionL2"):
        text = text.replace(f'"{name}"', json.dumps(f"{out}/../{name}/../secret"))
        (tmp_path / name).mkdir()
    capture.write_text(text)
    before = {*tmp_path.rglob("*")}
    assert formats.BY_NAME["cpu.json"].read(capture)["model"].endswith("secret")
    assert {path.parent for path in {*tmp_path.rglob("*")} - before - {out}} == {out}
    assert secret.read_text() == "The user's own words"
    for path in out.iterdir():
        assert path.name.startswith("report.") and b"own words" not in path.read_bytes()
