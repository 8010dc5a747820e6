import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

import otxgraph
from otxgraph.report import html, svg, terminal, text
from tests.support import parse, save, unavailable

NAMES = ['</script><img src=x> "&lt;" \\N \\', "onnx::MatMul_1 [red]\x1b[2J\x07 名前"]


def screen(result, width=80):
    console = Console(file=io.StringIO(), width=width)
    terminal.show_explanation(console, result)
    return console.file.getvalue()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_verdict_fits_one_screen(encoder_run):
    shown = screen(encoder_run[0].to_dict())
    assert sum(1 + max(len(line) - 1, 0) // 80 for line in shown.splitlines()) <= 24
    assert "BiasGelu x3" in shown and "Assumed batch=1, sequence=128" in shown


def test_many_kinds_are_folded_but_never_one_that_costs_time(encoder_run):
    result = encoder_run[0].to_dict()
    row = result["gains"][0] | {"verdict": "faster", "sites": 1}
    result["gains"] = [row | {"kind": f"kind{n}"} for n in range(30)]
    result["gains"].append(row | {"kind": "harmful", "verdict": "slower"})
    shown = screen(result)
    assert "\nharmful" in shown and "24 smaller kinds" in shown


@pytest.mark.parametrize(
    ("cost", "elsewhere", "advised"), [(100, 0, True), (100, 200, False), (5, 0, False)]
)
def test_disabling_is_advised_only_where_it_would_pay(encoder_run, cost, elsewhere, advised):
    result = encoder_run[0].to_dict()
    result["levels"][-1]["latency_us"] = 1000
    result["gains"] = [
        result["gains"][0] | {"gain_us": -cost, "verdict": "slower", "optimizers": ["A", "B"]},
        result["gains"][1] | {"gain_us": elsewhere, "verdict": "within_noise", "optimizers": ["B"]},
    ]
    assert ('disabled_optimizers=["B"]' in screen(result)) is advised


def test_the_page_draws_each_kind_before_and_after(encoder_run):
    page = Page(encoder_run[1] / "report.html")
    assert (encoder_run[1] / "report.html").read_text("utf-8").count('class="drawing"') == 8
    assert "BiasGelu x3" in page.text and "1x128x512" in page.text


def test_names_stay_text(tmp_path):
    model = parse("g (float[2,2] x) => (float[2,2] y) { a = MatMul(x, w) y = Add(a, w) }", w=(2, 2))
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAMES[1]
    result = otxgraph.explain(save(tmp_path, model), provider="cpu", budget=0, output_dir=tmp_path)
    page = Page(tmp_path / "report.html")
    assert not {"script", "img"} & set(page.tags)
    assert NAMES[0] in page.text and "\x1b" not in page.text
    assert "[red]\\x1b[2J\\x07 名前" in screen(result.to_dict())
    drawing = svg.draw(result.graph("disable"), [{"name": name, "op": "Op"} for name in NAMES])
    labels = [element.text for element in ElementTree.fromstring(drawing).iter() if element.text]
    assert all(
        text.shorten(name, 34).replace("\x1b", "\\x1b").replace("\x07", "\\x07") in labels
        for name in NAMES
    )


def test_pygraphviz_draws_where_dot_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    if svg.layout_engine() is None:
        unavailable(svg.NO_ENGINE)
    assert ">Relu<" in svg.draw(
        otxgraph.load("example:cnn"), [{"name": "/stem/Relu", "op": "Relu"}]
    )


def test_without_graphviz_the_rest_is_written(encoder_run, tmp_path, monkeypatch):
    monkeypatch.setattr(svg, "layout_engine", lambda: None)
    (warning,) = html.write_report(encoder_run[0], tmp_path)
    page = Page(tmp_path / "report.html")
    assert warning in page.text and "BiasGelu x3" in page.text


@pytest.mark.parametrize(
    ("us", "shown"),
    [(None, "-"), (0.123, "0.12 µs"), (999.7, "1.00 ms"), (-12345, "-12.3 ms"), (2e6, "2.00 s")],
)
def test_durations(us, shown):
    assert text.duration(us) == shown
