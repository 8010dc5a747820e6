"""`explain A B`, `compare` and `sweep` on real hardware: `pytest -m gpu`."""

import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import otxgraph
from otxgraph.runtime.worker.cuda import device_count
from tests.support import parse, save
from tests.workflows.pairs import example

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not device_count(), reason="no NVIDIA GPU")]

ON_CUDA = {"provider": "cuda", "budget": 0}
LARGE = {"batch": 64, "sequence": 256}
WITHOUT_BIAS_GELU = [{}, {"disabled_optimizers": ["BiasGeluFusion"]}]


def test_a_float16_copy_is_matched_timed_and_weighed(tmp_path):
    model = example(tmp_path)
    half = save(tmp_path, convert_float_to_float16(onnx.load(model), keep_io_types=True))
    result = otxgraph.explain(model, half, dims=LARGE, output_dir=tmp_path / "out", **ON_CUDA)
    pair = result.to_dict()["pair"]
    assert (pair["precision"], pair["argument"]) == ("float16", "node_block_list")
    assert 40 < pair["output_sqnr_db"] < 80
    assert pair["unmatched_before_us"] < 0.05 * result.levels.latency_us.iloc[0]
    assert set(result.gains.method) == {"profile"} and result.gains.launches_before.sum() > 20
    assert otxgraph.open_capture(tmp_path / "out").to_dict() == result.to_dict()


@pytest.mark.parametrize("options", [{}, {"enable_cuda_graph": "1"}])
def test_two_sets_of_options_differ_at_the_fusion(options):
    result = otxgraph.explain(
        "example:encoder",
        session_options=WITHOUT_BIAS_GELU,
        provider_options=options,
        dims=LARGE,
        **ON_CUDA,
    )
    assert len(result.rewrites) == 3 and result.rewrites.kind.str.contains("BiasGelu").all()
    assert result.outputs_verdict == "same" and result.total.gain_us < 0


def test_the_cpu_against_cuda(tmp_path):
    text = "g (float[512,512] x) => (float[512,512] y) { h = MatMul(x, w) y = Tanh(h) }"
    model = save(tmp_path, parse(text, w=(512, 512)))
    result = otxgraph.explain(model, provider=["cpu", "cuda"], threads=1, budget=0)
    assert result.gains.set_index("kind").gain_us["the same MatMul"] > 0
    assert result.outputs_verdict == "same"


def test_compare_fails_on_a_fusion_that_cuda_lost():
    result = otxgraph.compare(
        "example:encoder",
        session_options=WITHOUT_BIAS_GELU,
        fail_on=["lost-fusion", "outputs"],
        dims=LARGE,
        **ON_CUDA,
    )
    assert result.lost[["kind", "sites"]].to_numpy().tolist() == [["BiasGelu", 3]]
    assert list(result.gates.status) == ["fail", "pass"]


def test_a_model_passes_against_its_own_baseline(tmp_path):
    otxgraph.save_baseline("example:cnn", tmp_path / "baseline.json", **ON_CUDA)
    result = otxgraph.compare(
        tmp_path / "baseline.json", "example:cnn", fail_on=["lost-fusion", "outputs"], **ON_CUDA
    )
    assert list(result.gates.status) == ["pass", "pass"] and result.lost.empty


def test_a_sweep_over_batches_runs_on_the_card_and_resumes(tmp_path):
    settings = {"dims": {"batch": [1, 512]}, "providers": "cuda", "budget": 0}
    result = otxgraph.sweep("example:cnn", output_dir=tmp_path, **settings)
    totals = result.table.query("kind == 'total'")
    assert list(totals.dim_batch) == [1, 512] and totals.gain_us.notna().all(), result.rows()
    assert result.cells.gpu.str.contains("NVIDIA").all()
    assert otxgraph.sweep("example:cnn", output_dir=tmp_path, **settings).resumed == 2
