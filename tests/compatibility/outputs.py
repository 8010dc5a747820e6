"""Record what the untimed commands print and write, to hold a refactoring against the code before.

    python -m tests.compatibility.outputs FOLDER [PATTERN...]

The first run of a case records it in FOLDER/expected. Later runs write FOLDER/actual and list what
differs. A PATTERN such as ``trace*`` picks cases. The inputs are made once, in FOLDER/inputs.
"""

import os

os.environ.update(ORT_DISABLE_TELEMETRY="1", COLUMNS="100")

import contextlib
import fnmatch
import json
import re
import shutil
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

import pandas as pd

import otxgraph
from tests.compatibility import samples
from tests.support import MINILM, command, shared

CPU = "--provider cpu"
EXPORTS = " ".join(f"--export {f}" for f in "csv markdown perfetto model-explorer netron".split())
MEASURED = {
    "encoder": "example:encoder --ablate --disable BiasGeluFusion",
    "encoder-plain": "example:encoder",
    "cnn": "example:cnn",
    "minilm": f"{MINILM} --dim sequence_length=16",
}
STORED = ("varied-cpu", "failing-cpu", "encoder-cuda")
CAPTURES = {name: f"{name}/capture.json.gz" for name in MEASURED} | {
    name: f"{name}.capture.json.gz" for name in STORED
}
MODELS = {"encoder": "example:encoder", "cnn": "example:cnn", "varied": "varied.onnx"}
CHANGING = re.compile(rb"\d{4}-\d\d-\d\dT[\d:]+\+00:00|otxgraph-\w{8}(?=/)")


def make_inputs(folder):
    folder.mkdir(parents=True)
    samples.write_all(folder)
    (folder / "shared").symlink_to(shared("").resolve())
    for name, words in MEASURED.items():
        command(*f"explain {words} {CPU} --threads 1 --budget 0".split(), "-o", folder / name)


def command_lines():
    """Each case's name and its command line, in which {out} is an empty folder."""
    for name, capture in CAPTURES.items():
        drawings = "" if "failing" in name else "--svg rewrite-1 --dot fusion-1"
        yield f"report-{name}", f"report {capture} {EXPORTS} {drawings} -o {{out}}"
    for name, model in (MODELS | {"minilm": MINILM}).items():
        yield f"diff-{name}", f"diff {model} {CPU} -o {{out}}"
        yield f"clusters-{name}", f"clusters {model} --conv -o {{out}}"
        yield f"advise-{name}", f"advise {model} {CPU} --no-timing"
    yield "diff-node", f"diff varied.onnx {CPU} --node c"
    yield "diff-pair", "diff varied.onnx wrong.onnx"
    yield "clusters-level", f"clusters example:encoder --level all {CPU}"
    yield "clusters-profile", f"clusters split.onnx --profile off.json {CPU}"
    for case in sorted(Path("shared/cases").glob("*_*")):
        given = f"{case}/model.onnx {CPU}"
        if case.name.startswith(("fires", "slower_qdq", "slower_skipln")):  # Reorders vary in name.
            yield f"diff-{case.name}", f"diff {given}"
        elif case.name.startswith("missed"):
            yield f"advise-{case.name}", f"advise {given} --no-timing"
        elif case.name.startswith(("diverges", "fails")):
            yield f"check-{case.name}", f"check {given} --inputs {case}/inputs.npz -o {{out}}"
    pairs = [
        ("varied-cpu.baseline.json", "unfused.json"),
        ("unfused.json", "varied-cpu.baseline.json"),
        (CAPTURES["encoder"], CAPTURES["encoder-plain"]),
        (CAPTURES["encoder"], CAPTURES["encoder-cuda"]),
        (CAPTURES["encoder"], CAPTURES["minilm"]),
    ]
    for index, (a, b) in enumerate(pairs):
        yield f"compare-{index}", f"compare {a} {b} --fail-on lost-fusion -o {{out}}"
    yield "conformance", f"conformance --kind simple {CPU} -o {{out}}"
    yield "trace-nsys", "trace cnn-nsys.profile.json.gz cnn-nsys.sqlite.gz -o {out}"
    yield "trace-ncu", "trace cnn-cuda.ncu.csv.gz"
    yield "trace-two", "trace off.json on.json --model split.onnx"
    for file in sorted(Path("shared/traces").glob("[no]*/*/*")):
        yield f"trace-{file.parent.name}-{file.stem}", f"trace {file}"
    engines = sorted(Path("shared/traces/trt").rglob("*.graph.json"))
    engines = [str(file).removesuffix(".graph.json") for file in engines]
    for index, engine in enumerate(engines):
        yield f"trt-layers-{index}", f"trt layers {engine} -o {{out}}"
        yield f"trt-compare-{index}", f"trt compare {engines[index - 1]} {engine} -o {{out}}"
        yield f"trace-trt-{index}", f"trace {engine}.graph.json {engine}.profile.json"
    for file in sorted(Path("shared/traces/trt").rglob("*.log")):
        yield f"trt-log-{file.stem}", f"trt log {file}"
    yield "trt-draw", f"trt draw {engines[0]}.graph.json -o {{out}}/engine.svg"
    yield "trt-model", f"trt layers a.engine --model varied.onnx {CPU} -o {{out}}"
    yield "trt-compare-model", "trt compare a.engine b.engine --model varied.onnx -o {out}"


def results():
    """Each case's name and a function that gives a result of the Python interface."""
    for name in ("encoder", "encoder-cuda", "varied-cpu"):
        yield f"report-python-{name}", lambda name=name: otxgraph.open_capture(CAPTURES[name])
    yield "diff-python", lambda: otxgraph.diff("varied.onnx", provider="cpu")
    yield "clusters-python", lambda: otxgraph.clusters("example:encoder")
    yield "advise-python", lambda: otxgraph.advise("varied.onnx", provider="cpu", timing=False)
    yield "check-python", lambda: otxgraph.check("wrong.onnx", provider="cpu", inputs="wrong.npz")
    yield "compare-python", lambda: otxgraph.compare("varied-cpu.baseline.json", "unfused.json")
    yield "trace-python", lambda: otxgraph.trace("off.json", "on.json", model="split.onnx")
    yield "trt-python", lambda: otxgraph.trt.compare("a.engine", "b.engine")


def run_command(line):
    files = {}
    for name, flags in (("terminal.txt", []), ("printed.json", ["--json"])):
        with tempfile.TemporaryDirectory() as out:
            done = command(*line.format(out=out).split(), *flags)
            made = {name: f"{done.stdout}\n{done.stderr}\nstatus {done.exit_code}\n".encode()}
            for path in filter(Path.is_file, Path(out).rglob("*")):
                made[str(path.relative_to(out))] = path.read_bytes()
            files |= {key: data.replace(out.encode(), b"OUT") for key, data in made.items()}
    return files


def tables_of(result):
    files = {}
    for name in (name for name in dir(result) if not name.startswith("_")):
        if isinstance(table := getattr(result, name), pd.DataFrame):
            files[f"{name}.csv"] = f"{table.dtypes}\n{table.to_csv()}".encode()
    if hasattr(result, "_repr_html_"):
        files["notebook.html"] = result._repr_html_().encode()
    return files


def write(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def lines_of(name, data):
    """JSON is compared by value, so the order of its keys may change."""
    text = data.decode(errors="replace")
    if name.endswith(".json") and text.startswith(("{", "[")):
        value, end = json.JSONDecoder().raw_decode(text)
        text = json.dumps(value, indent=0, sort_keys=True) + text[end:]
    # Sums in another order move the last digits.
    text = re.sub(r"\d+\.\d{9,}", lambda m: f"{float(m[0]):.10g}", text)
    return re.sub(r'("seconds": | time=")[\d.]+', r"\1...", text).splitlines()


def first_difference(old, new):
    return next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)


def differences(expected, files):
    paths = filter(Path.is_file, expected.rglob("*"))
    kept = {str(path.relative_to(expected)): path.read_bytes() for path in paths}
    for name in sorted(kept.keys() | files.keys()):
        old, new = (lines_of(name, side.get(name, b"(no such file)")) for side in (kept, files))
        if old != new:
            first = first_difference(old, new)
            texts = ["\\n".join(side[first : first + 3]) for side in (old, new)]
            shown = [text[max(first_difference(*texts) - 60, 0) :][:200] for text in texts]
            yield f"{expected.name}/{name}, line {first + 1}\n- {shown[0]}\n+ {shown[1]}"


def main(folder, patterns):
    if not (folder / "inputs").exists():
        make_inputs(folder / "inputs")
    failed = 0
    with contextlib.chdir(folder / "inputs"):
        cases = {name: lambda line=line: run_command(line) for name, line in command_lines()}
        cases |= {name: lambda make=make: tables_of(make()) for name, make in results()}
        chosen = [name for name in cases if any(fnmatch.fnmatch(name, p) for p in patterns)]
        for name in chosen:
            files = {key: CHANGING.sub(b"...", data) for key, data in cases[name]().items()}
            expected = folder / "expected" / name
            if not expected.exists():
                write(expected, files)
            elif found := [*differences(expected, files)]:
                write(folder / "actual" / name, files)
                print(*found, sep="\n", flush=True)
                failed += 1
    print(f"{failed} of {len(chosen)} cases differ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["*"]))
