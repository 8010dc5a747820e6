import numpy as np
import pytest

import otxgraph
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.client import Worker
from otxgraph.runtime.providers import CUDA, TENSORRT, Provider, Purpose
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from tests.support import parse, save

GRAPH = {"enable_cuda_graph": "1"}


@pytest.mark.parametrize(
    ("name", "given", "purpose", "expected"),
    [
        (CUDA, GRAPH, Purpose.TIMING, GRAPH),
        (CUDA, GRAPH, Purpose.NEW_INPUTS, {}),
        (CUDA, GRAPH, Purpose.COMPARING, {"use_tf32": "0"}),
        (CUDA, {"use_tf32": "1"}, Purpose.COMPARING, {"use_tf32": "1"}),
        (TENSORRT, {"trt_cuda_graph_enable": "1"}, Purpose.COMPARING, {}),
    ],
)
def test_the_purpose_decides_tf32_and_cuda_graphs(name, given, purpose, expected):
    assert Provider(name, given, {}).options_for(purpose) == expected


@pytest.fixture
def too_large(tmp_path, monkeypatch):
    """A model with a folded weight, on an ORT that takes every saved graph for over 2 GB."""
    request = Worker.request

    def refuse_inline(worker, method, spec=None, **arguments):
        if spec and spec.save_to and not any("external_initializers" in k for k in spec.config):
            raise WorkerError("Protobuf serialization failed.")
        return request(worker, method, spec, **arguments)

    monkeypatch.setattr(Worker, "request", refuse_inline)
    text = "g (float[1,256] x) => (float[1,256] y) { n = Neg(w) a = MatMul(x, n) y = MatMul(a, v) }"
    return save(tmp_path, parse(text, w=(256, 256), v=(256, 256)))


def test_a_graph_too_large_for_one_file_is_saved_with_its_weights_apart(too_large):
    feed = {"x": np.ones((1, 256), "f")}
    with open_runner(too_large, RunOptions("cpu")) as runner:
        saved = runner.save(runner.spec("basic"))
        assert saved.path.stat().st_size < 4096 and "ConstantFolding" in saved.log.fired
        spec = runner.spec("disable", path=str(saved.path), data_folder=str(saved.data_folder))
        (got,), (want,) = runner.run(spec, feed), runner.run(runner.spec("disable"), feed)
    np.testing.assert_allclose(got["y"], want["y"], rtol=1e-5)


@pytest.mark.slow
def test_explain_profiles_a_graph_too_large_for_one_file(too_large):
    result = otxgraph.explain(too_large, provider="cpu", threads=1, budget=0).to_dict()
    (rewrite,) = result["rewrites"]
    assert [(node["op"], node["time_us"] > 0) for node in rewrite["before"]] == [("Neg", True)]
    assert result["outputs"]["verdict"] == "same"


def test_a_missing_library_is_refused_by_a_command_without_a_model_too():
    with pytest.raises(otxgraph.OtxgraphError, match=r"--custom-ops absent\.so: no such file"):
        otxgraph.conformance(kinds="simple", custom_ops=["absent.so"])
