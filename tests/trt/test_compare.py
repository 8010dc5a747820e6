import json
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otxgraph import OtxgraphError, trt
from otxgraph.trt.analysis.align import align
from otxgraph.trt.analysis.origins import map_layers
from otxgraph.trt.engine import Engine, Layer
from tests.support import cli, shared
from tests.trt.engines import A100, FP16, conv, cookbook, layer, write


def pairs(result):
    return [(g["a_layers"], g["b_layers"]) for g in result.to_dict()["groups"]]


def svg_text(path):
    root = ElementTree.parse(path).getroot()
    assert root.tag == "{http://www.w3.org/2000/svg}svg"
    return [(text.text or "").replace("\xa0", " ") for text in root.iterfind(".//{*}text")]


@pytest.mark.slow
def test_fp32_against_fp16_accounts_for_everything(tmp_path):
    done = cli(
        "trt", "compare", shared(f"{A100}/fp32"), shared(f"{A100}/fp16"), "--json", "-o", tmp_path
    )
    result = json.loads(done.stdout)
    whole = {"a_us": 2123.776, "b_us": 1016.832, "gain_us": 1106.944}
    assert result["total"] == pytest.approx(whole)
    for rows in (result["groups"], result["gains"]):
        assert {key: sum(row[key] for row in rows) for key in whole} == pytest.approx(whole)
    assert result["aligned"] == {"a": 1, "b": 1}
    assert len(result["groups"]) == 23
    assert all(group["a_nodes"] == group["b_nodes"] for group in result["groups"])
    assert result["latency"]["gain_us"] == pytest.approx(1998.202 - 862.354, abs=0.01)
    assert result["gap"]["b_us"] == pytest.approx(1016.832 - 862.354, abs=0.01)
    assert result["groups"][0]["b_overhead_us"] == pytest.approx(80.896)
    assert [row["code"] for row in result["b"]["findings"]] == ["reformat"]
    assert done.stderr.count("single-sample") == 2
    assert "2,123.8" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_the_terminal_shows_the_totals_and_the_faults():
    shown = cli("trt", "compare", shared(f"{A100}/fp32"), shared(f"{A100}/qat")).stdout
    for part in ("2.124 ms", "1.096 ms", "gap to real latency", "Unfused Q/DQ: 10 layers"):
        assert part in shown


def test_alignment_by_structure_agrees_with_the_names_of_the_weights():
    """The quantized model is another export, in which Conv_34 is another node."""
    groups = pairs(trt.compare(shared(f"{A100}/fp32"), shared(f"{A100}/qat-residual-qgap")))
    order = ["conv1"]
    for stage in range(1, 5):
        for block in (0, 1):
            names = ["conv1", "conv2", *["downsample.0"] * (stage > 1 and not block)]
            order += [f"layer{stage}.{block}.{name}" for name in names]
    weights = [[n.split(".weight")[0] for n in b if ".weight" in n[:35]] for _, b in groups]
    assert [found for found in weights if found] == [[name] for name in [*order, "fc"]]
    assert "MaxPool_2" in groups[0][0]


def test_numbered_names_that_contradict_the_structure_are_not_used(tmp_path):
    a = [conv("Conv_1", "x", "t", 8), conv("Conv_2", "t", "y", 16)]
    b = [conv("Conv_2", "x", "t", 8), conv("Conv_1", "t", "y", 16)]
    result = trt.compare(write(tmp_path, a, [1, 2], "a"), write(tmp_path, b, [1, 2], "b"))
    assert pairs(result) == [(["Conv_1"], ["Conv_2"]), (["Conv_2"], ["Conv_1"])]
    assert any("different ONNX files" in warning for warning in result.warnings)


def test_equal_parallel_layers_are_not_paired_by_position(tmp_path):
    a, b = ([conv(f"Conv_{n}", "x", f"t{n}") for n in ns] for ns in ((1, 2), (7, 8)))
    result = trt.compare(write(tmp_path, a, [1, 2], "a"), write(tmp_path, b, [2, 1], "b"))
    assert pairs(result) == [(["Conv_1", "Conv_2"], ["Conv_7", "Conv_8"])]


def test_a_node_in_every_block_does_not_merge_the_blocks(tmp_path):
    rows = [layer(f"k{n}", f"t{n}", f"t{n + 1}", "kgen", onnx=[f"n{n}", "mask"]) for n in range(6)]
    graph = write(tmp_path, rows, [1] * 6)
    assert pairs(trt.compare(graph, graph)) == [([f"k{n}"], [f"k{n}"]) for n in range(6)]


def test_what_has_no_counterpart_is_shown_as_such(tmp_path):
    a = [layer("p", "x", "t"), layer("q", "t", "u"), layer("r", "u", "y")]
    b = [layer("p", "x", "t", form=FP16), layer("r", "t", "y", form=FP16)]
    result = trt.compare(write(tmp_path, a, [4, 5, 1], "a"), write(tmp_path, b, [2, 1], "b"))
    assert result.to_dict()["aligned"] == {"a": 0.5, "b": 1}
    assert result.gains.values.tolist()[0] == ["Conv, only in A", 1, 5, 0, 5]
    assert result.to_dict()["latency"] is None
    assert sum("Only 50%" in w or "latency is unknown" in w for w in result.warnings) == 3


def test_engines_without_times_or_of_two_models_are_refused(tmp_path):
    with pytest.raises(OtxgraphError, match="has no layer times"):
        trt.compare(write(tmp_path, [layer("a", "x", "y")]), shared(f"{A100}/fp16"))
    mobilenet = shared("traces/trt/trex-mobilenet")
    with pytest.raises(OtxgraphError, match="holds 2"):
        trt.compare(mobilenet, mobilenet)
    with pytest.raises(OtxgraphError, match="no layer of one matches"):
        trt.compare(mobilenet / "mobilenet.qat.onnx.engine", shared(f"{A100}/fp16"))


@given(st.lists(st.sets(st.integers(1, 11)), min_size=2, max_size=2), st.randoms())
def test_groups_end_where_both_engines_cut_a_chain(cuts, random):
    def engine(own):
        ends = [0, *sorted(own), 12]
        layers = [
            Layer(" + ".join(f"n{i}" for i in range(start, end))) for start, end in pairwise(ends)
        ]
        random.shuffle(layers)
        return map_layers(Engine(["e"], layers))

    groups, _ = align(*map(engine, cuts))
    assert len(groups) == len(cuts[0] & cuts[1]) + 1
    for group in groups:
        a, b = (sorted(name for o in side for name in o.members) for side in group.sides)
        assert a == b


def test_every_recorded_graph_draws(tmp_path):
    graphs = sorted(shared("traces/trt").rglob("*.graph.json"))
    assert len(graphs) == 8
    for graph in graphs:
        profile = graph.with_name(graph.name.replace(".graph.", ".profile."))
        lines = svg_text(trt.draw(graph, profile, output=tmp_path / "g.svg"))
        timed = [row for row in json.loads(profile.read_text())[1:] if row["averageMs"]]
        assert sum("µs  " in line for line in lines) == len(timed)
    lines = svg_text(
        trt.draw(cookbook("model-trained-exportLayerInfo.log"), output=tmp_path / "g.svg")
    )
    assert {"Myelin region 4", "#4 MatMul  float32"} <= set(lines)


def test_an_edge_that_passes_many_layers_becomes_a_tag(tmp_path):
    rows = [layer("mask", "x", "m t0")]
    rows += [layer(f"k{n}", f"t{n} m", f"t{n + 1}") for n in range(20)]
    assert svg_text(trt.draw(write(tmp_path, rows))).count("from #0") == 4


@pytest.mark.slow
def test_names_stay_text_in_the_drawing_and_on_the_page(tmp_path):
    names = ["</svg><script>", 'a"b\\N\\', "onnx::MatMul_1", "&amp;\x1b[31m", "<b>矩阵</b>"]
    rows = [
        layer(n, [f"{n}{i}"], [f"{n}{i + 1}"], form=FP16, onnx=[n]) for i, n in enumerate(names)
    ]
    graph = write(tmp_path, rows, [1] * 5, bindings=[names[0] + "0"])
    done = cli("trt", "draw", graph, tmp_path / "m.engine.profile.json")
    assert done.stdout == f"Wrote {graph}.svg\n"
    lines = svg_text(f"{graph}.svg")
    assert {name.replace("\x1b", "\\x1b") for name in names} | {" float16 HWC8"} <= set(lines)
    done = cli("trt", "layers", graph, "-o", tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not [bad for bad in ("<script", "<b>矩", "\x1b") if bad in page]
    assert "\x1b" not in done.stdout
    with pytest.raises(OtxgraphError, match="one of the files to read"):
        trt.draw(graph, output=graph)
