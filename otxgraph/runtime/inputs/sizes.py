"""Concrete shapes for a model's inputs: those given, and a likely size for the rest."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import abridged
from otxgraph.model.graph import Graph, Shape

Labels = dict[str, tuple[int | str, ...]]
Shapes = Mapping[str, tuple[int, ...]]

_SEQUENCE, _IMAGE, _CHANNELS = 128, 224, 3
_CHANNEL_NAME = r"channel|^c$"
_KEEPS_AXES = frozenset(
    "Add Cast Clip DequantizeLinear Div Identity Mul Pad QuantizeLinear Resize Sub".split()
)
_BY_NAME = (
    (r"batch|^n$|^b$|^bs$", 1),
    (_CHANNEL_NAME, _CHANNELS),
    (r"height|width|^h$|^w$", _IMAGE),
    (r"samples", 16000),
    (r"seq|len|time|token|frame|phoneme|^t$|^s$", _SEQUENCE),
)
_WHISPER_VOCABULARIES = (51864, 51865, 51866)
_OF_THE_ENCODER = re.compile("encoder|cross", re.IGNORECASE)


@dataclass(frozen=True)
class Decoder:
    """The dimensions that count a decoder's tokens: in its cache, new, and both together."""

    past: tuple[str, ...] = ()
    new: tuple[str, ...] = ()
    total: tuple[str, ...] = ()

    @classmethod
    def find(cls, labels: Labels) -> "Decoder":
        """Exporters name these in many ways or not at all, so the inputs' names count too."""
        past, new, total = [], [], []
        for name, shape in labels.items():
            word = name.lower()
            symbols = [s for s in shape[1:] if isinstance(s, str) and not _is_batch(s)]
            if not symbols or _OF_THE_ENCODER.search(" ".join([name, *symbols])):
                continue
            named = [s for s in symbols if "past" in s.lower() and "+" not in s]
            if "mask" in word:
                total.append(symbols[-1])
            elif named or (len(shape) > 2 and "past" in word):
                # The cache's length comes just before the size of a head.
                past += named[:1] or [s for s in symbols if s == shape[-2]]
            elif re.search("ids|embeds|tokens", word):
                new.append(symbols[0])
        new = [s for s in new if _is_name(s)]
        past = [s for s in past if _is_name(s) and s not in new]
        if not past:
            return cls()
        everywhere = [s for shape in labels.values() for s in shape if isinstance(s, str)]
        new += [s for s in everywhere if re.fullmatch(r"(decoder_)?seq\w*", s) and s not in total]
        total += [s for s in everywhere if s.lower().startswith("total")]
        return cls(
            tuple(dict.fromkeys(past)),
            tuple(dict.fromkeys(s for s in new if s not in past)),
            tuple(dict.fromkeys(s for s in total if s not in (*past, *new))),
        )


def label_shapes(declared: Mapping[str, Shape | None]) -> Labels:
    """The shapes of known rank. An unnamed dimension is called ``INPUT[AXIS]``."""
    return {
        name: tuple(f"{name}[{i}]" if n in (None, "?") else n or 0 for i, n in enumerate(shape))
        for name, shape in declared.items()
        if shape is not None
    }


def encoded_length(graph: Graph) -> int | None:
    """Whisper's decoder always reads 1,500 frames, but only its vocabulary shows that it is one."""
    tables = (tensor.shape for tensor in graph.tensors.values() if tensor.digest and tensor.shape)
    return 1500 if any(shape[0] in _WHISPER_VOCABULARIES for shape in tables) else None


def channels_last(graph: Graph, declared: Mapping[str, Shape | None]) -> set[str]:
    """The inputs that are images with their channels on the last axis, as TensorFlow has them."""
    found = set()
    for name, shape in label_shapes(declared).items():
        if len(shape) not in (3, 4):
            continue
        last = shape[-1]
        few = last in (1, 2, 3, 4) or bool(re.search(_CHANNEL_NAME, str(last).lower()))
        # Without a batch, points and features have such shapes too, but pixels alone are bytes.
        pixels = len(shape) == 4 or (name in graph.tensors and graph.tensors[name].dtype == "uint8")
        if (few and pixels) or _moves_channels_forward(graph, name, len(shape)):
            found.add(name)
    return found


def _moves_channels_forward(graph: Graph, name: str, rank: int) -> bool:
    """Whether a Transpose puts the last axis before height and width, after some normalizing."""
    seen, tensors = {name}, [name]
    for tensor in tensors:
        for node in graph.consumers.get(tensor, ()):
            order = tuple(node.attributes.get("perm") or ()) if node.op == "Transpose" else ()
            if order == (0, 3, 1, 2) or (rank == 3 and order == (2, 0, 1)):
                return True
            if node.op in _KEEPS_AXES:
                tensors += [output for output in node.writes if output not in seen]
                seen.update(node.writes)
    return False


def sizes_in(labels: Labels, shapes: Shapes) -> dict[str, int]:
    """The size that each symbolic dimension has in ``shapes``."""
    pairs = (pair for name in labels for pair in zip(labels[name], shapes[name], strict=True))
    return {symbol: size for symbol, size in pairs if isinstance(symbol, str)}


def resolve_shapes(
    declared: Mapping[str, Shape | None],
    fixed: Mapping[str, tuple[Sequence[int], str]],
    dims: Mapping[str, int],
    encoded: int | None = None,
    images: Collection[str] = (),
) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
    """Give every input a shape.

    Args:
        declared: The model's signature.
        fixed: Shapes that the user gave, each with the flag that gave it.
        dims: Sizes of symbolic dimensions that the user gave.
        encoded: The length to assume for an encoder's output.
        images: The inputs that have their channels last.

    Returns:
        The shapes, and the sizes that were assumed by their name for ``--dim``.
    """
    labels = label_shapes(declared)
    sizes = _Sizes(labels, _given_sizes(labels, fixed, dims), encoded, images)
    shapes = {}
    for name in declared:
        if name in fixed:
            shapes[name] = tuple(fixed[name][0])
        elif name in labels:
            shapes[name] = tuple(map(sizes.of, labels[name]))
        else:
            raise OtxgraphError(
                f"--shape {name}=...: is needed, as the model does not give that input's rank."
            )
    return shapes, sizes.assumed


def other_shapes(
    declared: Mapping[str, Shape | None], shapes: Shapes, kept: Mapping[str, int] | None = None
) -> Shapes:
    """A batch of two and a shorter sequence, where the model allows. An image keeps its size.

    Args:
        kept: Dimensions that the session has fixed.
    """
    labels = label_shapes(declared)
    decoder, places = Decoder.find(labels), _places(labels)
    dims = {}
    for symbol, size in sizes_in(labels, shapes).items():
        if symbol in decoder.total or len(_terms(symbol, places)) > 1:
            continue
        if size == 1 and symbol not in decoder.new:
            dims[symbol] = 2
        else:
            shrinks = places[symbol][1] < 4 or symbol in decoder.past
            dims[symbol] = size - size // 4 if shrinks else size
    fixed = {name: (shapes[name], "") for name in declared if name not in labels}
    return resolve_shapes(declared, fixed, {**dims, **(kept or {})})[0]


def _given_sizes(
    labels: Labels, fixed: Mapping[str, tuple[Sequence[int], str]], dims: Mapping[str, int]
) -> dict[str, int]:
    known = _places(labels)
    for name, size in dims.items():
        if name not in known:
            have = f"It has {abridged(known, 12)}" if known else "All its input sizes are fixed"
            raise OtxgraphError(f"--dim {name}: the model has no such dimension. {have}.")
        if size < 0:
            raise OtxgraphError(f"--dim {name}={size}: a size cannot be negative.")

    sizes = dict(dims)
    for name, (given, flag) in fixed.items():
        if min(given, default=0) < 0:
            raise OtxgraphError(f"{flag}: {name} is {_show(given)}, but a size cannot be negative.")
        shape = labels.get(name, tuple(given))
        if len(shape) != len(given) or any(
            isinstance(want, int) and want != got for want, got in zip(shape, given, strict=True)
        ):
            raise OtxgraphError(
                f"{flag}: {name} is {_show(given)} there, but the model takes {_show(shape)}."
            )
        for symbol, size in zip(shape, given, strict=True):
            if isinstance(symbol, str) and dims.get(symbol, size) != size:
                raise OtxgraphError(
                    f"{flag}: {name} has {symbol}={size}, but --dim or --fix-dim says "
                    f"{dims[symbol]}. Drop one."
                )
            if isinstance(symbol, str):
                sizes.setdefault(symbol, size)
    return sizes


class _Sizes:
    """Each dimension's size: given, following from others, or else assumed."""

    def __init__(
        self, labels: Labels, given: dict[str, int], encoded: int | None, images: Collection[str]
    ) -> None:
        self._encoded = encoded
        self._of_images = {
            symbol: size
            for name in images
            for symbol, size in zip(labels[name][-3:], (_IMAGE, _IMAGE, _CHANNELS), strict=True)
        }
        self.assumed: dict[str, int] = {}
        self._given, self._places = given, _places(labels)
        self._decoder = Decoder.find(labels)

    def of(self, symbol: int | str) -> int:
        if isinstance(symbol, int) or symbol.isdecimal():
            return int(symbol)
        size = self._given.get(symbol, self.assumed.get(symbol))
        if size is None and (size := self._derive(symbol)) is None:
            size = self.assumed[symbol] = self._guess(symbol)
        return size

    def _derive(self, symbol: str) -> int | None:
        decoder = self._decoder
        for group in (decoder.past, decoder.new, decoder.total):
            if symbol in group and (size := self._first_given(group)) is not None:
                return size
        # A mask covers the past and all new tokens, even where it is called `past + 1`.
        if symbol in decoder.total:
            return self.of(decoder.past[0]) + self._new_tokens()
        if symbol in decoder.past and (total := self._first_given(decoder.total)) is not None:
            return max(total - self._new_tokens(), 0)
        if symbol in decoder.new[1:] or symbol in decoder.past[1:]:
            return self.of((decoder.new if symbol in decoder.new else decoder.past)[0])
        if symbol in decoder.new and self._first_given(decoder.past) is not None:
            total = self._first_given(decoder.total)
            return None if total is None else max(total - self.of(decoder.past[0]), 1)
        if len(terms := _terms(symbol, self._places)) > 1:
            if "*" in symbol and "+" not in symbol:
                return self.of(terms[0]) * self.of(terms[1])
            return sum(map(self.of, terms))
        return None

    def _guess(self, symbol: str) -> int:
        decoder, (axis, rank) = self._decoder, self._places[symbol]
        if symbol in decoder.new:  # One token after a past; a whole prompt without one.
            return _SEQUENCE if self._first_given(decoder.past) == 0 else 1
        if symbol in decoder.past:
            return _SEQUENCE
        if self._encoded and re.match("(past_)?encoder_seq", symbol):
            return self._encoded
        if symbol.endswith("]"):
            # Columns of one table, or tokens and their mask, must agree though nothing says so.
            alike = [
                other
                for other, place in self._places.items()
                if other.endswith("]") and (place == (axis, rank) or place[0] == axis == 0)
            ]
            if (size := self._first_given(alike)) is not None:
                return size
        else:
            for pattern, size in _BY_NAME:
                if re.search(pattern, symbol.lower()):
                    return size
        if symbol in self._of_images:
            return self._of_images[symbol]
        if axis == 0:
            return 1
        if rank == 4:
            return _CHANNELS if axis == 1 else _IMAGE
        return _SEQUENCE

    def _first_given(self, symbols: Sequence[str]) -> int | None:
        return next((self._given[symbol] for symbol in symbols if symbol in self._given), None)

    def _new_tokens(self) -> int:
        return self.of(self._decoder.new[0]) if self._decoder.new else 1


def _places(labels: Labels) -> dict[str, tuple[int, int]]:
    """Every name that ``--dim`` takes, with the axis and the rank at which it first occurs."""
    places: dict[str, tuple[int, int]] = {}
    for shape in labels.values():
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, str):
                places.setdefault(symbol, (axis, len(shape)))
    for symbol, place in list(places.items()):
        for term in _terms(symbol, places):
            if not term.isdecimal():
                places.setdefault(term, place)
    return places


def _terms(symbol: str, known: Mapping[str, object]) -> list[str]:
    """Exporters write sums and multiples, such as ``past_sequence_length + 1`` and ``2*s0``."""
    if (multiple := re.fullmatch(r"(\d+) ?\* ?(\w+)", symbol)) and multiple[2] in known:
        return list(multiple.groups())
    terms = [term.strip() for term in symbol.split("+")]
    return terms if len(terms) > 1 and all(terms) and not symbol.endswith("]") else [symbol]


def _is_name(symbol: str) -> bool:
    return not (symbol.isdecimal() or re.search(r"[+*]", symbol))


def _is_batch(symbol: str) -> bool:
    return bool(re.search(_BY_NAME[0][0], symbol.lower()))


def _show(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "a scalar"
