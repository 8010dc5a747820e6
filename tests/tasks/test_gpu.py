"""The Model API on real hardware: `pytest -m gpu`."""

import warnings

import numpy as np
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph.common.progress import silent
from otxgraph.runtime.gpu.ncu import find_ncu
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions
from otxgraph.runtime.worker.cuda import device_count
from otxgraph.tasks import ResnetModel
from otxgraph.workflows.job import job_for
from tests.support import save
from tests.tasks import zoo

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not device_count(), reason="no NVIDIA GPU")]

# Little to copy and much to compute, in matrices of 256 MiB.
HEAVY = """g (float[8192,1] x) => (float[1,1] y) {
    t = Transpose(x) a = MatMul(x, t) b = MatMul(a, a) c = MatMul(b, a) y = ReduceMax(c) }"""


class Heavy(otxgraph.Model):
    dataset = [np.full((8192, 1), 0.01, "f")] * 300

    def prepare_input_feed(self, data, session):
        return {"x": data}


@pytest.fixture
def model(tmp_path):
    # The classes are a few grey levels apart, which TF32 would blur.
    made = ResnetModel(zoo.classifier(tmp_path), provider_options={"use_tf32": "0"})
    made.setup_dataset(zoo.class_folders(tmp_path / "data"))
    return made


def test_stats_come_from_nvml_when_asked_for(tmp_path):
    heavy = Heavy(save(tmp_path, HEAVY))
    _, stats = heavy.inference(capture_stats=True)
    assert (stats["provider"], stats["samples"]) == ("CUDAExecutionProvider", 300)
    assert 20 < stats["avg_gpu_util"] <= 100 and stats["peak_memory_mb"] > 512
    heavy.dataset = heavy.dataset[:1]
    assert heavy.inference()[1]["avg_gpu_util"] is None
    with pytest.raises(otxgraph.OtxgraphError, match="no --device-id 99"):
        heavy.inference(device_id=99)


@pytest.mark.skipif(not find_ncu(), reason="no Nsight Compute")
def test_ncu_mode_returns_counters_in_place_of_stats(model):
    outputs, result = model.inference(ncu_mode=True)
    assert model.score_output(outputs)["accuracy"] == 0.6 and "avg_gpu_util" not in result
    assert len(result["kernels"]) >= 4
    assert all(0 < kernel["occupancy_percent"] <= 100 for kernel in result["kernels"])


def test_a_model_optimized_on_cuda_reloads_and_agrees(model, tmp_path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        optimized = model.optimize_model(
            tmp_path / "all.onnx", ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        )
    outputs, stats = optimized.inference()
    assert stats["provider"] == "CUDAExecutionProvider"
    assert optimized.score_output(outputs)["accuracy"] == 0.6
    assert model.compare_outputs(model.inference()[0], outputs)["agreement_ratio"] == 1


def test_a_fusion_that_only_cuda_has_is_warned_of(tmp_path):
    text = "g (float[2,4,8] x, float[2,1,8] b) => (float[2,4,8] y) { a = Add(x, b) y = Softmax(a) }"
    with pytest.warns(UserWarning, match="loads on the cuda provider, and not on the CPU"):
        Heavy(save(tmp_path, text)).optimize_model(tmp_path / "fused.onnx", "extended")


def test_each_level_has_its_own_gpu_memory(tmp_path):
    heavy = Heavy(save(tmp_path, HEAVY))
    heavy.dataset = heavy.dataset[:3]
    job = job_for(heavy, RunOptions("cuda"), InputOptions())
    with job.open() as runner:
        taken = [row.device_bytes for row in job.score(runner, silent).levels]
    assert 2**29 < min(taken) <= max(taken) < 2 * min(taken)


def test_each_sample_gets_its_own_answer_under_a_cuda_graph(tmp_path):
    model = ResnetModel(
        zoo.classifier(tmp_path), provider_options={"use_tf32": "0", "enable_cuda_graph": "1"}
    )
    model.setup_dataset(zoo.class_folders(tmp_path / "data"))
    with pytest.warns(UserWarning, match="ran without the CUDA graph"):
        outputs, _ = model.inference()
    assert model.score_output(outputs)["accuracy"] == 0.6
    result = otxgraph.explain(model, budget=0).to_dict()
    assert result["method"] == "ablation"
    assert {level["accuracy"] for level in result["dataset"]["levels"]} == {0.6}


def test_check_scores_a_dataset_with_tf32_off(tmp_path):
    model = ResnetModel(zoo.classifier(tmp_path))
    model.setup_dataset(zoo.class_folders(tmp_path / "data"))
    result = otxgraph.check(model)
    assert (result.verdict, result.environment.provider_options["use_tf32"]) == ("same", "0")
    assert {level["accuracy"] for level in result.to_dict()["dataset"]["levels"]} == {0.6}
