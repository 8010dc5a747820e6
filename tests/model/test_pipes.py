import os
import threading
from contextlib import contextmanager
from functools import partial

import onnx
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.common.files import write_atomically, write_together
from otxgraph.model.prepare import prepare, prepare_inline
from tests.support import parse, save

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")

LINEAR = "g (float[1,40] x) => (float[1,40] y) { m = MatMul(x, w) y = Add(m, b) }"
CPU = {"provider": "cpu", "threads": 1}
COMMANDS = {
    "clusters": otxgraph.clusters,
    "diff": partial(otxgraph.diff, provider="cpu"),
    "check": partial(otxgraph.check, **CPU),
    "advise": partial(otxgraph.advise, timing=False, **CPU),
    "bench": partial(otxgraph.bench, budget=0, **CPU),
}


def linear():
    return parse(LINEAR, w=(40, 40), b=(40,))


@contextmanager
def piped(model):
    """As a shell's ``<(cat model.onnx)``."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(model.SerializeToString())
        yield f"/dev/fd/{reading}"


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_may_come_from_a_pipe(command):
    with piped(linear()) as path:
        assert COMMANDS[command](path).to_dict()["model"] == path


def test_a_named_pipe_is_read_once_however_often_the_model_is_copied(fifo, tmp_path):
    data = linear().SerializeToString()
    threading.Thread(target=fifo.write_bytes, args=[data], daemon=True).start()
    again = prepare_inline(prepare(fifo, tmp_path), tmp_path)
    assert onnx.load(again.path, load_external_data=False).graph == linear().graph


@pytest.mark.slow
def test_a_named_pipe_with_no_writer_is_not_waited_for(fifo):
    with pytest.raises(OtxgraphError, match="is a pipe that nothing writes to"):
        otxgraph.bench(fifo, **CPU)


def test_a_command_that_reads_its_model_twice_refuses_a_pipe(tmp_path):
    with piped(linear()) as path:
        result = otxgraph.sweep(path, output_dir=tmp_path)
    assert "Save it as a file first" in str(result.to_dict())


def test_inputs_from_a_pipe_are_refused(fifo, tmp_path):
    with pytest.raises(OtxgraphError, match="pipe: is a pipe"):
        otxgraph.check(save(tmp_path, linear()), inputs=fifo, **CPU)


def test_external_data_in_a_pipe_is_refused(tmp_path):
    path = save(tmp_path, linear(), save_as_external_data=True, location="data")
    (tmp_path / "data").unlink()
    os.mkfifo(tmp_path / "data")
    with pytest.raises(OtxgraphError, match="data: is a pipe"):
        otxgraph.load(path)


def test_trtexec_is_not_given_a_pipe(fifo, tmp_path):
    with pytest.raises(OtxgraphError, match="pipe: is a pipe"):
        otxgraph.trt.process(fifo, tmp_path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: otxgraph.save_baseline("example:cnn", path), "is not a baseline"),
        (lambda path: otxgraph.conformance(junit=path), "is a pipe"),
        (lambda path: write_atomically(path, ""), "is a pipe"),
        (lambda path: write_together(path.parent, {path.name: ""}), "is a pipe"),
    ],
)
def test_no_output_replaces_a_pipe(fifo, write, message):
    with pytest.raises(OtxgraphError, match=message):
        write(fifo)
    assert fifo.is_fifo()
