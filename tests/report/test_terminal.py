import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from otxgraph.analysis.attribution.rows import DifferenceRow, OutputsRow
from otxgraph.common.units import duration
from otxgraph.report.views import explain as terminal


def screen(result, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height)
    terminal.show_explanation(console, result)
    return console.file.getvalue()


def test_the_verdict_and_the_hot_spots_each_fit_one_screen(encoder_run):
    shown = screen(encoder_run[0]._result)
    verdict, rest = shown.split("Where the time goes")
    for part in (verdict, rest.partition("\n\n")[0]):
        assert sum(1 + max(len(line) - 1, 0) // 80 for line in part.splitlines()) <= 24
    assert "BiasGelu x3" in verdict and "Assumed batch=1, sequence=128" in verdict


def test_many_kinds_are_folded_but_never_one_that_costs_time(encoder_run):
    result = encoder_run[0]._result
    row = replace(result.gains[0], verdict="faster", sites=1)
    gains = [replace(row, kind=f"kind{n}") for n in range(30)]
    shown = screen(replace(result, gains=[*gains, replace(row, kind="harmful", verdict="slower")]))
    assert "\nharmful" in shown and "24 smaller kinds" in shown


@pytest.mark.parametrize(
    ("cost", "elsewhere", "advised"), [(100, 0, True), (100, 200, False), (5, 0, False)]
)
def test_disabling_is_advised_only_where_it_would_pay(encoder_run, cost, elsewhere, advised):
    result = encoder_run[0]._result
    levels = [*result.levels[:-1], replace(result.levels[-1], latency_us=1000)]
    first, second, *_ = result.gains
    gains = [
        replace(first, gain_us=-cost, verdict="slower", optimizers=["A", "B"], switch=["B"]),
        replace(second, gain_us=elsewhere, verdict="within_noise", optimizers=["B"], switch=[]),
    ]
    result = replace(result, levels=levels, gains=gains)
    assert ("--disable B" in screen(result)) is advised


def test_quantized_kernels_are_named_where_the_outputs_start_to_change(cuda):
    quantized = replace(cuda.result.rewrites[-1], optimizers=["QDQSelectorActionTransformer"])
    outputs = OutputsRow("differs", [DifferenceRow(quantized.level, "y", False, 1.0, "off by 1")])
    result = replace(cuda.result, outputs=outputs)
    assert "If that matters, stay at level" in screen(result)
    assert "Quantized kernels start" in screen(replace(result, rewrites=[quantized]))


def test_names_stay_text(odd_run):
    assert "[red]\\x1b[2J\\x07 名前" in screen(odd_run[0]._result)


@pytest.mark.parametrize(
    ("us", "shown"),
    [(None, "-"), (0.123, "0.12 µs"), (999.7, "1.00 ms"), (-12345, "-12.3 ms"), (2e6, "2.00 s")],
)
def test_durations(us, shown):
    assert duration(us) == shown
