"""What a chain of Reshapes, Transposes and Expands does as a whole, told as NumPy's strides do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.sizes import Size, Sizes, product, quotient
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.model.protos import attribute

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
MOVES = (*RESHAPES, "Transpose", "Expand")
# A count of elements, and the distance between two of them in the source.
Step = tuple[Size, Size]


@dataclass(frozen=True)
class Strides:
    """Where a tensor's elements lie in another. An axis may take several steps, outermost first.

    Two are equal if they pick the same elements into the same shape.
    """

    axes: tuple[tuple[Step, ...], ...]

    @staticmethod
    def of(sizes: Sequence[Size]) -> "Strides":
        """Of a tensor in itself."""
        return Strides(
            tuple(_merged([(size, product(sizes[i + 1 :]))]) for i, size in enumerate(sizes))
        )

    @property
    def order(self) -> tuple[Step, ...]:
        """The elements' order alone, whatever the shape."""
        return _merged([step for axis in self.axes for step in axis])

    def transpose(self, *order: int) -> "Strides":
        return Strides(tuple(self.axes[axis] for axis in order))

    def expand(self, sizes: Sizes) -> "Strides":
        """An axis must already have its size, or have one element."""
        axes = [()] * (len(sizes) - len(self.axes)) + list(self.axes)
        return Strides(tuple(a or _merged([(n, 0)]) for a, n in zip(axes, sizes, strict=True)))

    def reshape(self, sizes: Sequence[Size]) -> "Strides | None":
        """None if an axis would end in the middle of a step, for some open size."""
        steps = list(self.order)
        axes: list[tuple[Step, ...]] = []
        for size in reversed(sizes):
            axis: list[Step] = []
            while size != 1:
                if not steps:
                    return None
                count, distance = steps.pop()
                if (rest := quotient(size, count)) is not None:
                    axis.insert(0, (count, distance))
                    size = rest
                elif (left := quotient(count, size)) is not None:
                    axis.insert(0, (size, distance))
                    steps.append((left, product([distance, size])))
                    size = 1
                else:
                    return None
            axes.insert(0, tuple(axis))
        return None if steps else Strides(tuple(axes))

    def after(self, view: View, node: NodeProto) -> "Strides | None":
        """Once a node has moved the elements. Any op but those of ``MOVES`` leaves them be."""
        sizes = view.sizes.get(node.output[0])
        if sizes is None:
            return None
        if node.op_type == "Transpose":
            return self.transpose(*permutation(node, len(sizes)))
        if node.op_type == "Expand":
            expanded = self.expand(sizes)
            counts = tuple(product(count for count, _ in axis) for axis in expanded.axes)
            return expanded if counts == sizes else None
        return self.reshape(sizes)


def _merged(steps: Sequence[Step]) -> tuple[Step, ...]:
    merged: list[Step] = []
    for count, distance in steps:
        if merged and count != 1 and merged[-1][1] == product([count, distance]):
            merged[-1] = (product([merged[-1][0], count]), distance)
        elif count != 1:
            merged.append((count, distance))
    return tuple(merged)


def permutation(transpose: NodeProto, rank: int) -> list[int]:
    return list(attribute(transpose, "perm", range(rank - 1, -1, -1)))


def through(view: View, source: str, chain: Sequence[NodeProto]) -> Strides | None:
    """Where the result of a chain of nodes lies in the tensor that it starts from."""
    strides = Strides.of(view.sizes[source]) if source in view.sizes else None
    for node in chain:
        strides = strides and strides.after(view, node)
    return strides


def moves_before(view: View, tensor: str) -> Iterator[tuple[str, list[NodeProto]]]:
    """The tensor, then each that it is moved from, with the nodes between, which serve it alone."""
    chain: list[NodeProto] = []
    yield tensor, chain
    while node := view.feeding(tensor, *MOVES):
        tensor, chain = node.input[0], [node, *chain]
        yield tensor, chain


def moves_after(view: View, tensor: str) -> Iterator[tuple[str, list[NodeProto]]]:
    """The tensor, then each that it is moved to, with the nodes between."""
    chain: list[NodeProto] = []
    yield tensor, chain
    while (node := view.only_reader(tensor, *MOVES)) and node.input[0] == tensor:
        tensor, chain = node.output[0], [*chain, node]
        yield tensor, chain
