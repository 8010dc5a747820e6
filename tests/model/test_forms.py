"""Every form of a model gives the same result as its binary file."""

import json
from pathlib import Path

import msgspec
import networkx as nx
import numpy as np
import onnx
import onnx_ir
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.capture.file import read_capture
from otxgraph.model import hub
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.job import job_for
from tests.support import DATA, command, parse, save

LINEAR = "g (float[2,40] x) => (float[2,40] y) { m = MatMul(x, w) a = Add(m, b) y = Relu(a) }"
CPU = {"provider": "cpu", "threads": 1}


@pytest.fixture
def file(tmp_path):
    return save(tmp_path, parse(LINEAR, w=(40, 40), b=(40,)))


def as_text(suffix, encoding="utf-8"):
    def write(file):
        path = file.with_suffix(suffix)
        onnx.save(onnx.load(file), path)
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
        return path

    return write


def with_external_data(file):
    path = file.with_name("apart.onnx")
    onnx.save(onnx.load(file), path, save_as_external_data=True)
    return path


def in_ort_format(file, level="ORT_DISABLE_ALL"):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(file.with_suffix(".ort"))
    ort.InferenceSession(file, options, ["CPUExecutionProvider"])
    return file.with_suffix(".ort")


FORMS = {
    "ModelProto": onnx.load,
    "bytes": Path.read_bytes,
    "onnx_ir": onnx_ir.load,
    "onnx_ir with external data": lambda file: onnx_ir.load(with_external_data(file)),
    "onnxtxt": as_text(".onnxtxt"),
    "textproto": as_text(".textproto", "utf-16"),
    "json": as_text(".json", "utf-8-sig"),
    "ort": in_ort_format,
    "ort as bytes": lambda file: in_ort_format(file).read_bytes(),
}


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("form", FORMS)
def test_a_form_has_the_file_s_graph_and_outputs(form, file):
    model = FORMS[form](file)
    with job_for(model, RunOptions(**CPU), InputOptions()).open() as runner:
        feed = make_feed(runner.model, InputOptions())
        (outputs,) = runner.outputs("all", feed)
        assert [node.op for node in runner.model.graph.nodes] == ["MatMul", "Add", "Relu"]
    plain = ort.InferenceSession(file, providers=["CPUExecutionProvider"]).run(None, feed.values)
    np.testing.assert_allclose(outputs["y"], plain[0], atol=1e-4)
    if not form.startswith("ort"):
        assert nx.utils.edges_equal(otxgraph.load(model).edges, otxgraph.load(file).edges)


def test_a_model_in_memory_is_left_as_it_was_and_named_in_results(file):
    proto = onnx.load(file)
    found = otxgraph.diff(proto, provider="cpu").to_dict()
    assert proto == onnx.load(file)
    assert found["model"].startswith("<ModelProto ")
    assert found["rewrites"] == otxgraph.diff(file, provider="cpu").to_dict()["rewrites"] != []
    assert json.dumps(otxgraph.diff(proto, file.read_bytes()).to_dict()["rewrites"]) == "[]"
    assert len(otxgraph.clusters(proto).to_dict()["clusters"]) == 1


def test_what_is_no_model_is_named(file):
    (text := file.with_name("wrong.onnxtxt")).write_text("<ir_version: 9> g (float x")
    (unmarked := file.with_name("text.onnx")).write_text(onnx.printer.to_text(onnx.load(file)))
    for model, said in [
        (3, "cannot be of type int"),
        (b"", "is empty"),
        (file.read_bytes()[:200], "truncated"),
        (onnx.load(with_external_data(file), load_external_data=False), "Give the model's path"),
        (text, "not an ONNX model in the onnxtxt format"),
        (unmarked, "as text. End its name in .onnxtxt"),
        (in_ort_format(file), "only commands that run ORT"),
    ]:
        with pytest.raises(OtxgraphError, match=said):
            otxgraph.load(model)


def test_sessions_load_an_ort_file_itself(file):
    saved = in_ort_format(file, "ORT_ENABLE_EXTENDED")
    with open_runner(saved, RunOptions(**CPU)) as runner:
        assert runner.spec("all").path == str(saved)
        assert "optimized when it was saved" in runner.warnings[0]
    with pytest.raises(OtxgraphError, match="cannot be edited"):
        otxgraph.advise(saved)
    saved.write_bytes(saved.read_bytes()[:300])
    with pytest.raises(OtxgraphError, match="in ORT's own format, and ONNX Runtime"):
        otxgraph.bench(saved)


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("hf://me/repo/onnx/m.onnx", None),
        ("hf://models/me/repo/onnx/m.onnx", None),
        ("hf://me/repo@refs/pr/3/onnx/m.onnx", "refs/pr/3"),
        ("hf://me/repo@team%2Ffix/onnx/m.onnx", "team/fix"),
        ("https://huggingface.co/me/repo/blob/v1/onnx/m.onnx", "v1"),
        ("https://huggingface.co/me/repo/resolve/main/onnx/m.onnx?download=true", "main"),
        ("https://huggingface.co/me/repo/blob/refs%2Fpr%2F3/onnx/m.onnx", "refs/pr/3"),
    ],
)
def test_hub_addresses(address, revision, file, monkeypatch):
    asked = []
    monkeypatch.setattr(hub, "download", lambda *arguments: asked.append(arguments) or file)
    assert len(otxgraph.load(address)) == 3
    assert asked == [(hub.Address(address, "me/repo", revision, "onnx/m.onnx"), "onnx/m.onnx")]


@pytest.mark.slow
def test_two_models_of_one_name_keep_their_own_results(tmp_path, monkeypatch):
    capture = read_capture(DATA / "varied-cpu.capture.json.gz")

    def replay(job, *_, **__):
        return Analysis(msgspec.structs.replace(capture, model=job.model))

    monkeypatch.setattr("otxgraph.api.explain.run_explain", replay)
    monkeypatch.chdir(tmp_path)
    for path in ("a/model.onnx", "b/model.onnx", "./a/model.onnx", "c/b/model.onnx"):
        assert command("explain", path).exit_code == 0
    assert {f.name: read_capture(f).model for f in Path("otxgraph-out").iterdir()} == {
        "model": "./a/model.onnx",
        "b-model": "b/model.onnx",
        "b-model-2": "c/b/model.onnx",
    }
