import json
import os

import numpy as np
import pytest
from msgspec.structs import replace

from otxgraph import Model, OtxgraphError, trt
from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Replicate
from otxgraph.model.prepare import prepare
from otxgraph.runtime.benchmark import NOT_INTERLEAVED
from otxgraph.runtime.machine import describe_machine
from otxgraph.runtime.providers import CUDA, TENSORRT
from otxgraph.runtime.runner import Runner
from otxgraph.trt.analysis.partitions import add_times, describe
from otxgraph.trt.trtexec import find_trtexec
from tests.support import cli, parse, save, unavailable

# Neither TensorRT nor OpenVINO has Binarizer.
SPLIT = """g (float[4,4] x) => (float[4,4] y) {
    a = MatMul(x, w)  b = Relu(a)  c = ai.onnx.ml.Binarizer(b)
    d = MatMul(c, w)  e = Add(d, x)  y = Tanh(e)
}"""


@pytest.fixture
def model(tmp_path):
    return save(tmp_path, parse(SPLIT, w=(4, 4)))


@pytest.fixture
def openvino():
    """A provider that compiles as TensorRT's does, and needs no GPU."""
    python = os.environ.get("OTXGRAPH_OPENVINO_PYTHON")
    if not python:
        unavailable("set OTXGRAPH_OPENVINO_PYTHON to a Python with onnxruntime-openvino")
    return "--provider", "openvino", "--python", python, "--threads", "1"


def origins(result):
    return [[node["origins"] for node in part["nodes"]] for part in result["partitions"]]


@pytest.mark.slow
def test_diff_reports_partitions_members_and_fallback(model, openvino):
    result = json.loads(cli("diff", model, *openvino, "--json").stdout)
    assert origins(result) == [[["a"], ["b"]], [["d", "e"], ["y"]]]
    assert [(n["name"], n["provider"]) for n in result["fallback"]] == [
        ("c", "CPUExecutionProvider")
    ]
    assert [row["nodes"] for row in result["levels"]] == [6, 5, 3]
    assert sum(len(r["before"]) - len(r["after"]) for r in result["rewrites"]) == 6 - 3


@pytest.mark.slow
def test_explain_times_them_and_writes_a_page(model, openvino, tmp_path):
    done = cli("explain", model, *openvino, "--budget", "0", "--ablate", "-o", tmp_path, "--json")
    result = json.loads(done.stdout)
    assert all(row["time_us"] > 0 for row in result["partitions"] + result["fallback"])
    assert (result["other_us"], result["gains"]) == (0, [])
    assert result["remainder_us"] == result["total"]["gain_us"]
    assert result["against"]["provider"] == "CPUExecutionProvider"
    assert "--ablate does nothing" in done.stderr
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "OpenVINO takes 4 of 5 nodes in 2 partitions; 1 fell back" in page


TASK = """
import numpy as np
import otxgraph

class Rows(otxgraph.Model):
    def setup_dataset(self, directory):
        return [np.ones((rows, 4), "f") for rows in (7, 2)]

    def prepare_input_feed(self, data, session):
        return {"x": data}
"""


@pytest.fixture
def any_rows(tmp_path):
    return save(tmp_path, parse(SPLIT.replace("[4,4]", "[rows,4]"), w=(4, 4)))


@pytest.mark.slow
def test_explain_times_a_task_on_its_first_sample_and_says_what_it_left_out(
    any_rows, openvino, tmp_path
):
    (tmp_path / "task.py").write_text(TASK)
    task = "--task", f"{tmp_path / 'task.py'}:Rows", "--data", tmp_path
    done = cli("explain", any_rows, *openvino, *task, "--budget", "0", "-o", tmp_path, "--json")
    assert [row["shape"] for row in json.loads(done.stdout)["inputs"]] == [[7, 4]]
    assert "dataset is not scored on a provider that compiles. Only its first" in done.stderr


def test_a_task_that_is_not_run_says_so(any_rows, openvino):
    task = Model(any_rows)
    task.dataset = [np.ones((7, 4), "f")]
    (warning,) = trt.partitions(task, provider="openvino", python=openvino[3]).warnings
    assert warning.endswith("None of its samples was run.")


@pytest.mark.slow
def test_sessions_that_were_not_interleaved_are_warned_of(model, openvino, monkeypatch):
    monkeypatch.setattr(Runner, "fits", lambda *arguments: False)
    result = trt.partitions(model, provider="openvino", python=openvino[3], threads=1, budget=0)
    assert NOT_INTERLEAVED in result.warnings


@pytest.mark.slow
def test_the_terminal_names_what_fell_back(model, openvino):
    shown = cli("trt", "partitions", model, *openvino).stdout
    assert "Binarizer  CPU  c" in shown


def test_tensorrt_nodes_are_joined_by_their_numbers(model, tmp_path):
    assignment = [
        (TENSORRT, [("a", "MatMul", "")]),
        (TENSORRT, [("y", "Tanh", "")]),
        (CUDA, [("b", "Relu", "")]),
        (CUDA, [("e", "Add", "")]),
    ]
    kernel = f"{TENSORRT}_TRTKernel_graph_g_123"
    times = {
        (f"{kernel}_1_1", "TRTKernel_graph_g_123_1"): 5.0,
        (f"{kernel}_0_0", "TRTKernel_graph_g_123_0"): 7.0,
        ("b", "Relu"): 1.0,
        ("e", "BiasGelu"): 3.0,
        ("Memcpy", "MemcpyToHost"): 2.0,
    }
    environment = replace(describe_machine(), provider=TENSORRT)
    untimed = describe(assignment, prepare(model, tmp_path), None, environment, [])
    replicate = Replicate({"disable": [30.0], "all": [20.0], CONTROL: [30.0]})
    found = add_times(untimed, times, Latencies([replicate] * 4), [])
    assert [row.time_us for row in found.partitions + found.fallback] == [7, 5, 1, None]
    assert (found.copies, found.copy_us, found.other_us) == (1, 2, 3)
    assert (found.total.gain_us, found.remainder_us, found.against) == (10, 10, None)


def test_a_provider_that_compiles_nothing_is_sent_to_diff(model):
    with pytest.raises(OtxgraphError, match="compiles nothing"):
        trt.partitions(model, provider="cpu")


@pytest.mark.gpu
def test_the_real_tensorrt_provider(model):
    if not find_trtexec():
        pytest.skip("TensorRT is not installed")
    result = trt.partitions(model, budget=0).to_dict()
    assert origins(result) == [[["a"], ["b"]], [["d", "e"], ["y"]]]
    assert all(part["time_us"] > 0 for part in result["partitions"])
    assert result["copies"] == 2
