"""A tensor's value whatever its layout and type, and a few elements that stand for it."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from otxgraph.analysis.pair.flow import Flow
from otxgraph.analysis.statistics import Floats
from otxgraph.model.ops import NCHWC
from otxgraph.model.scope import Array

_SAMPLES = 512
_BLOCKS = 8, 16  # NCHWc has as many channels in a block as the CPU's vectors hold.
_LARGEST = 1e4  # A mask's huge values would hide all others.


class Form(NamedTuple):
    """A way to read a tensor as a flat list in which both sides have the same order.

    Attributes:
        block: For NCHWc, the channels in a block, and ``channels`` those that are not padding.
    """

    name: str
    channels_last: bool = False
    block: int = 0
    channels: int = 0


def forms_of(flow: Flow, other: Flow, name: str) -> Iterator[Form]:
    """As it is, and in each other layout that its graph uses anywhere."""
    _, shape = flow.tensors.describe(name) or ("", (0,))
    if not math.prod(shape):
        return
    yield Form(name)
    has_blocks, has_last = _layouts(flow)
    if has_last and len(shape) > 2:
        yield Form(name, channels_last=True)
    for block in _BLOCKS if has_blocks and len(shape) == 4 else ():
        unpadded = {c for c in _channels(other) if shape[1] - block < c < shape[1]}
        for channels in (shape[1], *unpadded) if shape[1] % block == 0 else ():
            yield Form(name, block=block, channels=channels)


@functools.lru_cache(2)
def _layouts(flow: Flow) -> tuple[bool, bool]:
    nodes = [step.node for step in flow.steps if step.node]
    last = (n.attributes.get("channels_last") or "nhwc" in (n.op + n.domain).lower() for n in nodes)
    return any(node.domain == NCHWC for node in nodes), any(last)


@functools.lru_cache(2)
def _channels(flow: Flow) -> set[int]:
    shapes = (found[1] for name in flow.root if (found := flow.tensors.describe(name)))
    return {shape[axis] for shape in shapes if len(shape) == 4 for axis in (1, 3)}


@functools.lru_cache(16)
def _order(shape: tuple[int, ...], form: Form) -> NDArray[np.intp]:
    """Where the tensor has each element of the flat list."""
    places = np.arange(math.prod(shape))
    if form.channels_last:
        return np.moveaxis(places.reshape(shape), -1, 1).ravel()
    batch, channels, height, width = shape
    blocked = places.reshape(batch, channels // form.block, height, width, form.block)
    return np.moveaxis(blocked, -1, 2).reshape(shape)[:, : form.channels].ravel()


def _places(shape: tuple[int, ...], form: Form) -> NDArray[np.intp] | slice:
    is_plain = not (form.channels_last or form.block)
    return slice(None) if is_plain else _order(shape, form._replace(name=""))


def read(flow: Flow, form: Form, value: Array) -> Array:
    """The flat list of a value of the form's tensor, dequantized."""
    flat = value.ravel()[_places(value.shape, form)]
    if form.name in flow.quantization:
        scale, zero = flow.quantization[form.name]
        return (flat.astype(np.float32) - np.float32(zero)) * np.float32(scale)
    return flat


def write(flow: Flow, form: Form, flat: Array) -> Array:
    """The reverse of :func:`read`. Padding stays as the graph computed it."""
    value = flow.tensors[form.name]
    if form.name in flow.quantization:
        (scale, zero), limits = flow.quantization[form.name], np.iinfo(value.dtype)
        flat = np.clip(
            np.rint(np.nan_to_num(flat) / np.float32(scale)) + zero, limits.min, limits.max
        )
    with np.errstate(all="ignore"):
        value.ravel()[_places(value.shape, form)] = flat
    return value


@functools.lru_cache(64)
def _sampled(size: int) -> NDArray[np.intp]:
    return np.random.default_rng(0).permutation(size)[:_SAMPLES]


def sketch(flow: Flow, form: Form, value: Array) -> tuple[int, Floats]:
    """The length of the flat list, and the square roots of some elements, which tame outliers."""
    flat = read(flow, form, value)
    some = np.nan_to_num(flat[_sampled(flat.size)].astype(np.float64)).clip(-_LARGEST, _LARGEST)
    return flat.size, np.sign(some) * np.sqrt(np.abs(some))


def distances(a: Floats, b: Floats) -> Floats:
    """From each of A's sketches to each of B's, as a share of A's own spread.

    Unrelated tensors are about 1.4 apart. A constant one is near to nothing.
    """
    centre = a.mean(axis=1, keepdims=True)
    spread = ((a - centre) ** 2).sum(axis=1, keepdims=True)
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    with np.errstate(all="ignore"):
        return np.where(spread > 1e-20, np.sqrt(squares.clip(min=0) / spread), np.inf)
