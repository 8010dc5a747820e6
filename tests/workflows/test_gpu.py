"""The CUDA, CUPTI, NVML and ncu paths on real hardware: `pytest -m gpu`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import otxgraph
from otxgraph.capture.file import read_capture
from otxgraph.runtime.gpu.ncu import find_ncu
from otxgraph.runtime.worker.cuda import device_count
from otxgraph.workflows.doctor import doctor
from tests.support import cli, parse, save

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not device_count(), reason="no NVIDIA GPU")]


def test_every_kernel_lands_on_a_node(tmp_path):
    result = otxgraph.explain("example:encoder", budget=0, output_dir=tmp_path)
    record = result.to_dict()
    assert (result.environment.provider, record["kernel_source"]) == (
        "CUDAExecutionProvider",
        "cupti",
    )
    assert result.kernels.node.notna().all() and (result.levels.unattributed_us == 0).all()
    gelu = result.gains.set_index("kind").loc["BiasGelu"]
    assert (gelu.launches_before, gelu.launches_after) == (18, 3)
    softmax = result.kernels[result.kernels.node == "/layer.1/attention/Softmax"]
    assert len(softmax) == 1 and "softmax" in softmax.name.iloc[0].lower()
    assert (result.outputs_verdict, record["cpu_fallback"]) == ("same", None)
    assert result.environment.gpu and record["gpu"]["peak_memory_bytes"] > 0
    assert 0 < read_capture(tmp_path).kernel_gap_us < 20


def test_a_run_is_timed_until_the_device_is_done(tmp_path):
    text = "g (float[8192,8192] x) => (float[8192,8192] y) { a = MatMul(x, x) y = MatMul(a, x) }"
    level = otxgraph.explain(save(tmp_path, text), provider="cuda", budget=0).levels.iloc[0]
    assert level.bound == "kernels"
    assert level.latency_us > 0.5 * level.kernel_us


def test_nodes_on_the_cpu_are_listed_with_their_copies(tmp_path):
    text = "g (float[4,3,3] x) => (float[4] y) { a = Neg(x) d = Det(a) y = Neg(d) }"
    result = otxgraph.explain(save(tmp_path, text), provider="cuda", budget=0)
    fallback = result.to_dict()["cpu_fallback"]
    assert [node["op"] for node in fallback["nodes"]] == ["Det"]
    assert fallback["reasons"] == {"d": "no_kernel"}
    assert sorted(node["op"] for node in fallback["copies"]) == ["MemcpyFromHost", "MemcpyToHost"]
    copies = result.kernels[result.kernels.kind == "copy"]
    assert (list(copies.name), list(copies.bytes)) == (["Memcpy DTOH", "Memcpy HTOD"], [144, 16])


def test_shape_work_that_ort_keeps_on_the_cpu_is_called_so(tmp_path):
    text = """g (float[n,m] x) => (float[?,?] y) {
        s = Shape(x) first = Gather(s, zero) twice = Mul(first, two)
        c = Concat<axis=0>(twice, rest) y = Reshape(x, c) }"""
    model = save(tmp_path, parse(text, zero=[0], two=[2], rest=[-1]))
    result = otxgraph.explain(model, provider="cuda", dims={"n": 4, "m": 8}, budget=0).to_dict()
    assert result["cpu_fallback"]["reasons"] == dict.fromkeys(["first", "twice", "c"], "shape_work")


def test_outputs_may_change_shape_from_run_to_run(tmp_path):
    text = """g (float[999] x) => (int64[1,?] y) {
      r = RandomUniformLike(x) p = Greater(r, half) y = NonZero(p) }"""
    model = save(tmp_path, parse(text, half=np.float32(0.5)))
    assert otxgraph.explain(model, provider="cuda", budget=0).outputs_verdict == "nondeterministic"


def test_a_cuda_graph_is_attributed_by_ablation():
    result = otxgraph.explain(
        "example:encoder", provider_options={"enable_cuda_graph": "1"}, budget=0
    )
    assert (result.to_dict()["method"], result.gains.sites.sum()) == ("ablation", 16)


def test_without_cupti_node_times_are_not_used(tmp_path, monkeypatch):
    (tmp_path / "cupti.py").write_text("raise ImportError('no cupti here')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = otxgraph.explain("example:encoder", budget=0)
    assert result.to_dict()["method"] == "ablation"
    assert "no cupti here" in result.warnings[0] and "`cuda` extra" in result.warnings[0]


def test_another_process_on_the_card_is_a_warning(tmp_path):
    script = (
        "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
        "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); print(flush=True); input()"
    )
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        result = otxgraph.explain(model, provider="cuda", budget=0)
        other.communicate(b"\n")
    assert any("Other processes" in warning for warning in result.warnings)


@pytest.mark.skipif(not find_ncu(), reason="no Nsight Compute")
def test_ncu_counters_join_their_kernels():
    kernels = otxgraph.explain("example:cnn", budget=0, ncu=True).kernels.query("kind == 'kernel'")
    assert kernels.occupancy_percent.between(0, 100, inclusive="right").all()
    assert (kernels.dram_bytes > 0).all()


@pytest.mark.parametrize(
    ("flags", "environment", "message"),
    [
        (["--device-id=99"], {}, "no --device-id 99"),
        (["--provider-option=nope=1"], {}, "--provider-option"),
        (["--provider=cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "no NVIDIA driver or GPU"),
    ],
)
def test_cuda_never_falls_back_silently(flags, environment, message):
    done = cli("diff", "example:cnn", *flags, env=os.environ | environment)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_doctor_sees_the_gpu_tools():
    checks = {check["name"]: check["status"] for check in doctor()["checks"]}
    assert checks["Provider cuda"] == checks["CUPTI"] == checks["GPU 0 (NVML)"] == "ok"


def test_gains_are_explained_against_the_cards_ceilings():
    result = otxgraph.explain("example:encoder", budget=0, disable=["BiasGeluFusion"]).to_dict()
    assert result["ceilings"]["flops_per_s"] > 1e12 and result["ceilings"]["bytes_per_s"] > 1e11
    gelu = next(row for row in result["gains"] if row["kind"] == "BiasGelu")
    assert "runs 3 kernels instead of 18" in gelu["why"]
    assert max(row["of_ceiling"] for row in result["roofline"]) < 1
    assert result["what_if"][0]["changed"]


def test_bench_weighs_the_cards_memory(tmp_path):
    text = "g (float[1,8192] x) => (float[1,8192] y) { y = MatMul(x, w) }"
    levels = otxgraph.bench(save(tmp_path, parse(text, w=(8192, 8192))), budget=0).levels
    assert (levels.device_bytes >= 4 * 8192**2).all()
