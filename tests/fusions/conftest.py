import pytest

from otxgraph.fusions.editor import Editor
from otxgraph.model.prepare import prepare
from otxgraph.runtime.client import Worker
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions
from tests.support import save


@pytest.fixture(scope="package")
def editor_for(tmp_path_factory):
    """Editors that share one worker, as starting one takes longer than a diagnosis."""
    options = RunOptions("cpu", threads=1)
    with Worker(options, tmp_path_factory.mktemp("worker")) as worker:

        def make(model):
            folder = tmp_path_factory.mktemp("editor")
            path = save(folder, model, "given.onnx") if hasattr(model, "graph") else model
            return Editor(ModelRunner(prepare(path, folder), options, folder, worker))

        yield make
