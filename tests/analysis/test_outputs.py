import json

import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from otxgraph.analysis import outputs
from otxgraph.analysis.outputs import (
    Mismatch,
    Tolerance,
    compare,
    compare_outputs,
    precisions,
    sqnr_db,
)
from tests.support import graph_of


@pytest.mark.parametrize("chunk", [3, 2**20])
def test_the_figures(monkeypatch, chunk):
    monkeypatch.setattr(outputs, "_CHUNK", chunk)
    found = compare(np.float32([[3, 4], [0, 1]]), np.float32([[4, 3], [0, 1]]))
    assert (found.same, found.mismatched, found.elements) == (False, 2, 4)
    assert (found.max_abs, found.largest, found.top1) == (1, 4, 0.5)
    assert (found.max_rel, found.cosine) == pytest.approx((1 / 3, 25 / 26))


def test_an_error_on_zeros_has_no_relative_size():
    found = compare(np.float32([0, 1]), np.float32([5, 1]))
    assert (found.max_abs, found.max_rel) == (5, None)


def test_nan_and_infinity_are_counted_and_hide_no_error():
    found = compare(np.float32([np.nan, np.inf, 1, 1]), np.float32([np.nan, np.nan, np.inf, 3]))
    assert (found.nan, found.baseline_nan, found.inf, found.baseline_inf) == (2, 1, 1, 1)
    assert (found.mismatched, found.max_abs) == (3, 2)


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [
        (np.float64, 1e-6, 1e-4),
        (np.float32, 5e-4, 5e-3),
        (np.complex64, 5e-4, 5e-3),
        (np.float16, 1e-2, 5e-2),
        (ml_dtypes.bfloat16, 5e-2, 0.2),
        (ml_dtypes.float8_e4m3fn, 0.125, 0.5),
        (ml_dtypes.int4, 0, 1),
        (np.uint8, 0, 1),
    ],
)
def test_defaults_suit_the_dtype(dtype, passes, fails):
    want = np.ones(2).astype(dtype)
    assert compare(want, np.full(2, 1 + passes).astype(dtype)).same
    assert not compare(want, np.full(2, 1 + fails).astype(dtype)).same


def test_the_absolute_default_follows_the_typical_value_and_not_a_mask():
    large = np.arange(0, 2000, 100, dtype="f")
    assert compare(large, large + np.float32(0.01)).same
    assert not compare(np.float32([-1e30, 1, 0]), np.float32([-1e30, 1, 0.01])).same
    masked = np.float32([-1e30, -1e30, -1e30, -1e30, 1, 0])
    assert not compare(masked, masked + np.float32(0.5)).same


def test_the_distance_between_extreme_integers():
    assert compare(np.int8([-128]), np.int8([127])).max_abs == 255
    assert compare(np.uint64([2**64 - 1]), np.uint64([2**64 - 2])).max_abs == 1
    assert not compare(np.bool_([True]), np.bool_([False]), Tolerance(integers=1)).same


@pytest.mark.parametrize(
    ("want", "got", "detail"),
    [
        (np.float32([1]), np.float16([1]), "float16 instead of float32"),
        ([np.ones(1)], [], "0 elements instead of 1"),
        ([np.ones(1)], np.ones(1), "a tensor instead of a sequence"),
        (np.ones(1), None, "no value instead of a tensor"),
        ([{"a": 0.5}, {"a": 0.5}], [{"a": 0.5}, {"a": 0.75}], "element 1: off by up to 0.25"),
        ({1: "x"}, {1: "y"}, "other text in 1 of 1 elements"),
    ],
)
def test_what_differs_is_said(want, got, detail):
    found = compare(want, got)
    assert (found.same, found.detail) == (False, detail)


@pytest.mark.parametrize(
    ("want", "got", "kind"),
    [
        (np.float32([np.inf, 1]), np.float32([np.inf, 1]), None),
        (np.array(["a"]), np.array(["a"]), None),
        (np.float32([np.inf, 1]), np.float32([np.inf, 2]), Mismatch.MAGNITUDE),
        (np.float32([np.inf, 1, 1]), np.float32([1, np.inf, 2]), Mismatch.NOT_FINITE),
        (np.ones(1), np.ones(2), Mismatch.STRUCTURE),
        ({1: 0.5}, {2: 0.5}, Mismatch.STRUCTURE),
        ({1: "x"}, {1: "y"}, Mismatch.TEXT),
        ([np.ones(1), np.ones(1)], [np.ones(1), np.zeros(1)], Mismatch.MAGNITUDE),
        ([np.ones(1), np.ones(1)], [np.zeros(1), np.ones(2)], Mismatch.STRUCTURE),
    ],
)
def test_the_kind_of_mismatch(want, got, kind):
    assert compare(want, got).kind is kind


@given(st.data(), st.sampled_from(["float16", "float32", "float64"]), st.sampled_from([0, 1e-3, 2]))
def test_it_agrees_with_numpy_and_its_figures_are_json(data, dtype, limit):
    want, got = (data.draw(arrays(dtype, 3)) for _ in range(2))
    found = compare(want, got, Tolerance(limit, limit))
    with np.errstate(all="ignore"):
        close = np.isclose(got.astype(float), want.astype(float), limit, limit, equal_nan=True)
    assert found.mismatched == np.count_nonzero(~close)
    assert compare(want, want.copy(), Tolerance(0, 0)).identical
    json.dumps(msgspec.to_builtins(found), allow_nan=False)


def test_precision_is_that_of_the_coarsest_computation_upstream():
    graph = graph_of(
        """g (float x) => (float y, float z) <float16 h, float16 n> {
          h = Cast<to=10>(x) n = Neg(h) y = Cast<to=1>(n) z = Cast<to=1>(h) }"""
    )
    assert precisions(graph) == {"n": "float16", "y": "float16"}


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-6, 1e-20])
def test_small_outputs_are_judged_like_large_ones(scale):
    want = np.float32([1, -0.5, 0, -np.inf]) * np.float32(scale)
    want = np.append(want, np.float32(-1e30))
    assert compare(want, want + np.float32(5e-5 * scale)).same
    assert compare(want, want + np.float32(5e-4 * scale)).mismatched == 1


def test_the_scale_is_that_of_a_peak_which_a_sample_would_miss():
    want = np.full(50_000, 1e-9, "f")
    want[12_345] = 0.5
    assert compare(want, want).atol == pytest.approx(5e-5)


def test_zeros_and_subnormal_numbers_keep_some_tolerance():
    assert compare(np.float32([0, 0]), np.float32([0, 1e-7])).same
    assert compare(np.float32([1e-40]), np.float32([0])).same
    assert compare(np.float16([6e-7]), np.float16([6.6e-7])).same
    assert not compare(np.float16([6e-7]), np.float16([-6e-7])).same


def test_another_top_class_is_a_mismatch_even_within_tolerance():
    want, got = np.float32([[100.05, 100, 3], [1, 2, 3]]), np.float32([[100, 100.05, 3], [1, 2, 3]])
    found = compare(want, got)
    assert (found.kind, found.mismatched, found.top_changed) == (Mismatch.TOP_CLASS, 0, 1)
    assert found.detail == "led by another class in 1 of 2 rows"
    assert not compare([dict(enumerate(want[0].tolist()))], [dict(enumerate(got[0].tolist()))]).same
    assert compare(want, got, Tolerance(atol=0.1)).same
    assert compare(want[None, None], got[None, None]).same


def test_a_near_tie_may_fall_either_way():
    found = compare(np.float32([0.500001, 0.499999]), np.float32([0.499999, 0.500001]))
    assert (found.same, found.top1, found.top_changed) == (True, 0, 0)


@pytest.mark.parametrize(
    ("reference", "got", "db"),
    [
        (np.float32([3, 4, 0, 0]), np.float16([3, 4, 0, 0.5]), 20),
        (np.float32([3, 4, -np.inf, np.nan]), np.float32([3, 4.5, -np.inf, np.nan]), 20),
        (np.uint8([10]), np.uint8([11]), 20),
        (np.float32([1e-30]), np.float32([-1e-30]), -6.0206),
        (np.float32([0, 1]), np.float32([0, 1]), np.inf),
        (np.float32([]), np.float32([]), np.inf),
        (np.float32([0]), np.float32([1]), -np.inf),
        (np.float32([1, 1]), np.float32([1, np.nan]), -np.inf),
        (np.ones(1), np.ones(2), None),
        (np.array(["a"]), np.array(["b"]), None),
    ],
)
def test_sqnr(monkeypatch, reference, got, db):
    monkeypatch.setattr(outputs, "_CHUNK", 3)
    assert sqnr_db(reference, got) == pytest.approx(db, abs=1e-4)


def test_another_build_may_differ_by_rounding_near_zero_and_by_nothing_else():
    small = np.array([1e-6, 2e-6], "f")
    others = {"rounded": small + 1e-7, "negated": -small, "nan": np.array([np.nan, 2e-6], "f")}
    wanted = dict.fromkeys(others, small)
    for tolerance, same in ((outputs.OTHER_BUILD, ["rounded"]), (outputs.DEFAULT, [])):
        found = compare_outputs("all", wanted, others, tolerance=tolerance)
        assert [each.output for each in found if each.same] == same
