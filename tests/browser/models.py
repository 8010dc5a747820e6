"""One dense layer with a ReLU, as ONNX and in both of TensorFlow.js's formats."""

import json

import numpy as np

from tests.support import parse, save

ROWS, WIDTH = 4, 32


def dense_onnx(folder, rows="rows", **options):
    model = parse(
        f"""g (float[{rows}, {WIDTH}] x) => (float[{rows}, {WIDTH}] y) {{
            product = MatMul(x, w)
            sum = Add(product, b)
            y = Relu(sum)
        }}""",
        opset=13,
        w=(WIDTH, WIDTH),
        b=(WIDTH,),
    )
    return save(folder, model, **options)


def _write(folder, topology, names):
    folder.mkdir()
    shapes = [WIDTH, WIDTH], [WIDTH]
    weights = [
        {"name": name, "shape": shape, "dtype": "float32"}
        for name, shape in zip(names, shapes, strict=True)
    ]
    (folder / "weights.bin").write_bytes(np.ones(WIDTH * WIDTH + WIDTH, "f").tobytes())
    manifest = [{"paths": ["weights.bin"], "weights": weights}]
    path = folder / "model.json"
    path.write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    return path


def dense_layers(folder):
    dense = {"name": "d", "units": WIDTH, "activation": "relu", "batch_input_shape": [None, WIDTH]}
    layers = [{"class_name": "Dense", "config": dense}]
    topology = {"class_name": "Sequential", "config": {"name": "dense", "layers": layers}}
    return _write(folder / "layers", topology, ["d/kernel", "d/bias"])


def dense_graph(folder):
    shape = {"shape": {"dim": [{"size": "-1"}, {"size": str(WIDTH)}]}}
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}, "shape": shape}},
        {"name": "w", "op": "Const"},
        {"name": "b", "op": "Const"},
        {"name": "product", "op": "MatMul", "input": ["x", "w"]},
        {"name": "sum", "op": "BiasAdd", "input": ["product", "b"]},
        {"name": "y", "op": "Relu", "input": ["sum"]},
    ]
    return _write(folder / "graph", {"node": nodes, "versions": {}}, ["w", "b"])


def config(folder, **settings):
    path = folder / "run_config.json"
    path.write_text(json.dumps(settings, default=str))
    return path
