"""TensorRT: the ``otxgraph trt`` commands as functions."""

from otxgraph.trt.analysis.partitions import Partitions
from otxgraph.trt.results import EngineComparison, EngineLayers
from otxgraph.trt.workflows.files import compare, draw, layers, log
from otxgraph.trt.workflows.partitions import partitions
from otxgraph.trt.workflows.process import Processed, process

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
