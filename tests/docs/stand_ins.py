"""Small real files for the names that examples use. Each maker is given the path to write."""

import csv
import gzip
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import onnxruntime as ort

import otxgraph
from tests.support import DATA, ROOT, parse
from tests.tasks import zoo

_BLOCK = """g (float[batch,16] x) => (float[batch,16] y{}) {{
    product = MatMul(x, weight)
    biased = Add(product, bias)
    y = Relu(biased)
}}"""
_X = np.linspace(-1, 1, 32, dtype="f").reshape(2, 16)


def _model(more_outputs=""):
    return parse(_BLOCK.format(more_outputs), weight=(16, 16), bias=(16,))


def _saved(model):
    return lambda path: onnx.save(model, path)


def _recorded(name):
    return lambda path: path.write_bytes(gzip.decompress((DATA / f"{name}.gz").read_bytes()))


def _profiled(level):
    def write(path):
        options = ort.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = level, 1
        options.enable_profiling, options.profile_file_prefix = True, str(path)
        model = _model().SerializeToString()
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        for _ in range(8):
            session.run(None, {"x": _X})
        shutil.move(session.end_profiling(), path)

    return write


def _counters(path):
    """Made-up counters for the launches of report.sqlite, of which there is no run of ncu."""
    with closing(sqlite3.connect("report.sqlite")) as database, path.open("w", newline="") as file:
        names = database.execute(
            "SELECT value FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = demangledName "
            "ORDER BY start"
        )
        table = csv.writer(file)
        table.writerow(["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"])
        table.writerows([n, name, "Achieved Occupancy", "%", 50] for n, (name,) in enumerate(names))


def _classifier(path):
    (path.parent / "zoo").mkdir()
    zoo.classifier(path.parent / "zoo").rename(path)


def _expanded(path):
    text = "g (float[batch,8] x) => (float[4,8] y) { n = Neg(x) e = Expand(n, to) y = Neg(e) }"
    onnx.save(parse(text, to=np.array([4, 8])), path)


def _package(path):
    """A copy to change, for the recipes of docs/extending.md."""
    shutil.copytree(ROOT / "otxgraph", path)


STAND_INS = {
    **dict.fromkeys(["model.onnx", "old.onnx", "model.int8.onnx"], _saved(_model())),
    "new.onnx": _saved(_model(", float[batch,16] biased")),
    "m.onnx": _saved(parse("g (float[1] x) => (float[1] y) { [Relu_0] y = Relu(x) }")),
    "expanded.onnx": _expanded,
    "real.npz": lambda path: np.savez(path, x=_X),
    **dict.fromkeys(["resnet50.onnx", "classifier.onnx"], _classifier),
    **dict.fromkeys(["photos", "images"], zoo.class_folders),
    "off.json": _profiled(ort.GraphOptimizationLevel.ORT_DISABLE_ALL),
    "on.json": _profiled(ort.GraphOptimizationLevel.ORT_ENABLE_ALL),
    "profile.json": _recorded("cnn-nsys.profile.json"),
    "onnxruntime_profile_*.json": _recorded("cnn-nsys.profile.json"),
    "report.sqlite": _recorded("cnn-nsys.sqlite"),
    "ncu.csv": _counters,
    "capture.json.gz": lambda path: shutil.copy(DATA / "encoder-cuda.capture.json.gz", path),
    "otxgraph-out/model": lambda path: otxgraph.explain(
        "model.onnx", provider="cpu", threads=1, budget=0, output_dir=path
    ),
    "otxgraph/": _package,
}
