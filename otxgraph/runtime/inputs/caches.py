"""Filling a decoder's cache with keys and values of its own.

Random ones lack what attention relies on, and the model then amplifies rounding: with them most
runs of SmolLM2 changed beyond tolerance at `all`, where its own cache left a thirtyfold margin.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from otxgraph.capture.records import Input
from otxgraph.model.graph import Graph
from otxgraph.runtime.inputs.feed import GIVEN, Feed, InputOptions
from otxgraph.runtime.inputs.sizes import Decoder, label_shapes, sizes_in
from otxgraph.runtime.inputs.wire import Array, pack

OWN_CACHE = "the model's own, after random tokens"
_TOKENS = 128  # A longer prompt is slow, and its logits are large.
_ROLE = re.compile(r"past|present|key_values|[._/]")


def prompt_for(graph: Graph, feed: Feed, seed: int) -> InputOptions | None:
    """Inputs that make a decoder compute a cache for ``feed``. None if it needs or takes none."""
    shapes = {fed.name: fed.shape for fed in feed.inputs}
    declared = {name: graph.tensors[name].shape for name in graph.inputs if name in shapes}
    labels = label_shapes(declared)
    decoder, sizes = Decoder.find(labels), sizes_in(labels, shapes)
    if not (decoder.new and sizes[decoder.past[0]] and any(map(_is_generated_cache, feed.inputs))):
        return None
    dims = {symbol: size for symbol, size in sizes.items() if symbol not in decoder.total}
    dims |= {shape[0]: 1 for shape in labels.values() if shape and isinstance(shape[0], str)}
    dims |= dict.fromkeys(decoder.new, min(sizes[decoder.past[0]], _TOKENS))
    dims |= dict.fromkeys(decoder.past, 0)
    unranked = {name: shapes[name] for name, shape in declared.items() if shape is None}
    return InputOptions(dims, unranked, None, seed)


def with_cache(feed: Feed, outputs: Mapping[str, Any]) -> Feed:
    """``feed``, with each generated part of the cache that the prompt's outputs hold replaced."""
    present = {_ROLE.sub("", name): outputs[name] for name in outputs if "present" in name}
    values, inputs = dict(feed.values), []
    for fed in feed.inputs:
        made = present.get(_ROLE.sub("", fed.name)) if _is_generated_cache(fed) else None
        if (
            isinstance(made, np.ndarray)
            and (made.ndim, made.dtype.name) == (len(fed.shape), fed.dtype)
            and made.size
            and np.isfinite(made).all()
        ):
            values[fed.name] = pack(_stretch(made, fed.shape))
            fed = Input(fed.name, fed.dtype, fed.shape, OWN_CACHE)
        inputs.append(fed)
    return replace(feed, values=values, inputs=inputs)


def _is_generated_cache(fed: Input) -> bool:
    return "past" in fed.name and len(fed.shape) > 2 and not fed.values.startswith(GIVEN)


def _stretch(array: Array, shape: tuple[int, ...]) -> Array:
    """Repeat along each axis that is too short, all but the first token, which is like no other."""
    for axis, (have, want) in enumerate(zip(array.shape, shape, strict=True)):
        if have != want:
            places = np.arange(want)
            places[have:] = have - 1 - places[have:] % max(have - 1, 1)
            array = array.take(places, axis)
    return array


def fixed_by_seed(feed: Feed) -> list[Any]:
    """What identifies a feed on any machine: a computed cache rounds, so only its shape counts."""
    computed = {fed.name: np.array(fed.shape) for fed in feed.inputs if fed.values == OWN_CACHE}
    return list((feed.values | computed).values())


def mark_cache_like(feed: Feed, source: Feed, names: Mapping[str, str | None]) -> Feed:
    """Mark the computed cache among values that were taken from ``source``, by their ``names``."""
    computed = {fed.name for fed in source.inputs if fed.values == OWN_CACHE}
    inputs = [
        Input(fed.name, fed.dtype, fed.shape, OWN_CACHE) if names.get(fed.name) in computed else fed
        for fed in feed.inputs
    ]
    return replace(feed, inputs=inputs)
