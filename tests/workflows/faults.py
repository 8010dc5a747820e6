"""Small models that ORT gets wrong, each first confirmed on the installed ORT without otxgraph."""

import functools
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph.runtime import runner
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import RunOptions
from tests.support import parse, save

# Integer (1 / a) * b becomes b / a, which skips the truncation of 1 / a.
ONE = {"one": np.int64(1)}
DIV_MUL = "r = Div(one, a) y = Mul(r, b)"
A_B = {"a": np.int64([2, 3, 4]), "b": np.int64([20, 30, 40])}
INTEGERS = f"g (int64[3] a, int64[3] b) => (int64[3] y) {{ {DIV_MUL} }}"

# A transposed matrix times a vector.
TRANSPOSED = "t = Transpose<perm=[1,0]>(m) z = MatMul(t, v)"
M_V = {"m": np.arange(25, dtype="f").reshape(5, 5) / 9, "v": np.float32([1, -2, 3, -4, 5])}
MATRIX = f"g (float[5,5] m, float[5] v) => (float[5] z) {{ {TRANSPOSED} }}"


def plain_run(path, feed, level="ORT_ENABLE_ALL", disabled=()):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = ort.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=set(disabled)
    )
    return session.run(None, feed)


def goes_wrong(path, feed, disabled=(), rtol=1e-3, atol=1e-4):
    want = plain_run(path, feed, "ORT_DISABLE_ALL")
    try:
        got = plain_run(path, feed, disabled=disabled)
    except Exception:
        return True
    pairs = zip(want, got, strict=True)
    return not all(a.shape == b.shape and np.allclose(b, a, rtol, atol) for a, b in pairs)


def crashes(path, feed):
    """Whether plain ORT takes its process down on these integers."""
    values = {name: value.tolist() for name, value in feed.items()}
    script = f"""import numpy, onnxruntime
session = onnxruntime.InferenceSession({str(path)!r}, providers=["CPUExecutionProvider"])
print("created", flush=True)
session.run(None, {{name: numpy.int64(value) for name, value in {values}.items()}})"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "created" in ran.stdout and "Traceback" not in ran.stderr, ran.stderr
    return ran.returncode != 0


def require(path, feed):
    if not goes_wrong(path, feed):
        pytest.skip(f"ONNX Runtime {ort.__version__} gets this model right here")


@functools.cache
def require_div_mul():
    require(parse(INTEGERS, **ONE).SerializeToString(), A_B)


@functools.cache
def require_transposed():
    require(parse(MATRIX).SerializeToString(), M_V)


def run_check(folder, text, feed=None, weights=None, opset=17, **options):
    path = save(folder, parse(text, opset, **(weights or {})))
    return otxgraph.check(path, inputs=feed, provider="cpu", threads=1, **options)


def share_one_worker(folder, monkeypatch, request):
    """For sweeps over many models, where starting a process for each would take the time."""
    worker = Worker(RunOptions(), folder)
    request.addfinalizer(worker.kill)
    monkeypatch.setattr(runner, "Worker", lambda *_: nullcontext(worker))
