import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from types import SimpleNamespace

import pytest
from hypothesis import settings

import otxgraph
from otxgraph.model.sources import open_source
from tests.support import MINILM, unavailable
from tests.workflows.pairs import QUICK, SHORT, example, to_int8

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"encoder_run", "int8_run"}.intersection(item.fixturenames):
            item.add_marker("slow")
    # The longest files start first, so that parallel workers end together.
    longest = ("test_suite_invariants.py", "test_explain.py", "test_web.py", "test_check.py")
    items.sort(key=lambda item: (*longest, item.path.name).index(item.path.name))


@pytest.fixture(scope="session")
def encoder_run(tmp_path_factory):
    """One real `explain` of the encoder on the CPU, and the directory it wrote."""
    directory = tmp_path_factory.mktemp("encoder")
    result = otxgraph.explain(
        "example:encoder", provider="cpu", threads=1, budget=0, ablate=True, output_dir=directory
    )
    return result, directory


@pytest.fixture(scope="session")
def int8_run(tmp_path_factory):
    """A real `explain` of the encoder against its quantized copy."""
    folder = tmp_path_factory.mktemp("int8")
    model, directory = example(folder), folder / "out"
    result = otxgraph.explain(model, to_int8(model), dims=SHORT, output_dir=directory, **QUICK)
    return SimpleNamespace(result=result, model=model, directory=directory)


@pytest.fixture(scope="session")
def downloaded():
    """Fetch a Hub model, so that a failed download is told apart from a failed test."""

    def fetch(address=MINILM):
        try:
            open_source(address)
        except otxgraph.OtxgraphError as error:
            unavailable(str(error))
        return address

    return fetch
