import pytest

import otxgraph
from otxgraph.browser import backend as web_backend
from otxgraph.browser import packages
from otxgraph.browser.chromium import Browser
from tests.support import unavailable


@pytest.fixture(scope="session")
def build():
    """The npm packages, so that a failed download is told apart from a failed test."""
    try:
        for name in ("@tensorflow/tfjs", "@tensorflow/tfjs-backend-wasm"):
            packages.fetch(name, packages.TFJS_VERSION)
        return packages.ort_web(packages.ORT_WEB_VERSION)
    except otxgraph.OtxgraphError as error:
        unavailable(str(error))


@pytest.fixture(scope="module")
def chromium():
    try:
        browser = Browser().__enter__()
    except otxgraph.OtxgraphError as error:
        unavailable(str(error))
    yield browser
    browser.__exit__()


@pytest.fixture(scope="module")
def web(chromium, build):
    """`otxgraph.web` in one shared browser, with the fewest pages that give an interval."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(web_backend, "_MIN_PAGES", 2)
        yield lambda *model, **options: otxgraph.web(*model, chromium=chromium, budget=0, **options)
