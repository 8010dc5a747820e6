"""Whatever is done to a file, its commands give a result or name it in a short error.

To search further than CI has time for, multiply the examples: FUZZ=100 pytest tests/fuzzing
"""

import gzip
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otxgraph import OtxgraphError
from tests.fuzzing.formats import FORMATS
from tests.fuzzing.mutations import changed, changes_to

TIMES = int(os.environ.get("FUZZ", 1))
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.name)
def test_damage_gives_a_result_or_names_the_file(tmp_path, form):
    path = tmp_path / form.name
    form.write(path, form.tree)
    assert form.read(path)

    @settings(max_examples=form.examples * TIMES, suppress_health_check=list(HealthCheck))
    @given(changes_to(form.kinds), st.sampled_from([1, 1, 1, 0]), st.floats(0, 1), st.booleans())
    def check(changes, whole, share, packed):
        form.write(path, changed(form.tree, changes))
        data = gzip.compress(path.read_bytes(), 1) if packed else path.read_bytes()
        path.write_bytes(data if whole else data[: int(len(data) * share)])
        try:
            form.read(path)
        except OtxgraphError as error:
            # A sweep's file names others, and then the one that is missing is named.
            assert str(tmp_path if path.suffix == ".toml" else path) in str(error)
            assert len(str(error).replace(str(tmp_path), "")) < 700

    check()
