"""Two models matched by the engine of `explain A B`, and copies of the examples to match."""

import logging

from onnxruntime import quantization

from otxgraph.common.progress import silent
from otxgraph.model.examples import build_example
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.job import Job
from otxgraph.workflows.pair.run import matched_pair
from tests.support import save

QUICK = {"provider": "cpu", "threads": 1, "budget": 0}
SHORT = {"sequence": 16}


def matched(a, b, **inputs):
    """The pair's capture, with nothing timed."""
    jobs = [
        Job(str(model), RunOptions("cpu", threads=1), InputOptions(**inputs)) for model in (a, b)
    ]
    with matched_pair(jobs, silent) as found:
        found.gather_warnings()
        return found.capture


def kinds(capture):
    return [site.kind for site in capture.pair.sites]


def example(folder, name="encoder"):
    return save(folder, build_example(name), f"{name}.onnx")


def to_int8(source, name="int8.onnx", **options):
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_dynamic(source, source.with_name(name), **options)
    finally:
        logging.disable(logging.NOTSET)
    return source.with_name(name)
