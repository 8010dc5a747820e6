"""Time in an inference that is no node's."""

import json

import pytest

import otxgraph
from tests.support import command, shared


def profile(folder, nodes, run_us, provider="CPUExecutionProvider"):
    """Two inferences, each of these nodes as (thread, start, duration)."""
    events = []
    for begin in (100, 200 + run_us):
        for index, (thread, start, duration) in enumerate(nodes):
            node = {"cat": "Node", "name": f"n{index}_kernel_time", "tid": thread}
            arguments = {"op_name": "Relu", "provider": provider, "node_index": str(index)}
            events.append(node | {"ts": begin + start, "dur": duration, "args": arguments})
        events.append({"cat": "Session", "name": "model_run", "tid": 1, "ts": begin, "dur": run_us})
    path = folder / "profile.json"
    path.write_text(json.dumps([{"pid": 1, "ph": "X", "args": {}} | event for event in events]))
    return path


@pytest.mark.parametrize(
    ("nodes", "run_us", "provider", "share", "cause"),
    [
        ([(1, 10, 300), (2, 110, 300)], 1000, "CPU", 0.6, "threads"),
        ([(1, 10, 100), (1, 500, 100)], 1000, "CPU", 0.8, "unknown"),
        ([(1, 5, 5), (1, 15, 5)], 25, "CPU", 0.6, "profiler"),
        ([(1, 10, 100)], 1000, "CUDA", 0.9, "device"),
    ],
)
def test_its_share_and_cause(tmp_path, nodes, run_us, provider, share, cause):
    path = profile(tmp_path, nodes, run_us, f"{provider}ExecutionProvider")
    found = otxgraph.trace(path).to_dict()["recordings"][0]["outside_nodes"]
    assert found == {"duration_us": 2 * run_us * share, "share": share, "cause": cause}


def test_little_of_it_is_not_mentioned(tmp_path):
    assert "outside" not in command("trace", profile(tmp_path, [(1, 10, 900)], 1000)).stdout.split()


def test_it_is_said_before_the_nodes_are_ranked():
    printed = command("trace", shared("faults/trace_time_outside_nodes/profile.json")).stdout
    assert printed.index("98% of the inferences' time") < printed.index("Gemm")
