"""Time and memory of `otxgraph check` and `otxgraph conformance`, beside plain scripts.

    python benchmarks/check.py

Exits 1 if a faulty sample in ../shared/cases takes 15 s, if MiniLM at zero tolerance takes 12 s or
700 MiB, counting all processes together, or if conformance takes 180 s; or if an answer is wrong.
"""

import json
import sys

from harness import CASES, MINILM, measure, minilm_file

SESSIONS = """
import sys, numpy, onnxruntime as ort
def run(model, make_feed):
    for level in ort.GraphOptimizationLevel.__members__.values():
        options = ort.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, 4
        try:
            session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            session.run(None, make_feed([i.name for i in session.get_inputs()]))
        except Exception:
            pass
"""
# Each only runs every level once.
PLAIN_SAMPLE = SESSIONS + "run(sys.argv[1], lambda names: dict(numpy.load(sys.argv[2])))"
PLAIN_MINILM = SESSIONS + "run(sys.argv[1], lambda n: dict.fromkeys(n, numpy.ones((1, 128), int)))"
PLAIN_SUITE = (
    SESSIONS
    + """
import warnings; warnings.simplefilter("ignore")
from onnx.backend.test.loader import load_model_tests
for case in load_model_tests(kind="node"):
    run(case.model.SerializeToString(), lambda names: dict(zip(names, case.data_sets[0][0])))
"""
)


def otxgraph(*arguments: object) -> tuple[float, float, dict]:
    """Seconds, peak MiB and the result. A status of 1 is a finding."""
    run = measure("-m", "otxgraph", *arguments, "--provider", "cpu", "--json", allowed=(0, 1))
    return run.seconds, run.peak_bytes / 2**20, json.loads(run.output)


def within(what: str, value: float, plain: float, target: float, unit: str) -> bool:
    ratio = f"{value / plain:.1f} times the plain script's {plain:.1f}"
    print(f"{what}: {value:.1f} {unit}, {ratio}; target {target}", flush=True)
    return value < target


def samples() -> bool:
    folders = sorted([*CASES.glob("diverges_*"), *CASES.glob("fails_*")])
    if not folders:
        print("No samples in ../shared/cases.")
        return True
    seconds, right = {}, 0
    for folder in folders:
        case = json.loads((folder / "case.json").read_text())
        files = folder / "model.onnx", "--inputs", folder / "inputs.npz"
        seconds[folder], _, result = otxgraph("check", *files)
        expected = case["level"], [case["optimizer"], *case.get("also_disable", [])]
        right += (result["first_level"], result["culprits"]) == expected
    slowest = max(seconds, key=seconds.get)
    plain, *_ = measure("-c", PLAIN_SAMPLE, slowest / "model.onnx", slowest / "inputs.npz")
    print(f"{right} of {len(folders)} samples get their first level and culprits")
    return within(f"Slowest, {slowest.name}", seconds[slowest], plain, 15, "s") & (
        right == len(folders)
    )


def minilm() -> bool:
    plain = measure("-c", PLAIN_MINILM, minilm_file())
    seconds, mib, result = otxgraph("check", MINILM, "--rtol=0", "--atol=0")
    print(f"MiniLM at zero tolerance first differs in {result['first_tensor']}")
    return (
        within("MiniLM", seconds, plain.seconds, 12, "s")
        & within("MiniLM", mib, plain.peak_bytes / 2**20, 700, "MiB")
        & (result["first_tensor"] == "/embeddings/LayerNorm/Add_1_output_0")
    )


def suite() -> bool:
    plain, *_ = measure("-c", PLAIN_SUITE)
    seconds, _, result = otxgraph("conformance", "--kind", "node")
    print(result["counts"])
    return within(f"{len(result['cases']):,} node cases", seconds, plain, 180, "s")


if __name__ == "__main__":
    sys.exit(not all([samples(), minilm(), suite()]))
