"""Places in the user's code: the one that stands for several nodes, and the paths of modules."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

from otxgraph.model import ops
from otxgraph.model.graph import Node, Place

# The 3 of layers.3 or block_3, which counts repeats, and not that of fc3.
_INDEX = re.compile(r"((?<![^\W_])\d+|\*)")
_DEEPEST = 32


def place_of(nodes: Iterable[Node]) -> Place:
    """The place of their matrix product or convolution, else the one that most of them have.

    Give it nodes of the file's graph. ``Lineage.place`` does so for the nodes of any level.
    """
    found = list(nodes)
    known = [node for node in found if node.source] or [node for node in found if node.scope]
    main = [node for node in known if node.op in ops.ANCHORS or node.op in ops.HEAVY] or known
    # A tie goes to the last: to a Gelu, and not to the Add of its bias.
    places = Counter(node.place for node in reversed(main))
    return max(places, key=places.__getitem__, default=Place())


def module_path(scope: str) -> list[str]:
    """The modules from the outermost in. An index stays with its list, as in ``layer.0``."""
    # The dynamo exporter writes encoder.layer.0.dense where the other has slashes.
    steps = scope.split("/") if "/" in scope else re.split(r"\.(?![\d*])", scope)
    return [step for step in steps if step][:_DEEPEST]


def module_holding(scopes: Sequence[str]) -> str:
    """The innermost module that holds them all."""
    paths = zip(*map(module_path, scopes), strict=False)
    shared = takewhile(lambda steps: len(set(steps)) == 1, paths)
    return ("/" if "/" in scopes[0] else ".").join(steps[0] for steps in shared)


def place_around(nodes: Sequence[Node]) -> Place | None:
    """Where their matrix products are in several modules, the module that holds those."""
    scopes = list({n.scope for n in nodes if n.scope and n.op in ops.ANCHORS | ops.HEAVY})
    if len(scopes) < 2 or not (scope := module_holding(scopes)):
        return None
    own = [node for node in nodes if node.scope == scope]
    return place_of(own) if own else Place(scope)


def without_indexes(name: str) -> tuple[str, ...]:
    """What the names of a layer's repeats have in common."""
    return tuple(_INDEX.split(name)[::2])


def shared_name(names: Sequence[str]) -> str:
    """One name for repeats that differ only in their indexes, with ``*`` where they do."""
    pieces = zip(*map(_INDEX.split, names), strict=True)
    return "".join(piece[0] if len(set(piece)) == 1 else "*" for piece in pieces)
