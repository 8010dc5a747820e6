"""TensorRT: the ``otxgraph trt`` commands as functions."""

from otxgraph.analysis.results.partitions import Partitions
from otxgraph.analysis.trt.results import EngineComparison, EngineLayers
from otxgraph.workflows.trt.files import compare, draw, layers, log
from otxgraph.workflows.trt.partitions import partitions
from otxgraph.workflows.trt.process import Processed, process

__all__ = [
    "EngineComparison",
    "EngineLayers",
    "Partitions",
    "Processed",
    "compare",
    "draw",
    "layers",
    "log",
    "partitions",
    "process",
]
