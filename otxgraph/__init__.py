"""Why did this ONNX Runtime optimization make my model faster, slower or wrong?

Each public name is imported on first use, so that ``otxgraph --help`` does not wait for numpy and
onnx. ``__init__.pyi`` gives their types.
"""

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
    "draw",
    "explain",
    "load",
    "open_capture",
    "save_baseline",
    "sweep",
    "trace",
    "web",
]
_PACKAGES = "backend", "tasks", "trt"


def __getattr__(name):
    match name:
        case "Advice" | "advise":
            import otxgraph.api.advise as home
        case "Bench" | "bench":
            import otxgraph.api.bench as home
        case "Check" | "check":
            import otxgraph.api.check as home
        case "Clusters" | "clusters" | "load":
            import otxgraph.api.clusters as home
        case "Comparison" | "assert_no_regression" | "compare" | "save_baseline":
            import otxgraph.api.compare as home
        case "Conformance" | "conformance":
            import otxgraph.api.conformance as home
        case "Diff" | "diff":
            import otxgraph.api.diff as home
        case "Explanation" | "explain" | "open_capture":
            import otxgraph.api.explain as home
        case "Sweep" | "sweep":
            import otxgraph.api.sweep as home
        case "Trace" | "trace":
            import otxgraph.api.trace as home
        case "Web" | "web":
            import otxgraph.api.web as home
        case "draw":
            import otxgraph.report.drawing.picture as home
        case "Estimate":
            import otxgraph.analysis.statistics as home
        case "OtxgraphError":
            import otxgraph.common.errors as home
        case "Model":
            import otxgraph.tasks.model as home
        case "backend":
            import otxgraph.backend as home
        case "tasks":
            import otxgraph.tasks as home
        case "trt":
            import otxgraph.trt as home
        case _:
            raise AttributeError(f"module 'otxgraph' has no attribute {name!r}")
    return home if name in _PACKAGES else getattr(home, name)


def __dir__():
    return sorted([*__all__, *_PACKAGES])
