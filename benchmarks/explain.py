"""Time and memory of `otxgraph explain` on MiniLM, beside a plain script that profiles each level.

    python benchmarks/explain.py

Exits 1 if explain takes 60 s or 1.5 GiB, counting all its processes together.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil
from huggingface_hub import hf_hub_download

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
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


def measure(*arguments: str) -> tuple[float, float]:
    """Seconds, and peak GiB resident in the process and its children."""
    with tempfile.TemporaryDirectory() as folder:
        start, peak = time.monotonic(), 0
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                main = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in (main, *main.children(True))))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    return time.monotonic() - start, peak / 2**30


if __name__ == "__main__":
    plain = measure("-c", PLAIN, hf_hub_download(REPOSITORY, FILE))
    ours = measure("-m", "otxgraph", "explain", f"hf://{REPOSITORY}/{FILE}")
    for unit, value, baseline in zip(("s", "GiB"), ours, plain, strict=True):
        print(f"{value:.2f} {unit}: {value / baseline:.1f} times the plain script's {baseline:.2f}")
    sys.exit(ours[0] >= 60 or ours[1] >= 1.5)
