import signal
import sys
import venv

import psutil
import pytest

from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.runtime.client import Worker
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.inputs.wire import from_wire
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from tests.support import parse, save


def run_once(folder, text):
    with open_runner(save(folder, parse(text, opset=21)), RunOptions("cpu")) as runner:
        feed = make_feed(runner.model, InputOptions()).values
        return feed, runner.run(runner.spec("disable"), feed)[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float16", "bool", "string", "bfloat16", "float8e4m3fn"])
def test_every_type_reaches_ort_and_comes_back(tmp_path, kind):
    feed, outputs = run_once(
        tmp_path, f"g ({kind}[3,5] x) => ({kind}[3,5] y) {{ y = Identity(x) }}"
    )
    sent, received = from_wire(feed["x"]), from_wire(outputs["y"])
    assert (received.dtype, received.tolist()) == (sent.dtype, sent.tolist())


def test_packed_four_bit_values(tmp_path):
    text = """g (int4[3,3] x) => (float[3,3] y, int4[3,3] z) {
      one = Constant<value_float=1.0>() y = DequantizeLinear(x, one)
      z = QuantizeLinear<output_dtype=22>(y, one) }"""
    feed, outputs = run_once(tmp_path, text)
    assert (
        outputs["y"].tolist() == from_wire(feed["x"]).tolist() == from_wire(outputs["z"]).tolist()
    )


def test_sequences_and_maps(tmp_path):
    text = """g (seq(float[1,2]) x) => (seq(map(int64, float)) y) {
      c = ConcatFromSequence<axis=0>(x) y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 4]>(c) }"""
    feed, outputs = run_once(tmp_path, text)
    assert outputs["y"] == [dict(zip([3, 4], feed["x"][0][0].tolist(), strict=True))]


@pytest.fixture
def workers():
    """Lists the processes that this test started. Other tests' fixtures keep some too."""
    earlier = psutil.Process().children()
    return lambda: [child for child in psutil.Process().children() if child not in earlier]


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
def test_a_crash_is_told_from_a_kill_and_the_next_call_gets_a_new_worker(tmp_path, workers):
    with Worker(RunOptions(), tmp_path) as worker:
        version = worker.description.version
        (child,) = workers()
        child.send_signal(signal.SIGABRT)
        with pytest.raises(WorkerError, match="crashed") as caught:
            worker.request("describe")
        assert caught.value.kind == "crash"
        assert worker.request("describe")["version"] == version
        workers()[0].kill()
        with pytest.raises(KilledError, match="killed from outside"):
            worker.request("describe")
        assert worker.request("describe")["version"] == version
    assert not workers()


def test_telemetry_is_off_even_if_the_user_left_it_on(tmp_path, monkeypatch, workers):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with Worker(RunOptions(), tmp_path) as worker:
        worker.wait_until_ready()
        assert workers()[0].environ()["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_python_without_ort(tmp_path):
    venv.create(tmp_path / "bare")
    python = tmp_path / "bare" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    worker = Worker(RunOptions(python=str(python)), tmp_path)
    with worker, pytest.raises(OtxgraphError, match=r"--python .*No module named"):
        worker.request("describe")
