"""What depends on how ORT and NVIDIA's libraries are installed, with stand-ins for those."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import onnxruntime as ort
import pynvml
import pytest

from otxgraph.runtime.gpu.nvml import open_gpu
from otxgraph.runtime.session_log import fallback_reasons, optimizer_times
from otxgraph.runtime.worker.cuda import uses_graph
from tests.support import cli, save, unavailable


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="links a folder")
def test_commands_warn_once_of_two_packages(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime").symlink_to(Path(ort.__file__).parent)
    for name in ("onnxruntime-1.31.0", "onnxruntime_gpu-1.32.0", "onnxruntime_extensions-0.14"):
        (record := tmp_path / f"{name}.dist-info" / "RECORD").parent.mkdir()
        folder = "onnxruntime_extensions" if "extensions" in name else "onnxruntime"
        record.write_text(f"{folder}/__init__.py,,\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    cure = "pip uninstall onnxruntime onnxruntime-gpu`"
    assert " ".join(cli("clusters", model).stderr.split()).count(cure) == 1
    done = cli("diff", model, "--provider", "cpu", "--json")
    assert (" ".join(done.stderr.split()).count(cure), done.stdout.count(cure)) == (1, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="builds an ELF library")
def test_tensorrt_s_libraries_are_found_where_pip_puts_them(tmp_path):
    (folder := tmp_path / "tensorrt_libs").mkdir()
    (folder / "__init__.py").touch()
    name = "libnvinfer.so.10"
    build = ["gcc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{name}", "-o", folder / name]
    try:
        subprocess.run(build, check=True)
    except FileNotFoundError:
        unavailable("gcc is not installed")
    script = f"""import ctypes, sys
sys.path.insert(0, {str(tmp_path)!r})
from otxgraph.runtime.worker.sessions import _preload_tensorrt
_preload_tensorrt()
ctypes.CDLL({name!r})"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("uuid", "free"), [("slice", 10), ("card", 80)])
def test_a_mig_instance_is_read_as_itself(uuid, free, monkeypatch):
    def handle(name):
        if name not in ("MIG-slice", "GPU-card"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return name

    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByUUID": handle,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": lambda _: "GPU-card",
        "nvmlDeviceGetName": str,
        "nvmlDeviceGetMemoryInfo": lambda h: SimpleNamespace(free=80 if h == "GPU-card" else 10),
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    with open_gpu(uuid) as gpu:
        assert (gpu.name[4:], gpu.free_bytes()) == (uuid, free)


def test_either_provider_s_option_means_a_cuda_graph():
    assert uses_graph({"enable_cuda_graph": "1"})
    assert uses_graph({"trt_cuda_graph_enable": "True"})
    assert not uses_graph({"trt_cuda_graph_enable": "0", "use_tf32": "1"})


def test_the_cuda_provider_s_reasons_for_the_cpu():
    log = """CUDA kernel not found in registries for Op type: Det node name: a b
\x1b[0;93mCUDA kernel not supported. Fallback to CPU execution provider for Op type: LSTM \
node name: lstm\x1b[m
Force fallback to CPU execution for node: /Concat because the CPU execution path is deemed faster"""
    assert fallback_reasons(log) == {
        "a b": "no_kernel",
        "lstm": "declined",
        "/Concat": "shape_work",
    }


def test_a_pass_lasts_until_the_manager_s_next_line():
    manager = "[V:onnxruntime:, graph_transformer_mgr.cc:55 ApplyTransformers]"
    log = f"""2026-01-01 23:59:59.999900000 {manager} Applying graph transformer A on step 1.
2026-01-02 00:00:00.000000000 [I:onnxruntime:, graph_transformer.cc:15 Apply] GraphTransformer A
2026-01-02 00:00:00.000200000 {manager} Graph transformer step 1 of 10 for level 1 completed.
2026-01-02 00:00:01.000000000 {manager} Applying graph transformer A on step 2.
2026-01-02 00:00:01.000050000 {manager} Graph transformer step 2 of 10 for level 1 completed."""
    assert optimizer_times(log) == {"A": pytest.approx([300, 50])}
