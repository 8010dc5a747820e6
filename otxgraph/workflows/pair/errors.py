"""Each matched tensor's own and total error, and what a site's error does to the outputs."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from otxgraph.analysis.outputs import sqnr_db
from otxgraph.analysis.pair.flow import Flow
from otxgraph.analysis.pair.forms import Form, read, write
from otxgraph.analysis.pair.matching import Match
from otxgraph.capture.pair import NOT_FINITE_DB
from otxgraph.model.scope import type_of
from otxgraph.runtime.inputs.wire import Array
from otxgraph.runtime.tensors import TensorFile, compute_tensors, session_of
from otxgraph.workflows.timing.in_place import Profiled

_MASKED = -6e4  # Below this an element only says that it is masked, whatever the type.
_CLEAN = "\0clean"


def decibels(want: Array, got: Array) -> float | None:
    """The SQNR as a capture holds it: None where it is exact."""
    if want.shape == got.shape and want.dtype.kind == got.dtype.kind == "f":
        shown = ~((want < _MASKED) & (got < _MASKED))
        want, got = (want, got) if shown.all() else (want[shown], got[shown])
    found = sqnr_db(want, got)
    return None if found is None or found == math.inf else round(max(found, NOT_FINITE_DB), 2)


@dataclass
class Errors:
    """By each of B's tensors that has a form in common with one of A's.

    Attributes:
        alone: What B computes from A's values.
    """

    forms: dict[str, tuple[Form, Form]]
    own_db: dict[str, float | None]
    total_db: dict[str, float | None]
    alone: TensorFile


def from_given_values(
    b: Profiled, before: Flow, after: Flow, matches: Sequence[Match]
) -> Iterator[tuple[str, Array]]:
    """Run B once more, with each matched tensor replaced with A's as soon as it is computed."""
    forms = _forms(matches)

    def replacement(name: str) -> Array:
        old, new = forms[name]
        return write(after, new, read(before, old, before.tensors[old.name]))

    return compute_tensors(b.runner, b.executed, b.feed.values, forms, replacement)


def _forms(matches: Sequence[Match]) -> dict[str, tuple[Form, Form]]:
    return {new.name: (old, new) for match in matches for old, new in match.forms}


def measure_errors(
    b: Profiled, before: Flow, after: Flow, matches: Sequence[Match], file: str = "alone"
) -> Errors:
    forms = _forms(matches)
    errors = Errors(forms, {}, {}, TensorFile(b.runner.folder / f"{file}.bin"))
    for name, value in from_given_values(b, before, after, matches):
        if name in forms and value.shape == (after.tensors.describe(name) or ("", None))[1]:
            old, form = forms[name]
            want = read(before, old, before.tensors[old.name])
            errors.own_db[name] = decibels(want, read(after, form, value))
            errors.total_db[name] = decibels(want, read(after, form, after.tensors[name]))
            if errors.own_db[name] is not None:
                errors.alone.add(name, value)
    return errors


def output_errors(
    a: Profiled,
    before: Flow,
    after: Flow,
    errors: Errors,
    results: Mapping[int, Sequence[str]],
    seconds: float,
) -> dict[int, float | None]:
    """The SQNR of A's worst output, with one site's own error added to A's tensors at a time.

    Args:
        results: B's tensors that each site computes. Sites are tried in this order, for about
            ``seconds``.
    """
    scope, runner = a.executed.scope, a.runner
    targets = {errors.forms[name][0].name for names in results.values() for name in names}
    targets &= scope.producer.keys()
    zeros = {f"{n}\0error": np.zeros((), before.tensors[n].dtype) for n in targets}
    renamed = {name: name + _CLEAN for name in targets}
    floats = [n for n in scope.outputs if "float" in (before.tensors.describe(n) or ("",))[0]]
    if not (targets and floats):
        return {}
    model = scope.extract(range(len(scope.nodes)), dict.fromkeys(floats), renamed=renamed)
    for name in targets:
        model.graph.input.add(name=f"{name}\0error", type=type_of(zeros[f"{name}\0error"]))
        model.graph.node.append(helper.make_node("Add", [name + _CLEAN, f"{name}\0error"], [name]))
    used = {value.name for value in model.graph.input}
    feed = {name: value for name, value in a.feed.values.items() if name in used} | zeros
    found, deadline = {}, time.monotonic() + seconds
    with runner.open(session_of(runner, a.executed, model)) as session:
        clean = session.run(feed)
        for site, names in results.items():
            if time.monotonic() > deadline:
                break
            added = {}
            for name in names:
                old, new = errors.forms[name]
                if old.name in targets and name in errors.alone:
                    wrong = write(before, old, read(after, new, errors.alone[name]))
                    with np.errstate(all="ignore"):
                        added[f"{old.name}\0error"] = wrong - before.tensors[old.name]
            noisy = session.run(feed | added)
            each = (decibels(clean[name], noisy[name]) for name in floats)
            found[site] = min((db for db in each if db is not None), default=None)
    return found
