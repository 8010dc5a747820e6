"""Time and memory of the whole `otxgraph explain` command, with default flags, and how they grow.

    python benchmarks/explain.py [--models DIR] [PART ...]

The parts are `one`, `two`, `growth` and `limits`. DIR holds what shared/tools/export_models.py
writes. Each time stands beside that of a plain script which makes as many runs of the model.
Memory is of all processes together, in a second run, since sampling it takes time from them. Exits
1 if a target is missed.
"""

import json

import onnx
from harness import SHARED, measure, report, run_parts
from onnxruntime.quantization import quantize_dynamic

from otxgraph.model.examples import encoder

# Runs the command, counting the runs of whole sessions of the model and of graphs in pieces.
COUNTED = """
import atexit, sys
from otxgraph.cli import main
from otxgraph.runtime.client import Worker
runs, models, request = [0], set(), Worker.request
def counting(self, method, spec=None, **arguments):
    if method == "open_session" and spec.path.endswith("model.onnx"):
        models.add(arguments["key"])
    elif method in ("run", "time_runs", "time_within") and arguments["key"] in models:
        runs[0] += arguments.get("runs", 1)
    elif method in ("record_pieces", "time_pieces"):
        runs[0] += len(arguments.get("plans", [0]))
    return request(self, method, spec, **arguments)
Worker.request = counting
atexit.register(lambda: print(runs[0]))
main()
"""
PLAIN = """
import json, sys, numpy, onnxruntime as ort
session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feed = {fed["name"]: numpy.ones(fed["shape"], fed["dtype"]) for fed in json.loads(sys.argv[2])}
for _ in range(int(sys.argv[3])):
    session.run(None, feed)
"""
INT4 = """
import logging, sys
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
logging.disable()
quantizer = MatMulNBitsQuantizer(sys.argv[1], block_size=32, is_symmetric=True)
quantizer.process()
quantizer.model.save_model_to_file(sys.argv[2], True)
"""


def command(*arguments, watch=False):
    """Its cost, its result, and how often it ran a model."""
    run = measure("-c", COUNTED, *arguments, "--provider", "cpu", "--json", watch=watch)
    result, runs = run.output.splitlines()
    return run, json.loads(result), int(runs)


def within(label, models, seconds, gigabytes=None, file=None):
    run, result, runs = command("explain", *models)
    inputs = json.dumps(result["inputs"])
    plain = measure("-c", PLAIN, file or models[0], inputs, runs, watch=False)
    used = command("explain", *models, watch=True)[0].peak_bytes / 1e9 if gigabytes else 0
    memory = f" and {used:.2f} GB (target {gigabytes})" if gigabytes else ""
    return report(
        f"{label}: {run.seconds:.1f} s (target {seconds}){memory}; a plain script takes "
        f"{plain.seconds:.1f} s for the same {runs} runs",
        run.seconds <= seconds and used <= (gigabytes or used),
    )


def stress(folder, kind, size):
    path = folder / f"{kind}-{size}.onnx"
    measure(SHARED / "tools" / "stress_models.py", kind, size, path)
    return path


def one(models, folder):
    onnx.save(encoder(), folder / "encoder.onnx")
    met = within("example:encoder", ["example:encoder"], 8, file=folder / "encoder.onnx")
    met &= within("MiniLM", [models / "minilm.onnx"], 15)
    return met & within("SmolLM2", [models / "smollm2.onnx"], 40, 1.6)


def two(models, folder):
    met = within("MiniLM and int8", [models / "minilm.onnx", models / "minilm_int8.onnx"], 30, 1.5)
    pair = [models / "smollm2.onnx", folder / "int4.onnx"]
    measure("-c", INT4, *pair)
    return met & within("SmolLM2 and int4", pair, 120, 3)


def growth(_, folder):
    met, sizes = True, [stress(folder, "stack", layers) for layers in (20, 200)]
    for path in sizes:
        quantize_dynamic(path, path.with_suffix(".int8.onnx"))
    for name, sides in (("explain", 1), ("explain", 2), ("compare", 2)):
        models = ([path, path.with_suffix(".int8.onnx")][:sides] for path in sizes)
        small, large = (command(name, *each, "--budget", 0)[0].seconds for each in models)
        line = f"{name} of {sides}: {small:.1f} s, and {large:.1f} s for ten times the nodes"
        met &= report(line, large <= 12 * small)
    return met


def limits(_, folder):
    _, result, runs = command("explain", stress(folder, "slow", 30), "--budget", 1, "--threads", 1)
    latency_s = result["levels"][-1]["latency_us"] / 1e6
    met = report(f"a model of {latency_s:.1f} s is run {runs} times (target 40)", runs <= 40)
    used = command("explain", stress(folder, "trips", 100_000), watch=True)[0].peak_bytes / 1e6
    return met & report(f"a Loop of 100,000 trips: {used:.0f} MB (target 600)", used <= 600)


if __name__ == "__main__":
    run_parts(__doc__, one, two, growth, limits)
