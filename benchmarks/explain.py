"""Time and memory of `otxgraph explain` on MiniLM, beside a plain script that profiles each level.

    python benchmarks/explain.py

Exits 1 if explain takes 60 s or 1.5 GiB, counting all its processes together.
"""

import sys

from harness import MINILM, measure, minilm_file

PLAIN = """
import sys, numpy, onnxruntime as ort
for level in ort.GraphOptimizationLevel.__members__.values():
    options = ort.SessionOptions()
    options.graph_optimization_level, options.enable_profiling = level, True
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
    for _ in range(30):
        session.run(None, {i.name: numpy.ones((1, 128), "int64") for i in session.get_inputs()})
    session.end_profiling()
"""


if __name__ == "__main__":
    runs = measure("-c", PLAIN, minilm_file()), measure("-m", "otxgraph", "explain", MINILM)
    plain, ours = ((run.seconds, run.peak_bytes / 2**30) for run in runs)
    for unit, value, baseline in zip(("s", "GiB"), ours, plain, strict=True):
        print(f"{value:.2f} {unit}: {value / baseline:.1f} times the plain script's {baseline:.2f}")
    sys.exit(ours[0] >= 60 or ours[1] >= 1.5)
