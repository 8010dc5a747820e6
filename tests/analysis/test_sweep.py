"""Curves and changes of sign, on planted gains."""

from otxgraph import Sweep
from otxgraph.analysis.sweep import SweepResult, find_charts
from otxgraph.capture.sweep import CellGain, Machine, Outcome
from otxgraph.report.exports.tables import csv_text
from otxgraph.report.page.sweep import sweep_page
from otxgraph.report.words.sweep import sweep_warnings


def sweep_of(cells):
    return Sweep(0, SweepResult(cells, find_charts(cells), 0, warnings=sweep_warnings(cells)))


def planted(gains, cpu="one"):
    """Intervals of 2 µs either way."""
    outcomes = []
    for size, gain in gains.items():
        verdict = "within_noise" if abs(gain) <= 2 else "faster" if gain > 0 else "slower"
        fusions = [CellGain("", k, gain, gain - 2, gain + 2, verdict) for k in ("total", "=<b>")]
        setting = f"{cpu}{size}", "m", {"n": size}, 1, "cpu", None, Machine("h", 1, cpu, 2)
        outcomes.append(Outcome(*setting, 0, 1, 100.0, 100.0 - gain, fusions))
    return outcomes


def test_only_gains_beyond_noise_change_sign():
    result = sweep_of(planted({64: -9, 1: 9, 8: -1, 16: 1, 128: 1}))
    change = result.sign_changes.iloc[-1]
    assert len(result.sign_changes) == 2
    assert (change.axis, change.start, change.end, change.becomes) == ("dim_n", 1, 64, "slower")
    page = sweep_page(result._result)
    assert page.count('class="turn"') == 2 and "=&lt;b&gt; turns slower between n 1 and 64" in page
    assert ",'=<b>," in csv_text(result.rows())


def test_different_hardware_shares_no_curve():
    result = sweep_of(planted({1: 9}) + planted({64: -9}, "two"))
    assert result.sign_changes.empty and "different hardware" in result.warnings[0]
