"""How often compare's gates raise a false alarm, what they catch, and two ORT releases on MiniLM.

    python benchmarks/gate.py [PYTHON]

PYTHON has the older ONNX Runtime; without it, one is installed in a temporary folder. Exits 1 on
more than one alarm in twenty runs, a missed blocked fusion, or outputs that differ.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import onnx
from harness import CPU, MINILM
from onnx import helper, numpy_helper

import otxgraph
from otxgraph.model.examples import build_example
from otxgraph.report.words.compare import headline

MODEL = "example:encoder"
OLDER = "onnxruntime==1.20.1"
GATES = "lost-fusion", "slower=5%", "outputs"
RUNS, SLOWED_RUNS, BUDGET_S = 20, 3, 2
BLOCKED = "/layer.1/mlp/norm/Sqrt"


def blocked() -> onnx.ModelProto:
    model = build_example("encoder")
    value = helper.make_tensor_value_info(f"{BLOCKED}_output_0", onnx.TensorProto.FLOAT, None)
    model.graph.output.append(value)
    return model


def slowed() -> onnx.ModelProto:
    """The same outputs, after twenty-four products with the identity."""
    model = build_example("encoder")
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.eye(128, dtype=np.float32), "eye"))
    names = [*(f"copy{index}" for index in range(24)), graph.output[0].name]
    graph.node[-1].output[0] = names[0]
    for index, name in enumerate(names[1:]):
        graph.node.append(helper.make_node("MatMul", [names[index], "eye"], [name]))
    return model


def gates(label: str, a: object, folder: Path) -> bool:
    def run(b: object) -> otxgraph.Comparison:
        return otxgraph.compare(a, b, fail_on=GATES, budget=BUDGET_S, **CPU)

    def percent(results: list[otxgraph.Comparison]) -> str:
        totals = [result.to_dict()["total"] for result in results]
        changes = [-100 * total["gain_us"] / total["before_us"] for total in totals]
        margin = np.median([50 * (t["high_us"] - t["low_us"]) / t["before_us"] for t in totals])
        return f"{min(changes):+.0f}% to {max(changes):+.0f}%, median margin {margin:.0f}%"

    same = [run(MODEL) for _ in range(RUNS)]
    alarms = sum(not result.passed for result in same)
    print(f"{label}, unchanged: {alarms} alarms in {RUNS} runs ({percent(same)})", flush=True)
    slow = [run(folder / "slowed.onnx") for _ in range(SLOWED_RUNS)]
    caught = sum(list(result.gates.status) == ["pass", "fail", "pass"] for result in slow)
    print(f"{label}, slowed: {caught} of {SLOWED_RUNS} runs fail ({percent(slow)})", flush=True)
    gate = run(folder / "blocked.onnx").gates.iloc[0]
    print(f"{label}, blocked: {gate.message}", flush=True)
    return alarms <= 1 and gate.status == "fail" and BLOCKED in gate.message


def releases(folder: Path) -> bool:
    python = sys.argv[1] if len(sys.argv) > 1 else str(folder / "older" / "bin" / "python")
    if len(sys.argv) == 1:
        venv.create(folder / "older", with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", OLDER], check=True)
    result = otxgraph.compare(MINILM, python=(python, None), budget=20, **CPU)
    record = result.to_dict()
    versions = [record[side]["environment"]["ort_version"] for side in "ab"]
    print(f"MiniLM, ORT {versions[0]} to {versions[1]}: {headline(result._result)}")
    print(result.gains.query("verdict != 'within_noise'").head().round(1).to_string(index=False))
    return versions[0] != versions[1] and record["outputs"]["verdict"] == "same"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(blocked(), folder / "blocked.onnx")
        onnx.save(slowed(), folder / "slowed.onnx")
        otxgraph.save_baseline(MODEL, folder / "baseline.json", budget=4 * BUDGET_S, **CPU)
        passed = gates("Against a baseline", folder / "baseline.json", folder)
        passed &= gates("Interleaved", MODEL, folder)
        passed &= releases(folder)
    sys.exit(not passed)
