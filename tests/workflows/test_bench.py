import json
import sys
from contextlib import suppress

import numpy as np
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.benchmark import NOT_INTERLEAVED
from otxgraph.runtime.client import Worker
from tests.support import cli, parse, save

pytestmark = pytest.mark.slow


def test_each_level_is_timed_loaded_and_weighed(tmp_path):
    text = "g (float[1,2048] x) => (float[1,2048] y) { i = Identity(x) y = MatMul(i, w) }"
    model = save(tmp_path, parse(text, w=(2048, 2048)))
    done = cli("bench", model, "--provider=cpu", "--threads=1", "--budget=0", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "p95" in done.stdout and "level before: extended, layout, all" in done.stdout
    first, second, *_, last = json.loads((tmp_path / "bench.json").read_text())["levels"]
    assert [(row["nodes"], row["same_as"]) for row in (first, last)] == [(2, None), (1, "basic")]
    assert second["gain_us"] == pytest.approx(first["latency_us"] - second["latency_us"])
    assert last["latency_us"] == second["latency_us"] and last["load_us"] != second["load_us"]
    percentiles = list(first["percentiles_us"].values())
    assert percentiles == sorted(percentiles)
    assert percentiles[0] <= 1e6 / first["throughput_per_s"] <= percentiles[-1]
    assert first["device_bytes"] is None
    if sys.platform == "linux":  # ORT holds the 16 MiB of weights at least once.
        assert 2**24 < first["host_bytes"] < 8 * 2**24


def test_a_model_that_does_not_run_is_an_error(tmp_path):
    model = parse("g (float[n] x) => (float[3,3] y) { y = Reshape(x, s) }", s=np.array([3, 3]))
    with pytest.raises(otxgraph.OtxgraphError, match="does not run"):
        otxgraph.bench(save(tmp_path, model), provider="cpu")


def test_a_level_that_fails_ends_the_table(tmp_path):
    text = "g (double[2] x) => (double[2] y) { a = Relu(x) y = Clip(a, low, high) }"
    model = save(tmp_path, parse(text, low=np.float64(-1), high=np.float64(6)))
    with suppress(Exception):  # pytest's skip is no Exception.
        ort.InferenceSession(model, providers=["CPUExecutionProvider"])
        pytest.skip("this ORT fuses Relu and Clip in double precision")
    result = otxgraph.bench(model, provider="cpu", threads=1, budget=0)
    assert (list(result.levels.level), result.failure.level) == (["disable"], "basic")


def test_sessions_that_fail_together_are_timed_apart_with_a_warning(tmp_path, monkeypatch):
    request = Worker.request

    def one_session_fits(worker, method, spec=None, **arguments):
        if method == "time_runs" and sum("x" in feed for feed in worker.feeds.values()) > 1:
            raise WorkerError("Failed to allocate memory")
        return request(worker, method, spec, **arguments)

    monkeypatch.setattr(Worker, "request", one_session_fits)
    monkeypatch.setattr("otxgraph.workflows.bench._LOADS", 2)
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert NOT_INTERLEAVED in otxgraph.bench(model, provider="cpu", threads=1, budget=0).warnings
