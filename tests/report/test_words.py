import pytest

from otxgraph.analysis.statistics import Estimate
from otxgraph.report.words import gains

FASTER, SLOWER = Estimate(2, 1, 3), Estimate(-2, -3, -1)


@pytest.mark.parametrize(
    ("rows", "shown", "rest"),
    [
        ([FASTER] * 3, [0, 1, 2], []),
        ([FASTER] * 4, [0, 1], [FASTER] * 2),
        ([FASTER, FASTER, FASTER, SLOWER], [0, 3], [FASTER] * 2),
    ],
)
def test_folding_keeps_losses_and_never_hides_a_single_row(rows, shown, rest):
    assert gains.fold(rows, 2) == ({index: rows[index] for index in shown}, rest)
