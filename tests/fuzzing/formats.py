"""A small sample of each format that is read: as a tree, with its writer and its commands."""

import csv
import gzip
import io
import json
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec

import otxgraph
from otxgraph.browser.config import read_config
from otxgraph.workflows.sweep.plan import make_cells, make_plan
from tests.fuzzing.mutations import as_json, as_word, changed, kinds_of_place
from tests.profiles import test_ncu_csv as ncu
from tests.support import DATA, command, save
from tests.trt import engines

CAPTURE = Path(__file__).with_name("small.capture.json.gz")


def run(*arguments):
    """What a command prints. Status 2 is raised as the error, and a traceback as itself."""
    done = command(*arguments)
    if done.exit_code == 2:
        raise otxgraph.OtxgraphError(done.stderr.removeprefix("Error: "))
    assert done.exit_code in (0, 1)
    assert not re.search("[\0\x1b]", done.output)
    return done.stdout


def shown(*arguments):
    """A command's JSON, once the terminal has shown it too."""
    run(*arguments)
    return json.loads(run(*arguments, "--json"))


def traced(*files):
    result = shown("trace", *files)
    rows = [result, *result["nodes"], *result["by_kernel"], *result["ranges"]]
    figures = [v for row in rows for k, v in row.items() if k.endswith(("_us", "calls")) and v]
    assert all(0 < figure < 1e40 for figure in figures)
    return result


def _lists(tree):
    return [item if isinstance(item, list) else [item] for item in tree]


def _text(path, text):
    path.write_bytes(text.encode(errors="surrogatepass"))


def write_json(path, tree):
    _text(path, as_json(tree))


def write_profile(path, events):
    """In ORT's layout."""
    lines = (as_json(event, separators=(",", " : ")) for event in events)
    _text(path, "[\n" + ",\n".join(lines) + "\n]\n")


def write_csv(path, rows):
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows(map(as_word, row) for row in _lists(rows))
    _text(path, out.getvalue())


def write_log(path, lines):
    _text(path, "".join("".join(map(as_word, line)) + "\n" for line in _lists(lines)))


def write_toml(path, tree):
    lines = (as_json({key: value}, separators=(", ", " = "))[1:-1] for key, value in tree.items())
    _text(path, "\n".join(lines).replace("NaN", "nan").replace("Infinity", "inf"))


def write_sqlite(path, tables):
    """Each table is its columns' names and then its rows. SQLite takes any type anywhere."""

    def cell(value):
        if isinstance(value, list | dict):
            return b"\xff"
        if isinstance(value, int) and abs(value) >= 2**63:
            return 2**63 - 1
        return {"@overflow": float("inf")}.get(value, value if value != "\ud800" else b"")

    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for name, table in tables.items():
            header, *rows = _lists(table) if table and isinstance(table, list) else [[]]
            columns = dict.fromkeys(["_", *(re.sub(r"\W", "_", ascii(c)[1:-1]) for c in header)])
            database.execute(f"CREATE TABLE [{name}] ({', '.join(map('[{}]'.format, columns))})")
            for row in rows:
                cells = [0, *map(cell, row), *[None] * len(columns)][: len(columns)]
                database.execute(f"INSERT INTO [{name}] VALUES (?{',?' * (len(cells) - 1)})", cells)


@dataclass
class Format:
    """``read`` takes the file through its commands. ``alike`` gives equal keys to like places."""

    name: str
    tree: object
    write: Callable
    read: Callable = traced
    alike: Callable = lambda path: path
    examples: int = 15

    @property
    def kinds(self):
        return kinds_of_place(self.tree, self.alike)


def event(cat, name, ts, dur, **args):
    return {"cat": cat, "pid": 5, "tid": 6, "dur": dur, "ts": ts, "name": name, "args": args}


def node(name, ts, dur, op="Relu", slot=0, **args):
    args |= {"op_name": op, "node_index": str(slot), "provider": "CUDAExecutionProvider"}
    return event("Node", f"{name}_kernel_time", ts, dur, **args)


PROFILE = [
    event("Session", "session_initialization", 0, 9),
    node("first", 12, 3, output_type_shape=[{"float": [1, 8]}]),
    event("Kernel", "k", 14, 2, parent_name="first_kernel_time"),
    node("", 22, 5),
    node("loop", 20, 30, "Loop", 1),
    event("Session", "model_run", 10, 50),
    event("Kernel", "Memcpy", 30, 1, ort_event_name="loop_kernel_time"),
    event("Api", "first&Relu&program", 7, 4),
    event("Session", "profile_truncated", 70, 0, dropped_event_count="3"),
]


def _rows(text):
    return list(csv.reader(text.splitlines()))


NCU_SUMMARY = """Kernel Name,Grid Size,Invocations,Section Name,Metric Name,Metric Unit,Average
k,(1),3,Speed,Duration,us,2.5
k,(1),3,Speed,Achieved Occupancy,%,40
k,(1),3,Speed,dram__bytes.sum.per_second,Gbyte/s,7
"""
_READINGS = {"Duration Value": "2.5", "Duration Unit": "usecond", "Achieved Occupancy Value": "40"}
NCU_JSON = {"data": {"Conv": [{"kernels": [{"name": "k", "Index": 0, "ncu": _READINGS}]}]}}
NSYS_TRACES = """Start (ns),Duration (ns),CorrId,Name
5000,1000,1,a
9000,2000,2,[CUDA memset]
Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid
3000,100,cudaLaunchKernel,0,1,5,6
Start (ns),Duration (ns),Name,PID,TID,RangeId
2000,9000,:Relu.0(first),5,6,1
"""
NSYS_SUMMARY = "Time (%),Total Time (ns),Instances,Name\n75.0,3000,2,Conv.3(c)/k\n25.0,1000,1,b\n"
PROCESS = 1 << 48 | 5 << 24
_LAUNCH = ["start", "end", "correlationId"]
NSYS_SQLITE = {
    "StringIds": [["id", "value"], [0, "cudaLaunchKernel_v7000"], [1, "k"]],
    "CUPTI_ACTIVITY_KIND_KERNEL": [
        [*_LAUNCH, "globalPid", "demangledName"],
        [5000, 6000, 1, PROCESS, 1],
    ],
    "CUPTI_ACTIVITY_KIND_MEMCPY": [
        [*_LAUNCH, "globalPid", "copyKind"],
        [7000, 7500, 2, PROCESS, 2],
    ],
    "ENUM_CUDA_MEMCPY_OPER": [["id", "label"], [2, "Device-to-Host"]],
    "CUPTI_ACTIVITY_KIND_RUNTIME": [
        [*_LAUNCH, "globalTid", "nameId"],
        [3000, 3100, 1, PROCESS | 6, 0],
        [4000, 4100, 2, PROCESS | 6, 0],
    ],
    "NVTX_EVENTS": [
        ["start", "end", "eventType", "globalTid", "domainId", "text"],
        [0, None, 75, PROCESS | 6, 1, "ort"],
        [2000, 9000, 59, PROCESS | 6, 1, "Relu.0(first)"],
    ],
}


def _with_profile(path):
    """Alone, and joined to a profile of the same thread. Too few launches is a right answer."""
    result = traced(path)
    write_profile(profile := path.with_name("stock.json"), [PROFILE[i] for i in (1, 4, 5)])
    try:
        traced(profile, path)
    except otxgraph.OtxgraphError as error:
        assert f"{path}: cannot be joined" in str(error)
    return result


def _chain(*ops):
    """Four inferences of a model whose nodes are named after their ops."""
    nodes = [(op, 2 + 10 * slot, 5 + slot, op, slot) for slot, op in enumerate(ops)]
    shapes = {"output_type_shape": [{"float": [1]}]}
    return [
        each
        for start in range(0, 400, 100)
        for each in (
            *(node(name, start + ts, *rest, **shapes) for name, ts, *rest in nodes),
            event("Session", "model_run", start, 50),
        )
    ]


def _against_optimized(path):
    write_profile(after := path.with_name("after.json"), _chain("Relu"))
    models = []
    for index, body in enumerate(["Neg = Neg(x) Relu = Relu(Neg)", "Relu = Relu(x)"]):
        text = f"g (float[1] x) => (float[1] Relu) {{ {body} }}"
        models += ["--model", save(path.parent, text, f"{index}.onnx")]
    return traced(path, after, *models)["attribution"]


LAYERS = [
    engines.conv("Conv_0 + Relu_1", "x", "t", onnx=["Conv_0"], TacticName="sm80", Origin=""),
    engines.layer("Reformatting CopyNode for Input Tensor 0 to b", "t", "u", "Reformat"),
    engines.layer("b", "u", "y", "Myelin", engines.FP16),
]
TIMES = [{"count": 100}] + [
    {"name": row["Name"], "timeMs": 0.1, "averageMs": 0.001, "medianMs": 0.001} for row in LAYERS
]
METADATA = {
    "performance_summary": {"Throughput": 499.3, "GPU Compute Time": [0.001, 0.003, 0.002, 0.002]},
    "device_information": {"Selected Device": "A100", "SMs": 108.0},
    "model_options": {"Format": "ONNX"},
    "build_options": {"Precision": "FP32+FP16"},
    "tensorrt_version": "10.1.0",
    "passed": False,
    "errors": ["out of memory"],
}
LOG = """&&&& RUNNING TensorRT.trtexec [TensorRT v101601] # trtexec --loadEngine=m
[I] === Device Information ===
[I] SMs: 108
[I] Engine built in 2.5 sec.
[V] Layer(CaskPooling): a, Tactic: 0x1, x (Half[1,32:8]) -> y (Float[-1,32])
[I] Layer Information:
[I] Layers:
Name: a_myl0_1 [profile 0], LayerType: Conv, Inputs: [ { Name: x, Dimensions: [1,8], \
Format/Datatype: Half }], Outputs: [ ], Kernel: [5], OutMaps: 32, Weights: {"Count": 800}
Bindings:
x
[I] === Performance summary ===
[I] GPU Compute Time: min = 0.001 ms, max = 0.003 ms, mean = 0.002 ms
[I] === Profile (200 iterations ) ===
[I]    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
[I]       0.60       0.0030       0.0030     100.0   a_myl0_1 [profile 0]
[I]       0.60       0.0030       0.0030     100.0   Total
&&&& PASSED TensorRT.trtexec
"""


def _in_engine(path):
    """With the other files of its engine, and against an undamaged engine."""
    other = engines.write(path.parent, LAYERS, [1, 2, 3], name="other.engine")
    files = [path]
    for suffix, tree in ((".graph.json", {"Layers": LAYERS}), (".profile.json", TIMES)):
        if not path.name.endswith(suffix):
            write_json(file := path.with_name(f"whole{suffix}"), tree)
            files.append(file)
    result = traced(path)
    shown("trt", "layers", *files)
    shown("trt", "compare", ",".join(map(str, files)), other)
    run("trt", "compare", ",".join(map(str, files)), other, "-o", path.with_name("out"))
    return result


def _as_log(path):
    shown("trt", "log", path)
    shown("trt", "layers", path)
    return traced(path)


def _reported(path):
    result = otxgraph.open_capture(path).to_dict()
    parts = sum(row["gain_us"] for row in result["gains"]) + result["remainder_us"]
    assert abs(parts - result["total"]["gain_us"]) <= 1e-6 * (1 + abs(result["remainder_us"]))
    json.dumps(result, allow_nan=False)
    exports = [f"--export={name}" for name in "csv markdown perfetto model-explorer netron".split()]
    run("report", path, "-o", path.with_name("out"), "--dot", "graph-disable", *exports)
    run("compare", path, CAPTURE, "--json")
    return result


def _compared(path):
    gates = "--fail-on", "lost-fusion,slower=5%,outputs"
    write_json(whole := path.with_name("whole.json"), BASELINE)
    run("compare", whole, path, *gates, "-o", path.with_name("out"))
    return shown("compare", path, whole, *gates)


def _planned(path):
    return make_cells(make_plan(path, {}))


def _configured(path):
    return msgspec.json.encode(read_config(path, []))


def _unpacked(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def _by_field(path):
    """Positions and the keys of maps do not count."""
    maps = "tensors changed_by added_by latency_us launch_us waited_us profiles executions".split()
    steps = zip(("", *path), path, strict=False)
    return tuple("*" if isinstance(key, int) or above in maps else key for above, key in steps)


SCORES = {
    "task": "Classification",
    "samples": 4,
    "columns": ["top1"],
    "agreement_name": "same",
    "worst_sample": 1,
    "worst_name": "cat.png",
    "unreadable": {"dog.png": "is cut off"},
    "levels": [
        {"level": "disable", "accuracy": 0.5, "scores": {"top1": 0.5}, "latency_us": 20.0},
        {"level": "basic", "agreement": 1.0, "comparison": {"same": 1.0}, "differing": 0},
        {"level": "all", "same_as": "basic", "host_bytes": 4096, "failure": None},
    ],
}
_ENVIRONMENT = _unpacked(CAPTURE)["environment"]
BASELINE = {
    "format": "otxgraph-baseline",
    "version": 1,
    "model": "m.onnx",
    "environment": _ENVIRONMENT,
    "seed": 0,
    "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 8], "values": "random normal"}],
    "fusions": [{"op": "Gemm", "by": ["MatMulAddFusion"], "nodes": {"m": "MatMul", "a": "Add"}}],
    "other_nodes": {"Erf": 2},
    "missed": [
        {"optimizer": "Gelu", "code": "dtype", "node": "e", "message": "No.", "places": [["e"]]}
    ],
    "failure": None,
    "deterministic": True,
    "wrong": None,
    "inputs_digest": "00",
    "outputs": {"y": {"dtype": "float32", "shape": [1], "samples": [1], "rtol": 0.1, "atol": 0.1}},
    "timing_us": {
        "recorded": "2026-01-01T00:00:00+00:00",
        "latency": [20, 22],
        "inflation": 0,
        "yardsticks": {"matmul": [5, 6], "dispatch": [1, 1]},
        "ops": {
            "Gemm": {"total": [8, 9], "doubt": 1, "waited": 0, "sites": [8.5]},
            "Erf": {"total": [4, 5], "doubt": 1, "waited": 0},
        },
    },
}
PLAN = {
    "models": ["missing.onnx"],
    "dims": {"n": [1, 2]},
    "threads": [1],
    "providers": "cpu",
    "shapes": {"x": [1, 8]},
    "inputs": "",
    "seed": 1,
    "budget": 0.5,
    "device_id": 0,
    "provider_options": {"use_tf32": True},
    "python": "bin/python",
    "custom_ops": [],
    "timeout": 9,
}
RUN_CONFIG = {
    "frameworksToTest": ["ort-web"],
    "runIteration": 25,
    "min_duration": 1,
    "ortweb": {"path": "m.onnx", "shape": {"x": [1]}, "wasm": {"numThreads": 0, "simd": True}},
    "tfjs": {"path": "", "webgl": {"pack": True}},
}

_WORDS = [re.split(r"(\d[\d.]*)", line) for line in LOG.splitlines()]
FORMATS = [
    Format("ort.json", PROFILE, write_profile),
    Format("wrapped.json", {"traceEvents": PROFILE[:3]}, write_json),
    Format("before.json", _chain("Neg", "Relu"), write_profile, _against_optimized, examples=4),
    Format("raw.csv", _rows(ncu.RAW), write_csv),
    Format("details.csv", _rows(ncu.DETAILS), write_csv),
    Format("transposed.csv", _rows(ncu.TRANSPOSED), write_csv),
    Format("summary.csv", _rows(NCU_SUMMARY), write_csv),
    Format("ncu.json", NCU_JSON, write_json),
    Format("traces.csv", _rows(NSYS_TRACES), write_csv, _with_profile),
    Format("sums.csv", _rows(NSYS_SUMMARY), write_csv),
    Format("nsys.sqlite", NSYS_SQLITE, write_sqlite, _with_profile),
    Format(
        "m.graph.json", {"Layers": LAYERS, "Bindings": ["x"]}, write_json, _in_engine, _by_field
    ),
    Format("m.profile.json", TIMES, write_json, _in_engine, _by_field),
    Format("m.timing.json", [{"computeMs": 0.002}] * 2, write_json, _in_engine),
    Format("m.metadata.json", METADATA, write_json, _in_engine),
    Format("m.log", _WORDS, write_log, _as_log),
    Format("cpu.json", _unpacked(CAPTURE) | {"dataset": SCORES}, write_json, _reported, _by_field),
    Format(
        "cuda.json",
        _unpacked(DATA / "encoder-cuda.capture.json.gz"),
        write_json,
        _reported,
        _by_field,
    ),
    Format("baseline.json", BASELINE, write_json, _compared),
    Format("plan.toml", PLAN, write_toml, _planned),
    Format("run_config.json", RUN_CONFIG, write_json, _configured),
]
BY_NAME = {form.name: form for form in FORMATS}


def written(folder, name, *changes):
    """A format's sample as a file, with some (path, change) pairs made."""
    form = BY_NAME[name]
    form.write(folder / name, changed(form.tree, changes))
    return folder / name
