"""File names that are not UTF-8, as in an archive from another system."""

import json
import os
import sys

import pytest

from otxgraph.capture.file import read_capture
from tests.support import command, parse, save

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names"),
]
ODD = os.fsdecode(b"mod\xe8le")
QUICK = "--provider", "cpu", "--threads", "1", "--json"


@pytest.fixture
def model(tmp_path):
    """Both it and the folder of its external weights have such a name."""
    (tmp_path / "plain").mkdir()
    text = "g (float[2,32] x) => (float[2,32] y) { m = MatMul(x, w) y = Add(m, b) }"
    proto = parse(text, w=(32, 32), b=(32,))
    save(tmp_path / "plain", proto, f"{ODD}.onnx", save_as_external_data=True, location="w.bin")
    return (tmp_path / "plain").rename(tmp_path / ODD) / f"{ODD}.onnx"


def test_a_capture_is_saved_and_opens(model):
    ran = command("explain", model, "--budget", "0.2", "-o", model.parent, *QUICK)
    assert ran.exit_code == 0, ran.output
    assert read_capture(model.parent).model.endswith("mod\\udce8le.onnx")


def test_a_baseline_is_saved_and_compared(model):
    baseline, flags = model.with_suffix(".json"), ("--budget", "0", *QUICK)
    assert command("compare", model, "--save-baseline", baseline, *flags).exit_code == 0
    ran = command("compare", baseline, model, *flags)
    assert json.loads(ran.stdout)["outputs"]["verdict"] == "same"
