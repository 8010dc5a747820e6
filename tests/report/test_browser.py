"""The page in headless Chromium. `visit` fails a test on any console message or request."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from otxgraph.common.units import duration
from otxgraph.report.drawing import dot
from otxgraph.report.page import html
from otxgraph.report.templating import REPORT_FILE
from otxgraph.report.text import printable
from tests.report.support import NAMES, altered

pytestmark = pytest.mark.slow

ROWS = "#fusion-table > tbody:visible summary"


def kinds(page):
    return [label.split()[0] for label in page.locator(ROWS).all_inner_texts()]


def ops(page, within):
    return page.locator(f"{within} g.op > text:first-of-type").all_text_contents()


def test_the_first_screen_is_the_answer(visit, cuda_page, cuda):
    page = visit(cuda_page)
    header = page.locator("header")
    assert header.bounding_box()["y"] + header.bounding_box()["height"] < 800
    best = duration(cuda.result.gains[0].gain_us)
    for words in ("x faster", best, "Outputs match", "enable_cuda_graph", "H100", "batch=1", "±"):
        assert words in header.inner_text()
    assert page.locator(".cards li").count() == 3


def test_a_row_opens_to_linked_graphs_and_kernels(visit, cuda_page):
    page = visit(cuda_page)
    before, after = (f"#fusion-1 figure:nth-child({side})" for side in (1, 2))
    assert not page.is_visible(before)
    page.click("#fusion-1 > tr > td")
    assert sorted(ops(page, before)) == ["Add", "Add", "Div", "Erf", "Mul", "Mul"]
    assert ops(page, after) == ["BiasGelu"]
    assert page.locator(before).bounding_box()["y"] == page.locator(after).bounding_box()["y"]
    assert set(page.locator(f"{before} .label").all_text_contents()) == {"1x128x512"}
    assert page.locator("#fusion-1 .kernels tbody tr").count() == 7
    page.hover(f"{after} g.op")
    assert page.locator(f"{before} .op.linked").count() == 6
    page.locator(f"{before} g.tensor").first.hover()
    assert page.locator(".linked").count() == page.locator(".tensor.linked").count() == 2


def test_the_script_draws_a_site_as_python_does(visit, cuda_page):
    page = visit(cuda_page, "fusion-0")
    describe = """site => [...site.querySelectorAll('g, text, title, td, .caption, .where')].map(
        e => [e.getAttribute('class'), e.dataset.target, e.dataset.link, e.textContent])"""
    site = page.locator("#fusion-0 .site")
    written = site.evaluate(describe)
    page.click("#fusion-0 [data-step='1']")
    assert site.evaluate(describe) != written
    page.click("#fusion-0 [data-step='-1']")
    assert site.evaluate(describe) == written


def test_sorting(visit, cuda_page, cuda):
    page = visit(cuda_page)
    gains = cuda.result.gains
    page.click("#fusion-table > thead button:text-is('Rewrite')")
    assert kinds(page) == sorted(row.kind for row in gains)
    by_gain = [row.kind for row in sorted(gains, key=lambda row: row.gain_us)]
    for expected, order in ((by_gain[::-1], "descending"), (by_gain, "ascending")):
        page.click("#fusion-table > thead button:text-is('Gain')")
        assert kinds(page) == expected
        assert page.locator("[aria-sort]").get_attribute("aria-sort") == order


def test_filtering_by_optimizer_and_by_node(visit, cuda_page):
    page = visit(cuda_page)
    page.fill("[data-filters=fusion-table]", "matmulscale")
    assert kinds(page) == ["FusedMatMul"]
    page.fill("[data-filters=fusion-table]", "layer.2 erf")
    assert kinds(page) == ["BiasGelu"]
    assert "layer.2" in page.text_content("#fusion-1 .where")
    page.fill("[data-filters=fusion-table]", "no such thing")
    assert page.inner_text("#fusions output") == "0 of 5 rows"
    page.click(".cards a")  # A link wins over the filter.
    assert page.is_visible("#fusion-0 .panes")


def test_a_link_can_be_shared(visit, cuda_page):
    page = visit(cuda_page)
    page.click(".waterfall a:has-text('BiasGelu')")
    page.click("#fusion-1 .sites a:has-text('layer.2')")
    shared = visit(cuda_page, page.url.partition("#")[2])
    assert "layer.2" in shared.inner_text("#fusion-1 .where")
    assert 0 < shared.locator("#fusion-1 .panes").bounding_box()["y"] < 400
    page.click("nav a:text('Method')")
    page.go_back()
    expect(page.locator("#fusion-1 summary")).to_be_in_viewport(timeout=30_000)


def test_search_shows_lineage(visit, cuda_page, cuda):
    erf = next(name for name, op in cuda.graph("disable").nodes(data="op") if op == "Erf")
    page = visit(cuda_page)
    page.keyboard.press("/")
    page.keyboard.type(erf)
    page.keyboard.press("Enter")
    steps = page.locator("#lineage ol > li").all_inner_texts()
    assert erf in steps[-2] and "BiasGelu by GeluFusionL2, BiasGeluFusion" in steps[-1]
    assert ops(page, "#viewport").count("BiasGelu") == page.locator(".chosen").count() == 1
    page.click("#lineage h4:text('Writes') + ul a")
    assert page.inner_text("#lineage h3") == "Tensor float32 1x128x512"
    assert "not in the graph" in page.inner_text("#lineage ol > li:last-child")
    page.click("#lineage a:text-is('BiasGelu')")
    assert erf in page.locator("#fusion-1 title").all_text_contents()


def test_the_overview_opens_pans_and_zooms(visit, cuda_page):
    page = visit(cuda_page, "model")

    def layer():
        return page.locator("#viewport .module:has-text('layer.1')").bounding_box()

    start = layer()
    page.mouse.move(start["x"] + 9, start["y"] + 9)
    page.mouse.down()
    page.mouse.move(start["x"] + 59, start["y"] + 39, steps=3)
    page.mouse.up()
    assert (layer()["x"] - start["x"], layer()["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    page.keyboard.press("+")
    assert layer()["width"] == pytest.approx(1.25 * start["width"], rel=0.02)
    page.click("button:text('Fit')")
    assert layer() == pytest.approx(start, abs=1)
    page.click("#viewport .module:has-text('layer.1')")
    assert page.inner_text("#trail").endswith("layer.1")
    page.click("#trail a")
    assert page.inner_text("#trail") == "Whole model"


def test_by_keyboard(visit, cuda_page):
    page = visit(cuda_page)
    page.focus("#fusion-2 summary")
    page.keyboard.press("Enter")
    for key in ("Tab", "Tab"):  # Past the row's own link, to its first node.
        page.keyboard.press(key)
    assert page.locator("#fusion-2 figure:last-child .linked").count() == 1
    page.keyboard.press("Enter")
    assert page.inner_text("#lineage h3") == "ReduceMean"


def test_without_scripts(visit, cuda_page):
    page = visit(cuda_page, java_script_enabled=False)
    assert page.locator("button:visible, input:visible").count() == 0
    assert page.is_visible("#viewport svg")
    page.click("#fusion-1 summary")
    assert page.is_visible("#fusion-1 .panes svg >> nth=0")
    page.click(".cards a")
    assert page.is_visible("#fusion-0 .panes svg >> nth=0")


def test_dark_is_light_again_in_print(visit, cuda_page):
    page = visit(cuda_page, color_scheme="dark")
    paper = "() => getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(20, 24, 29)"
    for expected in ("rgb(255, 255, 255)", "rgb(20, 24, 29)"):
        page.click("#theme")
        assert page.evaluate(paper) == expected
    page.emulate_media(media="print")
    assert page.evaluate(paper) == "rgb(255, 255, 255)" and not page.is_visible("nav")


def test_nothing_overflows(visit, cuda_page):
    page = visit(cuda_page)
    page.evaluate("() => document.querySelectorAll('details').forEach(d => d.open = true)")
    spilled = page.evaluate("""() => [...document.querySelectorAll('.drawing g text')].filter(
        t => t.getBBox().width > t.parentNode.querySelector('rect').getBBox().width).length""")
    assert spilled == 0
    for width in (1280, 800):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("() => document.documentElement.scrollWidth") == width


def test_bars_of_one_name_are_told_apart_on_a_narrow_screen(visit, cuda, tmp_path):
    first, *rest = cuda.result.gains
    html.write_report(altered(cuda, gains=[replace(first, kind="BiasGelu"), *rest]), tmp_path)
    page = visit(tmp_path / REPORT_FILE, width=800)
    labels = page.locator(".waterfall tbody th").all_inner_texts()
    told = [label.partition("extended: ")[2] for label in labels if "extended" in label]
    assert told == [", ".join(row.optimizers) for row in cuda.result.gains[:2]]


def test_names_stay_text(visit, odd_run):
    page = visit(odd_run[1] / REPORT_FILE)
    for name in map(printable, NAMES):
        page.fill("#find", name)
        page.keyboard.press("Enter")
        assert page.text_content("#lineage > .name") == name
        assert name in page.locator("#lineage ol .name").all_text_contents()
    assert page.locator("img").count() == 0


def test_without_graphviz_modules_are_listed(visit, cuda, tmp_path, monkeypatch):
    monkeypatch.setattr("otxgraph.report.drawing.dot.layout_engine", lambda: None)
    html.write_report(cuda, tmp_path)
    page = visit(tmp_path / REPORT_FILE, "fusion-1")
    assert dot.NO_ENGINE in page.inner_text("header")
    page.click("#fusion-1 [data-step='1']")
    assert "Erf" in page.inner_text("#fusion-1 .panes")
    page.click("#viewport a:has-text('layer.1')")
    assert page.inner_text("#trail").endswith("layer.1")


def test_links_work_inside_a_notebook(visit, odd_run, tmp_path):
    cell = tmp_path / "cell.html"
    cell.write_text(f"<meta charset=utf-8>{odd_run[0]._repr_html_()}", "utf-8")
    frame = visit(cell).frame_locator("iframe")
    frame.locator(".waterfall a").first.click()
    frame.locator("#fusion-0 figure:last-child g.op").first.click()
    assert printable(NAMES[0]) in frame.locator("#lineage").text_content()
