"""`--disable`, and the switch for a harmful rewrite."""

import onnxruntime as ort
import pytest

import otxgraph
from otxgraph import Explanation
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.capture.file import read_capture
from otxgraph.report.words import explain as words
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.explain.what_if import record_switches
from tests.plain_ort import skip_without_nchwc
from tests.support import shared


@pytest.mark.slow
def test_what_fires_instead_and_what_is_lost(tmp_path):
    asked = ["LayerNormFusionL2", "ConvBNFusion, AttentionFusion"]
    otxgraph.explain(
        "example:encoder",
        provider="cpu",
        threads=1,
        dims={"sequence": 4},
        budget=0,
        disable=asked,
        output_dir=tmp_path,
    )
    result = otxgraph.open_capture(tmp_path)
    norm, idle = result.to_dict()["what_if"]
    assert (norm["sites"], norm["instead"]) == (7, {"SimplifiedLayerNormFusion": 7})
    assert (norm["lost"]["SkipLayerNormFusion"], norm["same_outputs"]) == (6, True)
    assert norm["low_us"] < norm["gain_us"] < norm["high_us"] and norm["latency_us"] > 0
    assert (idle["changed"], idle["gain_us"], len(result.what_if)) == (False, 0, 2)
    assert words.what_if(result._result)[1].endswith("AttentionFusion the graph is the same.")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("GeluFusion", "GeluFusionL1 or GeluFusionL2"),
        ("MemcpyTransformer", "whatever"),
        ("", "diff"),
    ],
)
def test_a_name_that_ort_would_ignore_is_refused(name, message):
    with pytest.raises(otxgraph.OtxgraphError, match=message):
        otxgraph.explain("example:cnn", provider="cpu", disable=[name])


def test_the_switch_is_the_optimizer_that_brings_the_kernel_in(encoder_run):
    capture = read_capture(encoder_run[1])
    for replicate in capture.replicates:
        for index, pair in enumerate(capture.pieces["extended"]):
            ops = [capture.levels[2].graph.nodes[position].op for position in pair.after]
            replicate.piece_us["extended"][1][index] += 1e5 * ("SkipLayerNormalization" in ops)
        runs = replicate.latency_us
        runs |= {key: [6e5 + run for run in runs[key]] for key in runs if "extended" in key}
    with open_runner("example:encoder", RunOptions("cpu")) as runner:
        record_switches(runner, Analysis(capture))
    row = Explanation.of(capture).to_dict()["gains"][0]
    assert (row["optimizers"][-1], row["switch"]) == (
        "BiasSkipLayerNormFusion",
        ["SkipLayerNormFusion"],
    )
    options = ort.SessionOptions()
    exec(row["disable"])
    assert (
        options.get_session_config_entry("optimization.disable_specified_optimizers")
        == "SkipLayerNormFusion"
    )


@pytest.mark.slow
def test_what_a_rewrite_inserts_counts_against_it():
    model = shared("cases/slower_nchwc_thin_convs/model.onnx")
    skip_without_nchwc()
    result = otxgraph.explain(model, provider="cpu", threads=1, budget=0).to_dict()
    (row,) = result["gains"]
    times = [m["time_us"] for r in result["rewrites"] for m in r["after"] if "Reorder" in m["op"]]
    assert row["mechanism"]["inserted_us"] == pytest.approx(sum(times)) and len(times) == 3
    assert row["gain_us"] == pytest.approx(row["before_us"] - row["after_us"])
    assert row["gain_us"] < 0
