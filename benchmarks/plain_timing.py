"""Some models on one thread of plain ONNX Runtime, without otxgraph. It prints a figure for each.

`times` gives median microseconds, from runs in turn. `errors` gives the largest difference from the
first model's outputs, as a share of their largest value. A model may be a session_options.json.
"""

import argparse
import json
import os
import random
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

SECONDS, FEWEST_ROUNDS = 0.6, 8  # For each model.


def open_session(path):
    options, disabled = ort.SessionOptions(), []
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if path.suffix == ".json":
        saved = json.loads(path.read_text())
        path, disabled = path.with_name(saved["model"]), saved["disabled_optimizers"]
        for entry in saved["config_entries"].items():
            options.add_session_config_entry(*entry)
    return ort.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )


def times(models, feeds):
    sessions = {n: open_session(models[n]) for n in random.sample(range(len(models)), len(models))}
    found = [[] for _ in models]
    end = time.monotonic() + SECONDS * len(models)
    while len(found[0]) <= FEWEST_ROUNDS or time.monotonic() < end:
        for number in random.sample(list(sessions), len(sessions)):
            if found[number] and min(found[number]) < 30e3:  # Win the caches back.
                sessions[number].run(None, feeds[0])
            start = time.perf_counter()
            sessions[number].run(None, feeds[0])
            found[number].append((time.perf_counter() - start) * 1e6)
    return [float(np.median(own[1:])) for own in found]


def errors(models, feeds):
    def outputs(path):
        session = open_session(path)
        return [value for feed in feeds for value in session.run(None, feed)]

    def error(path):
        try:
            pairs = zip(wanted, outputs(path), strict=True)
            return float(np.max([np.abs(a - b).max() / np.abs(a).max() for a, b in pairs]))
        except Exception:  # It does not load or run, or its shapes differ.
            return float("inf")

    wanted = outputs(models[0])
    return [0.0, *map(error, models[1:])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["times", "errors"])
    parser.add_argument("--inputs", nargs="+")
    parser.add_argument("--models", nargs="+", type=Path)
    arguments = parser.parse_args()
    task = times if arguments.task == "times" else errors
    print(json.dumps(task(arguments.models, [dict(np.load(path)) for path in arguments.inputs])))
