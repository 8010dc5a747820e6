import json

import pytest

from tests.support import command, save

pytestmark = pytest.mark.slow


def test_noise_within_the_tolerance_is_nondeterministic_for_explain_as_for_check(tmp_path):
    text = "g (float[9] x) => (float[9] y) { u = RandomUniformLike<high=1e-5>(x) y = Add(x, u) }"
    options = "--provider", "cpu", "--budget", 1, "-o", tmp_path / "out", "--json"
    ran = command("explain", save(tmp_path, text), *options)
    assert json.loads(ran.stdout)["outputs"]["verdict"] == "nondeterministic"
