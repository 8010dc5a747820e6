"""Plays trtexec: refuses flags as it does, and writes the files that it is asked for.

STAND_IN_VERSION is 8, 10 or 11. STAND_IN_FAULT is a step and how it goes wrong, as build:error.
"""

import json
import os
import sys
from pathlib import Path

# From each version's samples/common/sampleOptions.cpp.
COMMON = """onnx saveEngine loadEngine exportLayerInfo exportProfile exportTimes verbose shapes
noTF32 profilingVerbosity skipInference noDataTransfers useCudaGraph useSpinWait
separateProfileRun"""
KNOWN = {"8": "int8 fp16 nvtxMode buildOnly runner", "10": "int8 fp16", "11": "noCudaGraph"}


def say(severity, *lines):
    for line in lines:
        print(f"[01/02/2026-03:04:05] [{severity}] {line}", flush=True)


def fail(*lines):
    say("E", *lines)
    print("&&&& FAILED TensorRT.trtexec [TensorRT v101601] # trtexec")
    sys.exit(1)


with Path(__file__).with_name("calls").open("a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
print("&&&& RUNNING TensorRT.trtexec [TensorRT v101601] # trtexec")
known = f"{COMMON} {KNOWN[os.environ.get('STAND_IN_VERSION', '10')]}".split()
flags = {}
for argument in sys.argv[1:]:
    key, _, value = argument.removeprefix("--").partition("=")
    if key in flags or key not in known or not argument.startswith("--"):
        fail(f"Unknown option: --{key} {value}")
    flags[key] = value

step = "build" if "onnx" in flags else "profile"
Path(flags.get("onnx") or flags["loadEngine"]).read_bytes()
fault = os.environ.get("STAND_IN_FAULT", "").removeprefix(f"{step}:")
precision = "FP32+INT8" if "int8" in flags else "FP32"
say("I", "=== Build Options ===", f"Precision: {precision}")
say("I", "=== Device Information ===", "Selected Device: Stand-in", "")
if step == "build":
    Path(flags["saveEngine"]).write_text(f"ftrt {precision} {fault}")
if fault == "error":
    fail("[TRT] While parsing node number 3 [Foo]:", "[TRT] ERROR: no plugin Foo", "Set up failed")
if fault == "killed":
    os.kill(os.getpid(), 9)
if fault == "parent_killed":
    os.kill(os.getppid(), 9)
    sys.exit()
if fault == "loader":
    sys.exit("trtexec: error while loading shared libraries: libnvinfer.so.10")
if fault != "silent":
    ports = [[{"Name": name, "Dimensions": [1], "Format/Datatype": "Float"}] for name in "xy"]
    layer = {"Name": "Relu_0", "LayerType": "kgen", "Inputs": ports[0], "Outputs": ports[1]}
    detailed = flags.get("profilingVerbosity") == "detailed"
    exports = {
        "exportLayerInfo": {"Layers": [layer if detailed else "Relu_0"], "Bindings": ["x", "y"]},
        "exportProfile": [{"count": 9}, {"name": "Relu_0", "averageMs": 0.25}],
        "exportTimes": [{"computeMs": 0.2}],
    }
    for key in exports.keys() & flags.keys():
        Path(flags[key]).write_text(json.dumps(exports[key]))
if "skipInference" not in flags:
    say("I", "=== Performance summary ===")
    say("I", "GPU Compute Time: min = 0.1 ms, max = 0.3 ms, mean = 0.2 ms, median = 0.2 ms")
if fault == "unstable":
    say("W", *(f"[TRT] Skipping tactic {number}" for number in range(30)))
    say("W", *(f"[TRT] Layer {letter} is odd" for letter in "abcdefghijklmnopqrstuvwxyz"))
    say("W", "* GPU compute time is unstable, with coefficient of variance = 9.1%.")
    say("W", "  If not already in use, lock the clocks.")
print("&&&& PASSED TensorRT.trtexec [TensorRT v101601] # trtexec")
