import json
import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.runtime.worker.cuda import device_count
from otxgraph.tasks import saving
from tests.support import LIGHT, ROOT, parse, save
from tests.tasks import zoo

LEVEL = ort.GraphOptimizationLevel
LINEAR = "g (float[n,200] x) => (float[n,200] y) { a = MatMul(x, w) b = Add(a, c) y = Relu(b) }"
no_gpu = pytest.mark.skipif(device_count() > 0, reason="about machines without a GPU")


class Rows(otxgraph.Model):
    def setup_dataset(self, directory):
        return [np.full((1, 200), value, "f") for value in (1, -1, 2)]

    def prepare_input_feed(self, data, session):
        return {session.get_inputs()[0].name: data}


def linear(folder, **saved):
    return save(folder, parse(LINEAR, w=np.eye(200, dtype="f"), c=np.ones(200, "f")), **saved)


def rows(file, kind=Rows):
    model = kind(file, provider="cpu", threads=1)
    model.setup_dataset("unused")
    return model


def firsts(model):
    return [result[0][0, 0] for result in model.inference()[0]]


def ops(file):
    return [node.op_type for node in onnx.load(file, load_external_data=False).graph.node]


def test_samples_may_be_returned_or_set_and_by_a_mixin(tmp_path):
    class Sets(Rows):
        def setup_dataset(self, directory):
            self.dataset = super().setup_dataset(directory)[1:]
            return len(self.dataset)

    class Mixin:
        @staticmethod
        def setup_dataset(directory):
            return np.full((1, 1, 200), 5, "f")

    class Mixed(Mixin, Rows):
        pass

    class Plain(Rows):
        pass

    class Diamond(Plain, Sets):
        pass

    found = [firsts(rows(linear(tmp_path), kind)) for kind in (Rows, Sets, Mixed, Diamond)]
    assert found == [[2, 0, 3], [0, 3], [6], [0, 3]]


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (None, r"Rows has no dataset\. Call setup_dataset\(directory\).*self\.dataset"),
        (iter([1]), "can be read only once"),
        ("photos", "is a str, not samples"),
        ([], "has no samples"),
        ([np.ones((1, 3), "f")], r"model\.onnx: fails on sample 0: .*invalid dimensions"),
    ],
)
def test_an_unusable_dataset_says_what_to_do(tmp_path, dataset, message):
    model = Rows(linear(tmp_path), provider="cpu")
    model.dataset = dataset
    with pytest.raises(OtxgraphError, match=message):
        model.inference()


def test_an_error_in_the_subclass_is_passed_on_with_its_sample(tmp_path):
    class Fragile(Rows):
        def prepare_input_feed(self, data, session):
            return {"x": data * (1 / (int(data[0, 0]) + 1))}

    model = rows(linear(tmp_path), Fragile)
    with pytest.raises(ZeroDivisionError, match=r"Fragile\.prepare_input_feed on sample 1"):
        model.inference()
    with pytest.raises(NotImplementedError, match="Fragile has no score_output"):
        model.score_output([])


def test_a_missing_file_is_named_at_once(tmp_path):
    with pytest.raises(OtxgraphError, match=r"gone\.onnx: no such file"):
        Rows(tmp_path / "gone.onnx")
    with pytest.raises(OtxgraphError, match="OWNER/REPO"):
        Rows("model.onnx", repo_id="resnet")


def test_inference_does_not_optimize_and_survives_a_change_of_folder(tmp_path, monkeypatch):
    seen = []

    class Curious(Rows):
        def prepare_input_feed(self, data, session):
            seen.append(session.get_session_options().graph_optimization_level)
            return {"x": data}

    monkeypatch.chdir(tmp_path)
    model = rows(linear(tmp_path).name, Curious)
    monkeypatch.chdir(ROOT)
    assert (firsts(model), set(seen)) == ([2, 0, 3], {LEVEL.ORT_DISABLE_ALL})


@no_gpu
def test_without_a_gpu_it_runs_on_the_cpu_and_says_so(tmp_path):
    model = Rows(linear(tmp_path))
    model.setup_dataset("unused")
    with pytest.warns(UserWarning, match="No GPU is visible, so this ran on the CPU"):
        _, stats = model.inference(device_id=1, capture_stats=True)
    assert (stats["avg_gpu_util"], stats["peak_memory_mb"]) == (None, None)
    assert (stats["provider"], len(stats["inference_times_ms"])) == ("CPUExecutionProvider", 3)
    assert stats["total_inference_time_ms"] == pytest.approx(3 * stats["avg_inference_time_ms"])
    assert json.loads(json.dumps(stats)) == stats
    with pytest.raises(OtxgraphError, match="Nsight Compute needs an NVIDIA GPU"):
        model.inference(ncu_mode=True)


def test_a_terminal_gets_a_progress_bar(tmp_path, monkeypatch, capsys):
    model = rows(linear(tmp_path))
    model.inference()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    model.inference()
    out, err = capsys.readouterr()
    assert not out and "1/3" in err


@pytest.mark.network
def test_a_model_from_the_hub(downloaded):
    class Sentences(otxgraph.Model):
        dataset = ([101, 7592, 102],)

        def prepare_input_feed(self, data, session):
            return {port.name: np.ones((1, 3), int) for port in session.get_inputs()}

    downloaded()
    model = Sentences("onnx/model.onnx", repo_id="Xenova/all-MiniLM-L6-v2", provider="cpu")
    assert model.inference()[0][0][0].shape == (1, 3, 384)


@pytest.mark.parametrize("external", [False, True])
def test_an_optimized_model_is_one_file_that_outlives_its_source(tmp_path, external):
    (source := tmp_path / "source").mkdir()
    model = rows(linear(source, save_as_external_data=external, size_threshold=0))
    with warnings.catch_warnings(action="error"):
        fused = model.optimize_model(tmp_path / "out/fused.onnx", LEVEL.ORT_ENABLE_EXTENDED)
    assert (type(fused), fused.dataset is model.dataset) == (Rows, True)
    assert (ops(fused), ops(model)) == (["FusedGemm"], ["MatMul", "Add", "Relu"])
    shutil.rmtree(source)
    assert (os.listdir(tmp_path / "out"), firsts(fused)) == (["fused.onnx"], [2, 0, 3])


def test_weights_that_do_not_fit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "fits_one_file", lambda size: size < 100_000)
    model = rows(linear(tmp_path))
    for level in ("extended", 1):
        model.optimize_model(tmp_path / "out/optimized.onnx", level)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert sorted(os.listdir(moved)) == ["optimized.onnx", "optimized.onnx.data"]
    assert ops(moved / "optimized.onnx") == ["Gemm", "Relu"]
    assert firsts(rows(moved / "optimized.onnx")) == [2, 0, 3]


def test_a_warning_comes_exactly_when_the_file_is_tied_to_this_cpu(resnet, tmp_path):
    resnet.setup_dataset(zoo.class_folders(tmp_path / "data"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        optimized = resnet.optimize_model(tmp_path / "all.onnx", LEVEL.ORT_ENABLE_ALL)
    tied = "ReorderOutput" in ops(optimized)
    assert ["tied to this hardware" in str(each.message) for each in caught] == [True] * tied
    assert optimized.score_output(optimized.inference()[0])["top5_accuracy"] == 0.8


def test_an_old_file_whose_weights_are_inputs_keeps_its_one_input(tmp_path):
    model = otxgraph.tasks.SqueezenetModel(LIGHT / "light_squeezenet.onnx", provider="cpu")
    model.setup_dataset(zoo.paint(tmp_path / "a.png", (1, 2, 3)).parent)
    optimized = model.optimize_model(tmp_path / "fused.onnx", "extended")
    np.testing.assert_allclose(optimized.inference()[0], model.inference()[0], rtol=1e-4)


def test_a_refused_or_failed_save_loses_nothing(tmp_path):
    file = linear(tmp_path, save_as_external_data=True, location="out.onnx.data")
    (tmp_path / "link.onnx").symlink_to(file)
    (tmp_path / "old.onnx").write_text("old")
    text = """g (double[2] x) => (double[2] y) {
        low = Constant<value = double {0}>() a = Relu(x) y = Clip(a, low) }"""
    broken = Rows(save(tmp_path, text, "broken.onnx"), provider="cpu")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    for model, name, level, message in [
        (rows(file), "link.onnx", "all", "is part of the model"),
        (rows(file), "out.onnx", "all", r"out\.onnx\.data: is part of the model"),
        (rows(file), ".", "all", "is a directory"),
        (rows(file), "a.ort", "all", "its own format"),
        (rows(file), "old.onnx/a.onnx", "all", "cannot be a directory"),
        (rows(file), "old.onnx", "fast", "level fast: no such level"),
        (broken, "old.onnx", "basic", "cannot be saved at level basic"),
    ]:
        with pytest.raises(OtxgraphError, match=message):
            model.optimize_model(tmp_path / name, level)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_the_example_runs_as_a_script(tmp_path):
    command = [sys.executable, ROOT / "examples" / "custom_model.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    assert "{'accuracy': 0.95}" in done.stdout and "{'agreement_ratio': 1.0}" in done.stdout
    assert "disable" in done.stdout and not os.listdir(tmp_path)
