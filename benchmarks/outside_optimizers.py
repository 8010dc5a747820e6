"""Write what each outside optimizer makes of a model, with its defaults and without otxgraph.

python benchmarks/outside_optimizers.py MODEL FOLDER

A tool is stopped after 90 s, and none is started after 300 s.
"""

import logging
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxscript.optimizer
import onnxsim
import onnxslim
from onnxruntime.transformers.optimizer import MODEL_TYPES, optimize_by_fusion
from onnxscript import ir
from onnxscript.rewriter.ort_fusions import optimize_for_ort


def transformers(model, kind):
    return optimize_by_fusion(model, kind).model


TOOLS = {
    "onnxslim": onnxslim.slim,
    "onnxsim": lambda model: onnxsim.simplify(model)[0],
    "onnxscript": onnxscript.optimizer.optimize,
    "onnxscript-for-ORT": lambda model: ir.to_proto(optimize_for_ort(ir.from_proto(model))[0]),
    **{f"transformers-{kind}": partial(transformers, kind=kind) for kind in ("bert", *MODEL_TYPES)},
}


def stop(*_):
    raise SystemExit  # The tools catch any Exception.


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    source, folder = sys.argv[1:]
    signal.signal(signal.SIGALRM, stop)
    end = time.monotonic() + 300
    for name, tool in TOOLS.items():
        if time.monotonic() > end:
            break
        signal.alarm(90)
        try:
            onnx.save(tool(onnx.load(source)), Path(folder, f"{name}.onnx"))
        except (Exception, SystemExit) as error:  # It is then no rival.
            print(f"{name}: {error!r}")
