"""What the page says and draws, without a browser."""

import math
import re
import sys
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import otxgraph
from otxgraph.analysis.attribution.rows import CeilingsRow, DifferenceRow, OutputsRow, RooflineRow
from otxgraph.capture.file import read_capture
from otxgraph.capture.misses import Blocker, Miss
from otxgraph.capture.records import Failure
from otxgraph.capture.scores import DatasetScores, LevelScore
from otxgraph.common.units import amount, duration, interval
from otxgraph.report.drawing import dot, svg
from otxgraph.report.drawing.layout import lay_out
from otxgraph.report.drawing.scene import Member, brief, common_module
from otxgraph.report.page import charts, groups, html, overview
from otxgraph.report.page.roofline import roofline
from otxgraph.report.page.view import Graphs
from otxgraph.report.templating import REPORT_FILE
from otxgraph.report.text import printable
from otxgraph.report.words import explain as explain_words
from tests.report.support import NAMES, Page, altered, view_of
from tests.support import parse, save, unavailable


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """Twenty blocks in no module, which are rewritten at more than one level."""
    blocks = "".join(
        f"c{n} = Conv(r{n}, w) n{n} = BatchNormalization(c{n}, s, s, s, s) r{n + 1} = Relu(n{n}) "
        for n in range(20)
    )
    text = f"g (float[1,16,4,4] r0) => (float[1,16,4,4] r20) {{ {blocks} }}"
    model = save(tmp_path_factory.mktemp("flat"), parse(text, w=(16, 16, 1, 1), s=(16,)))
    return Graphs(otxgraph.diff(model, provider="cpu")._history)


def test_repeats_of_a_pattern_are_laid_out_once(cuda, monkeypatch):
    calls, run = [], dot.run
    monkeypatch.setattr(dot, "run", lambda *given: calls.append(given[0]) or run(*given))
    group = groups.fusion_groups(cuda)[0]
    layouts = lay_out(pane.scene for site in group.sites for pane in site.panes)
    assert len(group.sites) == 6 and len(layouts) == len(calls[0]) == 2
    html.render(cuda)
    assert len(calls) == 2


def test_every_node_is_followed_to_the_end(flat):
    baseline = [life for life in flat.lives.all if "disable" in life.names]
    assert len(baseline) == 60
    for life in flat.lives.all:
        assert (life.taken_by is None) == (flat.last in life.names)
        assert (life.made_by is None) == ("disable" in life.names)
    for life in baseline:
        if life.op == "BatchNormalization":
            (conv,) = (end for end in flat.lives.fates(life) if end.op.endswith("Conv"))
            assert life in flat.lives.origins(conv)


def test_the_overview_shows_every_node_once_in_small_drawings(flat, cuda):
    for view in (flat, cuda):
        sheets, homes = overview.sheets(view)
        drawn = [box.tip for sheet in sheets for box in sheet.scene.boxes if box.kind == "op"]
        assert sorted(drawn) == sorted(homes) == sorted(view.graph("all"))
        for sheet in sheets:
            assert sum(box.kind != "tensor" for box in sheet.scene.boxes) <= overview.MAX_BOXES
    folded = [box.title for box in sheets[0].scene.boxes if box.kind == "module"]
    assert sorted(folded) == ["embeddings", "layer.0", "layer.1", "layer.2", "mask"]


def test_clusters_say_what_fused_and_what_is_left(cuda):
    rows = {group.row.scope: group.row for group in groups.cluster_groups(cuda)}
    key, up = rows["layer.*/attention/key"], rows["layer.*/mlp/up"]
    assert (key.sites, key.fused, key.left) == (3, "", "Add")
    assert "BiasGelu" in up.fused and up.left == ""


def test_the_waterfall_runs_from_one_latency_to_the_other(cuda):
    row = cuda.result.gains[0]
    many = [replace(row, gain_us=1.0)] * 40 + [replace(row, gain_us=-0.5, verdict="slower")]
    remainder = replace(cuda.result.remainder, gain_us=cuda.result.total.gain_us - 39.5)
    for result in (cuda.result, replace(cuda.result, gains=many, remainder=remainder)):
        axis, (*steps, total) = charts.waterfall(result)
        assert steps[0].start_us == total.start_us == result.levels[0].latency_us
        assert all(one.end_us == other.start_us for one, other in pairwise(steps))
        assert steps[-1].end_us == pytest.approx(result.levels[-1].latency_us)
        assert all(axis.low <= bar.end_us <= axis.high for bar in steps)
    assert [bar.label for bar in steps[-2:]] == ["11 smaller kinds", "remainder"]
    assert "fusion-40" in [bar.anchor for bar in steps]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([300, 1200], ["0", "0.5 ms", "1.0 ms"]),
        ([18010, 18390], ["18.1 ms", "18.2 ms", "18.3 ms"]),
        ([7, 7], ["6.9 µs", "7.0 µs", "7.1 µs"]),
    ],
)
def test_axes(values, labels):
    assert [label for _, label in charts.Axis.around(values).ticks] == labels


@given(st.floats(0.1, 1e7), st.floats(0, 3))
def test_an_axis_has_two_to_five_different_ticks(low, spread):
    labels = [label for _, label in charts.Axis.around([low, low * (1 + round(spread, 4))]).ticks]
    assert 2 <= len(labels) == len(set(labels)) <= 5


def test_the_roofline_places_a_node_on_the_roof_that_it_reaches():
    row = RooflineRow("all", "n", "MatMul", time_us=10.0, flops=1e6, bytes=1e4)
    unknown = [replace(row, time_us=0.0), replace(row, flops=None), replace(row, bytes=0)]
    assert roofline(unknown, None, "all") is None
    roof = roofline([row, row, *unknown], CeilingsRow(1e11, 1e10, {}, []), "all")
    (point,) = roof.points
    assert (point.sites, point.intensity, point.rate) == (2, 100, 1e11)
    assert roof.roof[1] == (roof.x.at(10), roof.y.at(point.rate))
    assert all(map(math.isfinite, roof.roof[0]))


def test_the_largest_sure_effect_leads_and_losses_are_named(cuda):
    first, second, *rest = cuda.result.gains
    loss = replace(second, gain_us=-50.0, low_us=-60.0, high_us=-40.0, verdict="slower")
    view = altered(cuda, gains=[replace(first, verdict="within_noise"), loss, *rest])
    # A sure gain or loss goes first, unless it is a trifle beside the largest.
    assert [index for index, _ in explain_words.leading(view.result)] == [2, 1, 0]
    assert "BiasGelu\xa0×3 adds 50.0 µs." in Page(html.render(view)[0]).text  # noqa: RUF001


def test_changed_outputs_and_failures_are_shown(cuda):
    outputs = OutputsRow("fails", [DifferenceRow("extended", "y", False, None, "NaN")])
    view = altered(cuda, outputs=outputs, failure=Failure("layout", "run", "crash", "signal 11"))
    text = Page(html.render(view)[0]).text
    for words in ("differs: NaN", "Level layout fails while running", "otxgraph check MODEL"):
        assert words in text


def test_a_missed_fusion_is_drawn_with_its_blocker(cuda):
    places = [[f"/layer.{n}/attention/key/{op}" for op in ("MatMul", "Add")] for n in range(3)]
    places[1].append("not in the graph")
    blocker = Blocker("extra_consumer", "/layer.0/attention/query/Add", NAMES[0])
    miss = Miss("MatMulAddFusion", places[0], blocker, "Fix it.", sites=3, places=places)
    view = altered(cuda, missed=[miss])
    (group,) = groups.miss_groups(view)
    assert [site.panes[0].size for site in group.sites] == [3, 2, 2]
    (pane,) = group.typical.panes
    assert pane.level == cuda.last
    assert [box.tip for box in pane.scene.boxes if box.marked] == [blocker.node]
    text = Page(html.render(view)[0]).text
    assert all(words in text for words in (NAMES[0], "Fix it.", "not confirmed", "1 missed fusion"))


def test_the_next_step_falls_back_on_noise_and_then_on_a_miss(cuda):
    def missing(code):
        miss = Miss("AttentionFusion", ["n"], Blocker(code, "n", ""), "Fix it.", stake_us=20.0)
        environment = replace(cuda.result.environment, gpu=None)
        return replace(cuda.result, environment=environment, missed=[miss])

    assert "nearly applies" not in explain_words.advice(missing("provider"))
    assert "AttentionFusion nearly applies" in explain_words.advice(missing("shape"))
    noisy = replace(missing("shape"), total=replace(cuda.result.total, verdict="within_noise"))
    assert "--budget" in explain_words.advice(noisy)
    assert "AttentionFusion" in explain_words.advice(replace(noisy, tight=True))


def test_without_node_times_nothing_is_coloured_or_charted(encoder_run):
    capture = replace(read_capture(encoder_run[1]), executions={}, pieces={})
    markup, _ = html.render(view_of(otxgraph.Explanation.of(capture)))
    text = Page(markup).text
    assert "switched on one at a time" in text and ">Erf</text>" in markup
    assert not re.search('"op h[1-5]', markup)
    assert not re.search("Roofline|Time by op|less time|slowest|None", text)


def test_every_chart_has_its_figures(encoder_run):
    result = encoder_run[0].to_dict()
    text = Page((encoder_run[1] / REPORT_FILE).read_text("utf-8")).text
    spread = result["levels"][0]["percentiles_us"]
    assert interval(spread["5"], spread["95"]) in text
    assert duration(result["op_times"][0]["before_us"]) in text
    assert amount(result["ceilings"]["flops_per_s"], "FLOP/s") in text
    assert all(row["why"] in text for row in result["gains"])


def test_a_data_set_is_shown_with_its_own_words_as_text(cuda):
    level = LevelScore("all", None, 1.0, {"<img>": 0.5}, {}, 0, 81000.0, host_bytes=2**20)
    dataset = DatasetScores(NAMES[0], 9, [level], columns=["<img>"])
    page = Page(html.render(altered(cuda, dataset=dataset))[0])
    assert f"{NAMES[0]} on 9 samples" in page.text and "81.0 ms" in page.text
    assert "img" not in page.tags


def test_of_many_outputs_the_worst_are_shown_and_the_rest_folded(cuda):
    rows = [DifferenceRow("all", f"present.{n}", True, n * 1e-7, "") for n in range(20)]
    outputs = OutputsRow("differs", [*rows, DifferenceRow("all", "logits", False, None, "shape")])
    inputs = [replace(cuda.result.inputs[0], name=f"past.{n}") for n in range(11)]
    markup = html.render(altered(cuda, outputs=outputs, inputs=inputs))[0]
    shown, _, folded = markup.partition('id="outputs"')[2].partition("<details>")
    assert re.findall(r'"name">(.*?)<', shown) == [
        "logits",
        *(f"present.{n}" for n in range(19, 12, -1)),
    ]
    assert "13 more, of which none differ" in folded and "present.0<" in folded
    assert "past.10" in folded.partition("<summary>3 more")[2]


def test_an_old_capture_claims_nothing_that_it_lacks(cuda_page):
    text = Page(cuda_page.read_text("utf-8")).text
    assert "Missed" not in text and "limits were not measured" in text and "None" not in text


def test_names_stay_text(odd_run):
    markup = (odd_run[1] / REPORT_FILE).read_text("utf-8")
    page = Page(markup)
    assert "img" not in page.tags and page.tags.count("script") == 2
    assert all(printable(name) in page.text for name in NAMES)
    assert not {"\x1b", "\x07", "\u202e"} & set(markup)
    drawing = svg.draw(odd_run[0].graph("disable"), [Member(n, "Op") for n in NAMES])
    labels = [element.text for element in ElementTree.fromstring(drawing).iter()]
    assert all(printable(name) in labels and brief(name, width=34) in labels for name in NAMES)


@pytest.mark.parametrize(
    ("names", "module"),
    [
        (["/a/b/x", "/a/b/c/y"], "/a/b/"),
        (["/a/x", "/ab/x"], ""),
        (["/a/xy", "/a/xz"], "/a/"),
        (["x"], ""),
        ([], ""),
    ],
)
def test_common_module(names, module):
    assert common_module(names) == module


def test_pygraphviz_draws_where_dot_is_missing(monkeypatch, cuda):
    monkeypatch.setenv("PATH", "")
    if dot.layout_engine() is None:
        unavailable(dot.NO_ENGINE)
    page, warnings = html.render(cuda)
    assert ">Erf</text>" in page and warnings == []


def test_with_neither_engine_the_page_is_written_with_a_warning(monkeypatch, cuda):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    page, warnings = html.render(cuda)
    assert "Erf" in Page(page).text and warnings == [f"Graphs were not drawn. {dot.NO_ENGINE}."]


@pytest.mark.slow
def test_a_diff_and_clusters_show_in_a_notebook():
    for result, words in (
        (otxgraph.diff("example:encoder", provider="cpu"), "BiasGelu x3 at extended, by Gelu"),
        (otxgraph.clusters("example:encoder"), "24 clusters in 164 nodes"),
    ):
        page = Page(result._repr_html_())
        assert words in page.text and "img" in page.tags
