import numpy as np
import pytest

from otxgraph.analysis.determinism import run_baseline
from tests.support import graph_of

PLAIN = "g (float x) => (float y) { y = Neg(x) }"
RANDOM = "g (float x) => (float y) { u = RandomUniformLike(x) y = Neg(u) }"


def sessions(*values):
    """Each session gives these values of y, and then the last again."""
    pending = list(values)

    def run(runs):
        mine = pending.pop(0)
        return [{"y": np.float32(mine[min(index, len(mine) - 1)])} for index in range(runs)]

    return run


@pytest.mark.parametrize(
    ("text", "values", "unstable"),
    [
        (PLAIN, [(1, 1.00001)], set()),
        (PLAIN, [(1, 2)], {"y"}),
        (RANDOM, [(1, 1.00001)], {"u", "y"}),
        (RANDOM, [(1, 1), (1, 1, 0)], {"u", "y"}),
        (RANDOM, [(0, 0), (0,)], set()),
    ],
)
def test_rounding_is_no_variation_and_any_draw_is(text, values, unstable):
    baseline = run_baseline(graph_of(text), sessions(*values))
    assert (baseline.unstable, baseline.deterministic) == (unstable, not unstable)
    assert baseline.outputs["y"] == values[0][0]


def test_a_second_session_may_differ():
    baseline = run_baseline(graph_of(PLAIN), sessions((1, 1), (3,)), second_session=True)
    assert (baseline.unstable, baseline.reruns["y"].max_abs) == ({"y"}, 2)
