"""Giving B the values that A was given, under B's names and in B's types."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from otxgraph.analysis.outputs import sqnr_db
from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.common.groups import grouped
from otxgraph.common.units import abridged
from otxgraph.model.convert import describe_type
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import Feed, InputOptions, make_feed
from otxgraph.runtime.inputs.wire import from_wire
from otxgraph.runtime.runner import ModelRunner

_MOST_TRIALS = 24
_CLEARLY_DB, _AGREEING_DB = 3.0, 3.0


class SharedFeed(NamedTuple):
    """B's feed, and B's name for each input of A whose values it has. Empty if none fits."""

    feed: Feed
    names: dict[str, str]


def share_feed(
    runner: ModelRunner, wanted: InputOptions, first: Feed, outputs: Mapping[str, Any]
) -> SharedFeed:
    """Renamed inputs are paired by type and shape, and then by which pairing gives A's outputs.

    Raises:
        OtxgraphError: B does not run on inputs of its own either.
    """
    pairings = list(itertools.islice(_pairings(runner, first), _MOST_TRIALS + 1))
    tried = []
    for names in pairings[: 1 if len(pairings) > _MOST_TRIALS else None]:
        try:
            feed = _feed(runner, wanted.seed, first, names)
            (found,) = runner.outputs("disable", feed)
        except MachineError:
            raise
        except OtxgraphError:
            continue
        tried.append((_agreement_db(outputs, found), SharedFeed(feed, names)))
    if not tried:
        feed = _own_feed(runner, wanted)
        runner.reference_outputs(feed, 1)
        return SharedFeed(feed, {})
    best, *others = sorted(tried, key=lambda each: -each[0])
    is_sure = best[0] > _AGREEING_DB and all(best[0] > db + _CLEARLY_DB for db, _ in others)
    is_sure |= math.isinf(best[0]) and best[0] > 0
    chosen = best[1] if is_sure else tried[0][1]
    if renamed := [f"{was} as {now}" for was, now in chosen.names.items() if was != now]:
        how = "by position, which is a guess"
        if is_sure or len(pairings) == 1:
            how = "by the outputs that they give" if len(pairings) > 1 else "by type and shape"
        runner.warnings.append(f"Renamed inputs were paired {how}: {abridged(renamed, 4)}.")
    if extra := [name for name in chosen.feed.values if name not in chosen.names.values()]:
        runner.warnings.append(f"Only B has the input {abridged(extra, 4)}, which was generated.")
    if unused := [name for name in first.values if name not in chosen.names]:
        runner.warnings.append(f"B does not have the input {abridged(unused, 4)}.")
    return chosen


def _own_feed(runner: ModelRunner, wanted: InputOptions) -> Feed:
    try:
        return feed_for(runner, wanted)
    except MachineError:
        raise
    except OtxgraphError:  # The flags were meant for A's inputs.
        return feed_for(runner, InputOptions(seed=wanted.seed))


def _feed(runner: ModelRunner, seed: int, first: Feed, names: Mapping[str, str]) -> Feed:
    given = {now: from_wire(first.values[was]) for was, now in names.items()}
    feed = make_feed(runner.model, InputOptions(given=given, seed=seed))
    origins = {names.get(fed.name): fed.values for fed in first.inputs}
    inputs = [type(f)(f.name, f.dtype, f.shape, origins.get(f.name, f.values)) for f in feed.inputs]
    return replace(feed, inputs=inputs, assumed=first.assumed)


def _pairings(runner: ModelRunner, first: Feed) -> Iterator[dict[str, str]]:
    """Each way to pair the inputs that types and shapes allow, the one by position first."""
    declared = {value.name: describe_type(value.type) for value in runner.model.signature}
    known = declared.keys() | runner.model.overridable
    same = {name: name for name in first.values if name in known}

    def kind(dtype: str | None) -> str:
        return next((word for word in ("float", "str", "object") if word in (dtype or "")), "int")

    olds = grouped((f for f in first.inputs if f.name not in same), lambda f: kind(f.dtype))
    news = grouped((name for name in declared if name not in same), lambda n: kind(declared[n][0]))

    def fits(shape: tuple[int, ...], name: str) -> bool:
        wanted = declared[name][1]
        if wanted is None:
            return True
        sizes = zip(wanted, shape, strict=False)
        return len(wanted) == len(shape) and all(a == b for a, b in sizes if isinstance(a, int))

    def extended(names: dict[str, str], rest: list[Any], spare: int) -> Iterator[dict[str, str]]:
        if not rest:
            yield names
            return
        fed, others = rest[0], rest[1:]
        for name in news.get(kind(fed.dtype), ()):
            if name not in names.values() and fits(fed.shape, name):
                yield from extended(names | {fed.name: name}, others, spare)
        if spare:
            yield from extended(names, others, spare - 1)

    rest = [fed for group in olds.values() for fed in group if fed.name in first.values]
    # An input that fits none of B's, or is one too many, stays without a partner.
    unfit = [f for f in rest if not any(fits(f.shape, n) for n in news.get(kind(f.dtype), ()))]
    rest = [fed for fed in rest if fed not in unfit]
    spare = max(len(rest) - sum(len(news[k]) for k in {kind(fed.dtype) for fed in rest}), 0)
    if len(rest) > _MOST_TRIALS:  # Far too many to try, as in a decoder's cache.
        free = [name for name in declared if name not in same]
        yield from [same | dict(zip((fed.name for fed in rest), free, strict=False))] * 2**5
    elif first.values or not declared:
        yield from (names for names in extended(same, rest, spare) if names or not first.values)


def _agreement_db(want: Mapping[str, Any], got: Mapping[str, Any]) -> float:
    """The worst, over A's outputs, of the SQNR of B's nearest."""
    arrays = [[v for v in side.values() if isinstance(v, np.ndarray)] for side in (want, got)]
    nearest = [
        max(found)
        for a in arrays[0]
        if (found := [db for b in arrays[1] if (db := sqnr_db(a, b)) is not None])
    ]
    return min(nearest, default=-math.inf)
