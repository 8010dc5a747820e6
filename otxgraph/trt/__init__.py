"""TensorRT: the ``otxgraph trt`` commands as functions."""

from otxgraph.trt.results import EngineComparison, EngineLayers, Partitions, Processed
from otxgraph.trt.workflows.engines import compare, draw, layers, log
from otxgraph.trt.workflows.partitions import partitions
from otxgraph.trt.workflows.process import process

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
