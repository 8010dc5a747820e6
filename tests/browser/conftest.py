from functools import partial

import pytest

import otxgraph
from otxgraph.browser import packages
from otxgraph.browser.chromium import Browser
from otxgraph.runtime import benchmark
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
        patch.setattr(benchmark, "_MIN_REPLICATES", 2)
        yield partial(otxgraph.web, chromium=chromium, budget=0)
