"""Why did this ONNX Runtime optimization make my model faster, slower or wrong?

The names in ``__all__`` are the public interface, with the submodules ``backend``, ``tasks`` and
``trt``. Other submodules are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from otxgraph.errors import OtxgraphError

if TYPE_CHECKING:
    from otxgraph.analysis.results.advice import Advice
    from otxgraph.analysis.results.bench import Bench
    from otxgraph.analysis.results.check import Check
    from otxgraph.analysis.results.clusters import Clusters
    from otxgraph.analysis.results.comparison import Comparison
    from otxgraph.analysis.results.conformance import Conformance
    from otxgraph.analysis.results.diff import Diff
    from otxgraph.analysis.results.explanation import Explanation, open_capture
    from otxgraph.analysis.results.sweep import Sweep
    from otxgraph.analysis.results.trace import Trace
    from otxgraph.analysis.results.web import Web
    from otxgraph.analysis.statistics import Estimate
    from otxgraph.tasks.model import Model
    from otxgraph.workflows.advise import advise
    from otxgraph.workflows.bench import bench
    from otxgraph.workflows.check import check
    from otxgraph.workflows.clusters import clusters, load
    from otxgraph.workflows.compare import assert_no_regression, compare, save_baseline
    from otxgraph.workflows.conformance import conformance
    from otxgraph.workflows.diff import diff
    from otxgraph.workflows.explain import explain
    from otxgraph.workflows.sweep import sweep
    from otxgraph.workflows.trace import trace
    from otxgraph.workflows.web import web

__all__ = [
    "Advice",
    "Bench",
    "Check",
    "Clusters",
    "Comparison",
    "Conformance",
    "Diff",
    "Estimate",
    "Explanation",
    "Model",
    "OtxgraphError",
    "Sweep",
    "Trace",
    "Web",
    "advise",
    "assert_no_regression",
    "bench",
    "check",
    "clusters",
    "compare",
    "conformance",
    "diff",
    "explain",
    "load",
    "open_capture",
    "save_baseline",
    "sweep",
    "trace",
    "web",
]

# Imported on first use, so that `otxgraph --help` does not wait for numpy and onnx.
_HOMES = {
    "Advice": "analysis.results.advice",
    "Bench": "analysis.results.bench",
    "Check": "analysis.results.check",
    "Clusters": "analysis.results.clusters",
    "Comparison": "analysis.results.comparison",
    "Conformance": "analysis.results.conformance",
    "Diff": "analysis.results.diff",
    "Estimate": "analysis.statistics",
    "Explanation": "analysis.results.explanation",
    "Model": "tasks.model",
    "Sweep": "analysis.results.sweep",
    "Trace": "analysis.results.trace",
    "Web": "analysis.results.web",
    "advise": "workflows.advise",
    "assert_no_regression": "workflows.compare",
    "bench": "workflows.bench",
    "check": "workflows.check",
    "clusters": "workflows.clusters",
    "compare": "workflows.compare",
    "conformance": "workflows.conformance",
    "diff": "workflows.diff",
    "explain": "workflows.explain",
    "load": "workflows.clusters",
    "open_capture": "analysis.results.explanation",
    "save_baseline": "workflows.compare",
    "sweep": "workflows.sweep",
    "trace": "workflows.trace",
    "web": "workflows.web",
}


def __getattr__(name: str) -> Any:
    if name in ("backend", "tasks", "trt"):
        return importlib.import_module(f"otxgraph.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'otxgraph' has no attribute {name!r}")
    return getattr(importlib.import_module(f"otxgraph.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
