"""The page on a desktop and on a phone."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from otxgraph.report.page import html
from otxgraph.report.templating import REPORT_FILE
from otxgraph.report.words.run import disabling
from tests.report.support import altered

pytestmark = pytest.mark.slow

OPEN_ALL = "() => document.querySelectorAll('details').forEach(d => d.open = true)"
BELOW_THE_BAR = """element => element.getBoundingClientRect().top
    >= Math.max(document.querySelector('nav').getBoundingClientRect().bottom, 0)"""


@pytest.fixture(params=[1280, 390])
def width(request):
    return request.param


@pytest.fixture(scope="module")
def losing_page(cuda, tmp_path_factory):
    """Two gains within noise, and a larger loss that makes the whole a loss."""
    first, second, third, *_ = cuda.result.gains
    loss = {"gain_us": -751.0, "low_us": -800.0, "high_us": -700.0, "verdict": "slower"}
    gains = [replace(row, gain_us=5.0, verdict="within_noise") for row in (second, third)]
    gains.append(replace(first, **loss, disable=disabling(["SkipLayerNormFusion"])))
    view = altered(
        cuda,
        gains=gains + cuda.result.gains[3:],
        total=replace(cuda.result.total, **loss),
    )
    directory = tmp_path_factory.mktemp("losing")
    html.write_report(view, directory)
    return directory / REPORT_FILE


def test_a_loss_leads_with_its_reason_and_its_switch(visit, losing_page, cuda, width):
    page = visit(losing_page, width=width)
    card = page.locator(".cards li").first
    for words in ("SkipLayerNormalization", "751 µs lost", cuda.result.gains[0].why):
        assert words in card.inner_text()
    assert card.locator("code").inner_text() == disabling(["SkipLayerNormFusion"])
    expect(card).to_be_in_viewport(ratio=1)
    assert page.inner_text("#gains h2") == "Where the loss comes from"
    assert page.locator(".waterfall thead text:visible").count() > 1


def test_the_address_follows_the_site_that_is_shown(visit, cuda_page, width):
    page = visit(cuda_page, width=width)
    site, link = page.locator("#fusion-1 .site"), page.locator("#fusion-1 .share")

    def shown():
        anchor = site.get_attribute("data-site")
        assert page.url.endswith(f"#{anchor}") and link.get_attribute("href") == f"#{anchor}"
        return anchor

    page.click("#fusion-1 summary")
    earlier = shown()
    page.click("#fusion-1 [data-step='1']")
    assert shown() != earlier
    page.go_back()
    expect(site).to_have_attribute("data-site", earlier)
    for layer in ("layer.0", "layer.2"):
        page.fill("[data-filters=fusion-table]", f"{layer} erf")
        assert layer in page.inner_text("#fusion-1 .where") and shown()


def test_search_takes_the_names_that_users_have(visit, cuda_page, cuda, width):
    page = visit(cuda_page, width=width)
    name = next(n for n, op in cuda.graph(cuda.last).nodes(data="op") if op == "BiasGelu")
    exact, found = "/layer.0/mlp/act/Mul", page.locator("#found a .name")
    for query, first in (
        (f"{name}_kernel_time", name),
        ("layer.*/attention/key", "/attention/key/"),
        ("layer.1.mlp.act biasgelu", "BiasGelu"),
        (exact.upper(), exact),
    ):
        page.locator("#find").blur()
        page.keyboard.press("/")
        page.keyboard.type(query)
        assert page.input_value("#find") == query and first in found.first.inner_text()
    assert found.first.inner_text() == exact and found.count() > 1
    for key, focused in (("Down", "#found a >> nth=0"), ("Down", "#found a >> nth=1"), ("Up", "")):
        page.keyboard.press(f"Arrow{key}")
        expect(page.locator(focused or "#found a >> nth=0")).to_be_focused()


def test_a_module_shows_its_nodes_rewrites_and_misses(visit, exported_run, width):
    page = visit(exported_run[1] / REPORT_FILE, width=width)
    page.locator(".flame a[title^='layers']").last.click()
    opened = page.locator("#module-table .opened:visible")
    for words in ("MLP, export_tiny_transformer.py", "Gemm", "SimplifiedLayerNormFusion"):
        assert words in opened.inner_text()
    opened.locator("a[href^='#rewrite']").first.click()
    assert "export_tiny_transformer.py:" in page.inner_text("#fusions .source:visible")
    page.fill("#find", "layers.*.mlp.up")
    page.keyboard.press("Enter")
    assert "self.up(x)" in page.inner_text("#lineage .source")


def test_nothing_is_off_screen_and_no_op_name_is_broken(visit, cuda_page, exported_run, width):
    for path in (cuda_page, exported_run[1] / REPORT_FILE):
        page = visit(path, width=width)
        page.evaluate(OPEN_ALL)
        off_screen = page.eval_on_selector_all(
            "td, th, .why, .canvas svg, .flame",
            """all => all.filter(e => e.getBoundingClientRect().right > innerWidth)
                .map(e => e.outerHTML.slice(0, 80))""",
        )
        assert off_screen == [] and page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".waterfall td.plot svg").first.bounding_box()["width"] > 300
        assert page.is_visible("#fusion-0 .gain >> nth=0")
        lines = page.eval_on_selector_all(
            ".ops tbody th",
            """all => all.map(th => { const range = new Range();
                range.selectNodeContents(th); return range.getClientRects().length })""",
        )
        assert set(lines) == {1}


def test_links_move_the_focus_and_the_bar_covers_nothing(visit, cuda_page, width):
    page = visit(cuda_page, width=width)
    page.click(".waterfall a:has-text('BiasGelu')")
    assert page.locator("#fusion-1 summary").evaluate(BELOW_THE_BAR)
    page.focus("nav a:text('Clusters')")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#clusters input")).to_be_focused()
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        assert page.locator(":focus").evaluate(BELOW_THE_BAR)


def test_the_theme_survives_a_reload(visit, cuda_page, width):
    page = visit(cuda_page, width=width, color_scheme="light")
    page.click("#theme")
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 29)"


def test_the_page_of_two_models_opens_each_row_and_each_mark(visit, int8_run, width):
    page = visit(int8_run.directory / REPORT_FILE, width=width)
    assert "nodes_to_exclude=[" in page.inner_text("main")
    page.locator("#errors svg a").last.click()
    drawing = page.locator("#fusions .canvas svg >> visible=true").last
    assert "Quantize" in drawing.text_content() or "Integer" in drawing.text_content()
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") == width
