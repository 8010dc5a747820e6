"""Source lines in the JSON, the terminal and the page, on a real PyTorch export."""

import gzip

import pytest
from msgspec.structs import replace

from otxgraph.report.page import html
from otxgraph.report.page.modules import module_tree
from otxgraph.report.sharing import from_home
from otxgraph.report.templating import REPORT_FILE
from tests.report.support import EXPORTED, Page, altered, view_of
from tests.report.test_terminal import screen
from tests.support import command, shared

pytestmark = pytest.mark.slow

SCRIPT = EXPORTED.with_name("export_tiny_transformer.py")


def test_every_hot_spot_and_rewrite_names_a_line_that_the_script_has(exported_run):
    result, lines = exported_run[0].to_dict(), SCRIPT.read_text("utf-8").splitlines()
    for row in (*result["hot_spots"], *result["rewrites"], *result["clusters"]):
        file, line, code = row["source"].values()
        assert (file, code) == (SCRIPT.name, lines[line - 1].strip())
    softmax = next(spot for spot in result["hot_spots"] if spot["op"] == "Softmax")
    assert (softmax["module_class"], softmax["scope"]) == ("Attention", "layers.*.attention")
    assert "torch.softmax(" in softmax["source"]["code"]


def test_the_terminal_gives_the_slowest_module_with_its_line(exported_run):
    result = exported_run[0]._result
    spots = [replace(s, time_us=1e3) if s.op == "Softmax" else s for s in result.hot_spots]
    shown = screen(replace(result, hot_spots=spots))
    assert "Slowest module: Attention (layers.*.attention)" in shown
    assert f"Attention, {SCRIPT.name}:33: weights = torch.softmax(" in shown


def test_modules_nest_and_know_their_nodes_rewrites_and_misses(exported_run):
    view = view_of(exported_run[0])
    result, tree = view.result, {module.label: module for module in module_tree(view)}
    layers, norm = tree["layers.*"], tree["norm1"]
    assert (layers.depth, layers.repeats, norm.depth, norm.repeats) == (0, 2, 1, 2)
    for side, outside_us in enumerate(
        (result.outside_nodes.before_us, result.outside_nodes.after_us)
    ):
        assert layers.times_us[side] + outside_us == pytest.approx(result.levels[-side].latency_us)
    assert sum(len(names) for _, names in layers.spots) == result.levels[-1].nodes
    assert {result.gains[link.row].kind: link.sites for link in tree["up"].rewrites} == {"Gemm": 2}
    assert "SimplifiedLayerNormFusion" in [
        result.missed[link.row].optimizer for link in norm.misses
    ]


def test_without_source_no_class_file_or_code_is_left(exported_run, tmp_path):
    flags = "--provider=cpu", "--threads=1", "--budget=0", "--no-source"
    shown = command("explain", EXPORTED, *flags, "-o", tmp_path).output
    shown += gzip.decompress((tmp_path / "capture.json.gz").read_bytes()).decode()
    shown += command("report", exported_run[1], "--no-source", "--json", "-o", tmp_path).output
    page = (tmp_path / REPORT_FILE).read_text("utf-8")
    whole = (exported_run[1] / REPORT_FILE).read_text("utf-8")
    for words in (SCRIPT.name, '"MLP', "self.down(hidden)"):
        assert words in whole and words not in page + shown
    assert "layers.*.mlp" in page


def test_code_stays_text(exported_run):
    view = view_of(exported_run[0])
    source = replace(view.result.hot_spots[0].source, code="</code><img src=x>\x1b[2J", file="<b>")
    spots = [replace(spot, source=source) for spot in view.result.hot_spots]
    page = Page(html.render(altered(view, hot_spots=spots))[0])
    assert "img" not in page.tags and "<b>:" in page.text
    for text in (page.text, screen(replace(view.result, hot_spots=spots))):
        assert "</code><img src=x>\\x1b[2J" in text


def test_the_page_names_no_home_folder(cuda):
    view = altered(cuda, model="/home/alice/m.onnx", warnings=[r"Read C:\Users\alice\x.npz."])
    page = html.render(view)[0]
    assert "alice" not in page and "~/m.onnx" in page
    assert from_home("/srv/home/x/m.onnx and /Users/al/m") == "/srv/home/x/m.onnx and ~/m"


@pytest.mark.parametrize(
    ("case", "said", "unsaid"),
    [
        ("explain_zipmap_unnamed", "ZipMap takes about", "fusi"),
        ("headroom_bound_false", "Conv is 100%", "could save"),
    ],
)
def test_the_verdicts_on_reported_cases(case, said, unsaid, tmp_path):
    model = shared(f"faults/{case}/model.onnx")
    shown = command("explain", model, "--provider=cpu", "--threads=1", "--budget=0", "-o", tmp_path)
    assert said in shown.output and unsaid not in shown.output
