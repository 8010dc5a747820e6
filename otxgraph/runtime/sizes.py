"""Concrete shapes for a model's inputs: those given, and a likely size for the rest."""

import re
from collections.abc import Mapping, Sequence

from otxgraph.errors import OtxgraphError
from otxgraph.graph import Shape

_SEQUENCE, _IMAGE, _CHANNELS = 128, 224, 3
_BY_NAME = (
    (r"batch|^n$|^b$|^bs$", 1),
    (r"channel|^c$", _CHANNELS),
    (r"height|width|^h$|^w$", _IMAGE),
    (r"samples", 16000),
    (r"seq|len|time|token|frame|phoneme|^t$|^s$", _SEQUENCE),
)


def resolve_shapes(
    declared: Mapping[str, Shape | None],
    fixed: Mapping[str, tuple[Sequence[int], str]],
    dims: Mapping[str, int],
) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
    """Give every input a shape.

    Args:
        declared: The model's signature.
        fixed: Shapes that the user gave, each with the flag that gave it.
        dims: Sizes of symbolic dimensions that the user gave.

    Returns:
        The shapes, and the sizes that were assumed by their name for ``--dim``.
    """
    labelled = {name: _label(name, shape) for name, shape in declared.items() if shape is not None}
    symbols = [size for shape in labelled.values() for size in shape if isinstance(size, str)]
    known = list(
        dict.fromkeys([*symbols, *(t for s in symbols for t in _terms(s) if not t.isdigit())])
    )
    for name, size in dims.items():
        if name not in known:
            have = f"It has {', '.join(known)}" if known else "All its input sizes are fixed"
            raise OtxgraphError(f"--dim {name}: the model has no such dimension. {have}.")
        if size < 0:
            raise OtxgraphError(f"--dim {name}={size}: a size cannot be negative.")

    sizes = dict(dims)
    for name, (given, flag) in fixed.items():
        shape = labelled.get(name, tuple(given))
        if len(shape) != len(given) or any(
            isinstance(want, int) and want != got for want, got in zip(shape, given, strict=True)
        ):
            raise OtxgraphError(
                f"{flag}: {name} is {_show(given)} there, but the model takes {_show(shape)}."
            )
        for symbol, size in zip(shape, given, strict=True):
            if isinstance(symbol, str) and dims.get(symbol, size) != size:
                raise OtxgraphError(
                    f"{flag}: {name} has {symbol}={size}, but --dim says {dims[symbol]}. Drop one."
                )
            if isinstance(symbol, str):
                sizes.setdefault(symbol, size)

    assumed: dict[str, int] = {}

    def size_of(symbol: int | str, axis: int, rank: int) -> int:
        if isinstance(symbol, int) or symbol.isdigit():
            return int(symbol)
        if symbol not in sizes and len(terms := _terms(symbol)) > 1:
            return sum(size_of(term, axis, rank) for term in terms)
        if symbol not in sizes:
            sizes[symbol] = assumed[symbol] = _guess(symbol, axis, rank, sizes, known)
        return sizes[symbol]

    shapes = {}
    for name in declared:
        if name in fixed:
            shapes[name] = tuple(fixed[name][0])
        elif name in labelled:
            rank = len(labelled[name])
            shapes[name] = tuple(size_of(s, axis, rank) for axis, s in enumerate(labelled[name]))
        else:
            raise OtxgraphError(
                f"--shape {name}=...: is needed, as the model does not give that input's rank."
            )
    return shapes, assumed


def _label(name: str, shape: Shape) -> tuple[int | str, ...]:
    """An unnamed dimension is called ``INPUT[AXIS]``."""
    return tuple(
        f"{name}[{axis}]" if size in (None, "?") else size or 0 for axis, size in enumerate(shape)
    )


def _terms(symbol: str) -> list[str]:
    """Exporters write sums, such as ``past_sequence_length + 1``."""
    return [term.strip() for term in symbol.split("+")]


def _guess(symbol: str, axis: int, rank: int, sizes: Mapping[str, int], known: list[str]) -> int:
    word = symbol.lower()
    past = [name for name in known if "past" in name.lower() and "+" not in name]
    if past and symbol not in past and re.search(r"seq", word) and "encoder" not in word:
        # A decoder with a cache: one new token, and a mask over the past and it.
        new = next((s for s in known if s not in past and re.match(r"(decoder_)?seq", s)), "")
        return sizes.get(past[0], _SEQUENCE) + sizes.get(new, 1) if "total" in word else 1
    if not symbol.endswith("]"):
        for pattern, size in _BY_NAME:
            if re.search(pattern, word):
                return size
    if axis == 0:
        return 1
    if rank == 4:
        return _CHANNELS if axis == 1 else _IMAGE
    return _SEQUENCE


def _show(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "a scalar"
