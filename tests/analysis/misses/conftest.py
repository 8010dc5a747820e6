import pytest

from otxgraph.models.prepare import prepare
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.advising.lab import Lab
from otxgraph.workflows.workspace import Workspace
from tests.support import save


@pytest.fixture(scope="package")
def lab_for(tmp_path_factory):
    """Labs that share one worker, as starting one takes longer than a diagnosis."""
    options = RunOptions("cpu", threads=1)
    with Worker(options, tmp_path_factory.mktemp("worker")) as worker:

        def make(model):
            folder = tmp_path_factory.mktemp("lab")
            path = save(folder, model, "given.onnx") if hasattr(model, "graph") else model
            return Lab(Workspace(prepare(path, folder), options, folder, worker))

        yield make
