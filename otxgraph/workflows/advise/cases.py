"""Inputs on which a wrong rewrite shows. Generated masks are all ones, and sizes are often 1."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.caches import prompt_for
from otxgraph.runtime.inputs.feed import Feed, InputOptions, make_feed
from otxgraph.runtime.inputs.sizes import Decoder, label_shapes, other_shapes, sizes_in
from otxgraph.runtime.inputs.wire import Array
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.check.other_inputs import second_size

SECOND_SIZE, OTHER_SIZES = "at the second size", "at other sizes"
_MOST_ELEMENTS = 2**26
_SHORT = 64
_MASKED = -1e4


class Case(NamedTuple):
    """Inputs, and the words for how they differ from those that are timed."""

    feed: Feed
    where: str
    resized: bool = False


def validation_cases(runner: ModelRunner, feed: Feed, seed: int, longer: int) -> list[Case]:
    """Those at the timed sizes come first. The model need not run on all of them.

    Args:
        longer: How many times as long a short sequence is at the second size.
    """
    graph, fixed = runner.model.graph, runner.deployed.fixed_dims
    shapes = {f.name: f.shape for f in feed.inputs if f.name in graph.inputs and f.dtype != "map"}
    declared = {name: graph.tensors[name].shape for name in shapes}
    labels = label_shapes(declared)
    derived = Decoder.find(labels).total
    sizes = {
        name: size
        for name, size in sizes_in(labels, shapes).items()
        if name not in derived and not re.search(r"[+*]|^\d+$", name)
    }
    pixels = {name for shape in labels.values() if len(shape) > 3 for name in shape[1:]}
    free = {name: size for name, size in sizes.items() if size > 1 and name not in fixed}
    unranked = {name: shape for name, shape in shapes.items() if name not in labels}
    seen = [shapes]

    def generated(options: InputOptions) -> Iterator[Feed]:
        try:
            made = feed_for(runner, options)
        except MachineError:
            raise
        except OtxgraphError:
            return
        # An initializer that the user overrides stays overridden.
        yield replace(made, values=feed.values | made.values)

    def resized(options: InputOptions) -> Iterator[Feed]:
        for made in generated(options):
            own = {fed.name: fed.shape for fed in made.inputs if fed.name in shapes}
            if own not in seen and sum(map(math.prod, own.values())) <= _MOST_ELEMENTS:
                seen.append(own)
                yield made

    def at(changed: Mapping[str, int]) -> Iterator[Feed]:
        return resized(InputOptions(sizes | dict(changed), unranked, None, seed + 3))

    others = generated(InputOptions({}, shapes, None, seed + 1))
    cases = [Case(_padded(made, _right), "on other values") for made in others]
    if _masks(feed):
        cases.append(Case(_padded(feed, _left), "under a left-padded mask"))
        cases.append(Case(_padded(feed, np.ones_like), "under an all-zero mask"))
    batch = InputOptions({}, other_shapes(declared, shapes, fixed), None, seed + 2)
    cases += [Case(_padded(made, _by_row), OTHER_SIZES, True) for made in resized(batch)]
    second = {
        name: size * longer if size <= _SHORT and name not in pixels else second_size(size)
        for name, size in free.items()
    }
    cases += [Case(made, SECOND_SIZE, True) for made in at(second)]
    least = {name: 1 for name in free if name not in pixels}
    cases += [Case(made, "at sizes of 1", True) for made in at(least)]
    if prompt := prompt_for(graph, feed, seed):
        cases.append(Case(make_feed(runner.model, prompt), "with an empty cache", True))
    return cases


def _masks(feed: Feed) -> dict[str, Array]:
    """Where no input is named so, a mask may be any integers, or be made from their zeros."""
    arrays = {n: v for n, v in feed.values.items() if isinstance(v, np.ndarray) and v.ndim > 1}
    arrays = {name: value for name, value in arrays.items() if value.size}
    named = {name: value for name, value in arrays.items() if "mask" in name.lower()}
    return named or {name: value for name, value in arrays.items() if value.dtype.kind in "ib"}


def _padded(feed: Feed, padding: Callable[[Array], Array]) -> Feed:
    """``padding`` takes an array of False, and makes the padded positions True."""
    values = dict(feed.values)
    for name, mask in _masks(feed).items():
        is_added = mask.dtype.kind == "f" and mask.ndim > 2
        filler = np.asarray(_MASKED if is_added else 0, mask.dtype)
        values[name] = np.where(padding(np.zeros(mask.shape, bool)), filler, mask)
    for name, value in feed.values.items():
        is_list = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "i"
        if is_list and "length" in name.lower() and padding in (_right, _by_row):
            values[name] = np.concatenate([value[:-1], value[-1:] - value[-1:] // 4])
    return replace(feed, values=values)


def _right(padded: Array) -> Array:
    padded[..., padded.shape[-1] - padded.shape[-1] // 4 :] = True
    return padded


def _left(padded: Array) -> Array:
    return _right(padded)[..., ::-1]


def _by_row(padded: Array) -> Array:
    """Each row of a batch in its own way, so that rows which are mixed up show."""
    return np.concatenate([_right(padded[:1]), _left(padded[1:])])
