"""The options of the sessions that run a dataset on CUDA. The CPU runs them in its place."""

from dataclasses import replace

import pytest

import otxgraph
from otxgraph.capture.records import CPU
from otxgraph.runtime import runner
from otxgraph.runtime.client import Worker
from otxgraph.runtime.providers import CUDA, Provider
from tests.support import save
from tests.tasks.test_dataset import DIVIDES, Division, scored

GRAPH = {"enable_cuda_graph": "1"}


@pytest.fixture
def sent(monkeypatch):
    """The provider's options in each session that is given a sample, by its level."""
    opened, ran, request = {}, {}, Worker.request

    def choose_cuda(worker, probe, options, warnings):
        given = dict(options.provider_options)
        return Provider(CUDA, given, {"use_tf32": "1", "enable_cuda_graph": "0"} | given)

    def on_the_cpu(worker, method, spec=None, **arguments):
        if method == "open_session":
            opened[arguments["key"]] = spec
        elif method == "run_sample":
            running = opened[arguments["key"]]
            assert running.provider == CUDA
            ran[running.level] = running.provider_options
        spec = spec and replace(spec, provider=CPU, provider_options={})
        return request(worker, method, spec, **arguments)

    monkeypatch.setattr(runner, "choose_provider", choose_cuda)
    monkeypatch.setattr(Worker, "request", on_the_cpu)
    monkeypatch.setattr(Worker, "gpu_uuid", lambda worker, device: None)
    return ran


def division(folder, options):
    return Division(save(folder, DIVIDES), provider="cuda", provider_options=options, threads=1)


@pytest.mark.slow
@pytest.mark.parametrize(("given", "tf32"), [(GRAPH, "0"), ({"use_tf32": "1"}, "1")])
def test_check_runs_the_dataset_with_the_tf32_that_it_states(tmp_path, sent, given, tf32):
    model = division(tmp_path, given)
    model.dataset = (1,)
    stated = otxgraph.check(model).environment.provider_options
    assert list(sent.values()) == [{"use_tf32": tf32}] * 5
    assert (stated["use_tf32"], stated.get("enable_cuda_graph", "0")) == (tf32, "0")


def test_beside_a_timing_it_keeps_tf32_and_says_what_that_means(tmp_path, sent):
    model = division(tmp_path, GRAPH)
    _, _, (no_graph, tf32) = scored(model, model._run_options)
    assert sent == {"disable": {}, "basic": {}}
    assert "ran without the CUDA graph" in no_graph and "ran with TF32 on" in tf32


def test_inference_replays_no_cuda_graph(tmp_path, sent):
    with pytest.warns(UserWarning, match="ran without the CUDA graph"):
        division(tmp_path, GRAPH).inference()
    assert sent == {"disable": {}}
