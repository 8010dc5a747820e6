import subprocess
import sys

import pytest

import otxgraph
from tests.support import DATA

TRACE = "Start (µs),Duration (µs),CorrId,Name\n1,2.5,1,scale_µ\n10,1\u00a0040,2,gemm\n"


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (TRACE.encode(), ["scale_µ", "gemm"]),
        (TRACE.encode().replace(b"gemm", b"ge\xffmm"), ["scale_µ", "ge\ufffdmm"]),
        (b"printed by the program: \xe9\n" + TRACE.encode(), ["scale_µ", "gemm"]),
        (TRACE.encode("utf-16"), ["scale_µ", "gemm"]),
        (TRACE.encode("cp1252"), ["scale_\ufffd", "gemm"]),
    ],
    ids=["utf-8", "a stray byte in a name", "one before the table", "powershell", "spreadsheet"],
)
def test_a_table_in_microseconds_is_read_however_it_was_saved(tmp_path, data, names):
    (tmp_path / "trace.csv").write_bytes(data)
    kernels = otxgraph.trace(tmp_path / "trace.csv").kernels
    assert (list(kernels.name), list(kernels.duration_us)) == (names, [2.5, 1040])


def test_reading_a_profile_imports_nothing_that_models_or_engines_need():
    script = "import sys, otxgraph; otxgraph.trace(sys.argv[1]).to_dict(); print(*sys.modules)"
    command = [sys.executable, "-c", script, DATA / "cnn-cuda.profile.json.gz"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"otxgraph.trt", "onnx", "networkx", "pandas", "scipy", "jinja2"}.isdisjoint(loaded)
