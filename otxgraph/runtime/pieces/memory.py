"""Where ORT would put each large tensor in a run of the whole graph.

Left to itself, a piece copies into fresh memory what the whole model only views, overwrites or
finds warm in the cache, and more so the more nodes it has. So large tensors are bound to the
places that ORT's allocation planner and memory pattern would give them.
"""

from bisect import insort
from collections.abc import Hashable, Mapping, Sequence

from otxgraph.model.ops import RANDOM_OPS
from otxgraph.runtime.pieces.executed import ExecutedGraph, is_branch_result

LARGE_BYTES = 4096
_ALIGNMENT = 256
_VIEWS = frozenset("Identity Reshape Flatten Squeeze Unsqueeze".split())
# The input that a CPU kernel may overwrite with its result. A Conv's fourth is added to it.
_OVERWRITES = {"Conv": 3, "FusedConv": 3} | dict.fromkeys(
    """Relu LeakyRelu Elu Selu Celu HardSigmoid Sigmoid Softplus Softsign Tanh ThresholdedRelu
    Clip Cast ScatterElements""".split(),
    0,
)
_Order = Sequence[tuple[ExecutedGraph, int]]  # Nodes as they run, each by its graph and index.


def bound_tensors(graph: ExecutedGraph) -> set[str]:
    """The large tensors that pieces write to planned places.

    Any other value that a piece needs is recorded once, and then given to it as it was. That
    includes random numbers, which may decide shapes, and views of what is not planned.
    """
    found: set[str] = set()
    for node in graph.scope.nodes:
        is_view = node.op_type in _VIEWS and node.input[0] not in found
        if not is_view and node.op_type not in RANDOM_OPS:
            found.update(name for name in node.output if graph.size_bytes(name) >= LARGE_BYTES)
    return found


def plan_memory(order: _Order, sizes: Mapping[str, int]) -> tuple[dict[str, int], int]:
    """The offset of each tensor of ``sizes`` in one block of memory, and the block's size."""
    buffer_of, last_use = _share_buffers(order, sizes)
    offsets: dict[str, int] = {}
    live: list[tuple[int, int, str]] = []
    total = 0
    outputs = []  # The caller keeps them, so they are no part of the pattern.
    for turn, (graph, index) in enumerate(order):
        for name in graph.scope.nodes[index].output:
            if buffer_of.get(name) != name:
                continue
            if name in graph.scope.outputs:
                outputs.append(name)
            else:
                size = _aligned(sizes[name])
                offsets[name] = _best_fit(live, size)
                insort(live, (offsets[name], offsets[name] + size, name))
                total = max(total, offsets[name] + size)
        live = [block for block in live if last_use[block[2]] > turn]
    for name in outputs:
        offsets[name], total = total, total + _aligned(sizes[name])
    return {name: offsets[buffer] for name, buffer in buffer_of.items()}, total


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _best_fit(live: list[tuple[int, int, str]], size: int) -> int:
    """The start of the smallest gap that is large enough, or else the end of the last block."""
    gaps, end = [], 0
    for start, stop, _ in live:
        if start - end >= size:
            gaps.append((start - end, end))
        end = stop
    return min(gaps)[1] if gaps else end


def _share_buffers(
    order: _Order, sizes: Mapping[str, int]
) -> tuple[dict[str, str], dict[str, int]]:
    """For each tensor, the first that has its buffer; and the last turn that needs each buffer."""
    needed = {n: turn for turn, (graph, i) in enumerate(order) for n in graph.scope.reads[i]}
    for graph in {graph for graph, _ in order}:
        needed |= dict.fromkeys(graph.scope.outputs, len(order))
    shapes = {n: graph.inferred.get(n) for graph, i in order for n in graph.scope.nodes[i].output}
    buffer_of: dict[str, str] = {}
    last_use: dict[str, int] = {}
    free: dict[Hashable, list[str]] = {}

    def like(name: str) -> Hashable:
        """ORT reuses a buffer only where shape inference proves that it fits."""
        shape = shapes[name]
        return name if shape is None or None in shape else (shape, sizes[name])

    for turn, (graph, index) in enumerate(order):
        scope, node = graph.scope, graph.scope.nodes[index]
        for slot, name in enumerate(node.output):
            if name not in sizes:
                continue
            position = 0 if node.op_type in _VIEWS else _OVERWRITES.get(node.op_type, -1)
            source = node.input[position] if not slot and 0 <= position < len(node.input) else ""
            buffer = name
            if name in scope.outputs and not is_branch_result(node):
                pass
            elif source in buffer_of and (
                node.op_type in _VIEWS
                or (last_use[buffer_of[source]] == turn and like(source) == like(name))
            ):
                buffer = buffer_of[source]
            elif free.get(like(name)):
                buffer = free[like(name)].pop()
            buffer_of[name] = buffer
            last_use[buffer] = max(last_use.get(buffer, turn), needed.get(name, turn))
        touched = (buffer_of[n] for n in (*scope.reads[index], *node.output) if n in buffer_of)
        for buffer in dict.fromkeys(touched):
            if last_use[buffer] == turn:
                free.setdefault(like(buffer), []).append(buffer)
    return buffer_of, last_use
