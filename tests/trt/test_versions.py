"""Findings and advice that depend on the version of TensorRT."""

import json

import pytest

from otxgraph import trt
from tests.support import shared
from tests.trt.engines import FP16, FP32, INT8, conv, layer, write


def test_tensorrt_11s_layout_copies_are_reformats():
    result = trt.layers(shared("faults/tensorrt11_layout_copies/engine.graph.json")).to_dict()
    found = {row["layer"]: row["code"] for row in result["findings"]}
    assert found == {"__myl_Move_myl0_1": "reformat", "__myl_Tran_myl0_3": "reformat"}
    assert sum(row["share"] for row in result["findings"]) == pytest.approx(60 / 102)


@pytest.mark.parametrize(
    ("kernel", "role"),
    [
        ("MoveReshTran_0x7b_com_vec", "reformat"),
        ("ResTraRes", "reformat"),
        ("Cast", "reformat"),
        ("MoveNegExpAddDivMul", "compute"),
        ("Resi", "compute"),
    ],
)
def test_a_myelin_kernel_that_also_computes_is_no_reformat(tmp_path, kernel, role):
    graph = write(tmp_path, [layer(f"__myl_{kernel}_myl0_0", "x", "y", "kgen")])
    assert trt.layers(graph).to_dict()["layers"][0]["role"] == role


@pytest.mark.parametrize(("form", "word"), [(INT8, "calibrate"), (FP16, "precision constraint")])
@pytest.mark.parametrize(
    ("version", "precision", "offered"),
    [
        ("8.6.1", "FP32+INT8", True),
        ("10.16.1", "Strongly Typed", False),
        ("11.0.0", "", False),
        (None, "", False),
    ],
)
def test_advice_needs_nothing_that_the_version_lacks(
    tmp_path, form, word, version, precision, offered
):
    graph = write(tmp_path, [conv("a", "x", "t", form=form), conv("b", "t", "y", form=FP32)])
    precision = precision if form == INT8 else precision.replace("INT8", "FP16")
    metadata = {"tensorrt_version": version, "build_options": {"Precision": precision}}
    (tmp_path / "m.engine.build.metadata.json").write_text(json.dumps(metadata))
    (finding,) = trt.layers(graph).to_dict()["findings"]
    assert (finding["layer"], word in finding["remedy"]) == ("b", offered)
