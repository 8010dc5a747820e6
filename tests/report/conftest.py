import shutil

import pytest
from playwright import sync_api

import otxgraph
from otxgraph.report.page import html
from otxgraph.report.templating import REPORT_FILE
from tests.report.support import CUDA, EXPORTED, odd_model, view_of
from tests.support import save, unavailable


@pytest.fixture(scope="session")
def cuda():
    """The encoder on an H100, from before most of today's keys existed."""
    return view_of(otxgraph.open_capture(CUDA))


@pytest.fixture(scope="session")
def cuda_page(cuda, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cuda")
    assert html.write_report(cuda, directory) == []
    return directory / REPORT_FILE


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory):
    """A real `explain` of a model whose every name looks like markup, and its directory."""
    directory = tmp_path_factory.mktemp("odd")
    model = save(directory, odd_model())
    return otxgraph.explain(
        model, provider="cpu", threads=1, budget=0, output_dir=directory
    ), directory


@pytest.fixture(scope="session")
def exported_run(tmp_path_factory):
    """A real `explain` of a PyTorch export that has stack traces, and its directory."""
    directory = tmp_path_factory.mktemp("exported")
    options = {"provider": "cpu", "threads": 1, "budget": 0, "output_dir": directory}
    return otxgraph.explain(EXPORTED, **options), directory


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except sync_api.Error as error:
            unavailable(f"Chromium does not start: {error.message.splitlines()[0]}")
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Open a file. The test fails if the page logs anything, throws or makes a request."""
    faults, pages = [], []

    def open_page(path, anchor="", width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())

        def note(request):
            if request.url.partition("#")[0] != path.as_uri():
                faults.append(request.url)

        page.on("request", note)
        page.goto(path.as_uri() + (anchor and f"#{anchor}"))
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
