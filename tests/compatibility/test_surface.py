"""Public names, signatures, flags, JSON keys and table columns are those of surface.txt."""

import json
import os
import shutil

import pytest

import otxgraph
from otxgraph.workflows import bench
from tests.compatibility import listing, samples, surface
from tests.support import command, unavailable
from tests.workflows import faults

CPU = "--provider cpu --threads 1"
TIMED = f"{CPU} --budget 0"
# Between them, a command's runs fill its lists and optional records.
RUNS = {
    "advise": [f"varied.onnx {TIMED} --apply -o out"],
    "bench": [f"failing.onnx {TIMED}"],
    "check": [f"wrong.onnx {CPU} --inputs wrong.npz"],
    "clusters": ["varied.onnx"],
    "compare": [
        "varied-cpu.baseline.json unfused.json --fail-on lost-fusion",
        "unfused.json varied-cpu.baseline.json",
        f"relu.onnx {TIMED} --save-baseline saved.json",
    ],
    "conformance": [f"--kind simple --include sign {CPU}"],
    "diff": [f"varied.onnx {CPU} --node c", "varied.onnx wrong.onnx"],
    "doctor": [""],
    "explain": [f"{models} {TIMED}" for models in ("relu.onnx", "full.onnx half.onnx")],
    "report": [f"{n}.capture.json.gz" for n in ("varied-cpu", "failing-cpu", "encoder-cuda")],
    "sweep": [f"relu.onnx {TIMED}"],
    "trace": [
        "cnn-nsys.profile.json.gz cnn-nsys.sqlite.gz",
        "cnn-cuda.ncu.csv.gz",
        "off.json on.json --model split.onnx",
    ],
    "trt compare": ["a.engine b.engine"],
    "trt draw": ["a.engine.graph.json"],
    "trt layers": ["a.engine --model varied.onnx --provider cpu"],
    "trt log": ["a.log"],
    "trt partitions": ["split.onnx --provider openvino --python {openvino}"],
    "trt process": ["varied.onnx out --print-only"],
    "web": ["relu.onnx --budget 0 --threads 1"],
}
RESULTS = {
    "advise": otxgraph.Advice,
    "bench": otxgraph.Bench,
    "check": otxgraph.Check,
    "clusters": otxgraph.Clusters,
    "compare": otxgraph.Comparison,
    "conformance": otxgraph.Conformance,
    "diff": otxgraph.Diff,
    "report": otxgraph.Explanation,
    "sweep": otxgraph.Sweep,
    "trace": otxgraph.Trace,
    "trt compare": otxgraph.trt.EngineComparison,
    "trt layers": otxgraph.trt.EngineLayers,
    "trt partitions": otxgraph.trt.Partitions,
    "web": otxgraph.Web,
}


@pytest.fixture
def hold(tmp_path_factory):
    lock = tmp_path_factory.getbasetemp().parent / "surface.lock"
    return lambda name, found: listing.hold(name, found, lock)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return samples.write_all(tmp_path_factory.mktemp("samples"))


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "_LOADS", 2)
    monkeypatch.setattr("otxgraph.runtime.benchmark._MIN_REPLICATES", 2)


def test_names_and_signatures(hold):
    hold("Python", surface.python_names())


def test_flags(hold):
    hold("Commands", surface.flags())


def test_the_capture_s_fields(hold):
    hold("Capture", surface.capture_fields())


def test_every_command_s_json_is_pinned():
    named = {" ".join(w for w in h.split()[1:] if w.islower()) for h in surface.flags()}
    assert named - {"", "trt"} == RUNS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_json_keys_and_columns(name, hold, folder, monkeypatch):
    openvino = os.environ.get("OTXGRAPH_OPENVINO_PYTHON")
    if name == "trt partitions" and not openvino:
        unavailable("set OTXGRAPH_OPENVINO_PYTHON to a Python with onnxruntime-openvino")
    if name == "check":
        faults.require_div_mul()
    results, found = [], {}
    if kind := RESULTS.get(name):
        real = kind.__init__

        def noting(self, *arguments, **keywords):
            real(self, *arguments, **keywords)
            results.append(self)

        monkeypatch.setattr(kind, "__init__", noting)
    for run in RUNS[name]:
        words = [word.format(openvino=openvino) for word in f"{name} {run} --json".split()]
        if name == "report":  # The command makes no public result.
            otxgraph.open_capture(words[1])
        done = command(*words)
        if name == "web" and done.exit_code == 2:
            unavailable(done.stderr)
        assert done.exit_code in (0, 1), done.stderr
        printed = json.loads(done.stdout)
        assert printed["schema"] == 1
        surface.add_keys(found, printed)
    for result in results:
        surface.add_columns(found, result)
        assert result.to_dict().keys() <= found["."]
    hold(f"otxgraph {name} --json", found)


def test_the_listing_takes_additions_and_nothing_else(tmp_path, monkeypatch):
    file = tmp_path / "surface.txt"
    file.write_text("[part]\nf(a)\n    b=1\n", "utf-8")

    def hold(found):
        listing.hold("part", found, tmp_path / "lock", file)

    monkeypatch.delenv(listing.ADD, raising=False)
    with pytest.raises(AssertionError, match=r"New in part.*\n.*f\(a\): c=2"):
        hold({"f(a)": {"b=1", "c=2"}})
    monkeypatch.setenv(listing.ADD, "1")
    for broken in ({}, {"f(a)": {"b=2"}}, {"f(a, b=1)": set()}, {"f(a, c)": {"b=1"}}):
        with pytest.raises(AssertionError, match="Removed from part or changed"):
            hold(broken)
    hold({"f(a)": {"b=1", "c=2"}, "g()": set()})
    assert file.read_text("utf-8").endswith("[part]\nf(a)\n    b=1 c=2\ng()\n")
    hold({"f(a, d=None)": {"b=1", "c=2"}, "g()": set()})
    assert "f(a, d=None)" in file.read_text("utf-8")
