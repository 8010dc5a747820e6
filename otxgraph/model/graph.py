"""An ONNX graph without its weights, as plain records and as NetworkX."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import asdict

if TYPE_CHECKING:
    import networkx as nx

Shape = tuple[int | str | None, ...]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection, which would rescan a large graph many times as it is built."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Tensor(Struct, frozen=True, omit_defaults=True, gc=False):
    """What is known of a value.

    Attributes:
        name: Its name in the file.
        dtype: A NumPy-style name such as ``float32``, or None if unknown.
        shape: Sizes, symbolic names or None per axis; None if the rank is unknown.
        digest: For initializers only: ``data:`` and a hash of the content, or ``file:`` and
            the place of external data, which is never read. ``edit:`` replaces ``data:`` where
            ORT has changed an external weight but kept its name.
        literal: For the output of a Constant node: the digest it would have as an initializer.
    """

    name: str
    dtype: str | None = None
    shape: Shape | None = None
    digest: str | None = None
    literal: str | None = None


class SourceLine(Struct, frozen=True, gc=False):
    """A line of the Python that a model was exported from.

    Attributes:
        file: From its package or project down.
        code: Empty where the exporter did not record it.
    """

    file: str
    line: int
    code: str


class Place(Struct, frozen=True, gc=False):
    """Where in the user's code some nodes were written. What is not known is empty.

    Attributes:
        scope: The exporter's path of the innermost module.
        module_class: The class of the innermost module that is not one of torch's own.
        source: The line of that class that made them, or that called torch's module.
    """

    scope: str = ""
    module_class: str = ""
    source: SourceLine | None = None

    def attributes(self) -> dict[str, Any]:
        """As a vertex of a NetworkX graph has it."""
        source = asdict(self.source) if self.source else None
        return {"scope": self.scope, "module_class": self.module_class, "source": source}


class Node(Struct, frozen=True, omit_defaults=True, gc=False):
    """One operator.

    Attributes:
        name: Unique in the whole model.
        inputs: Keys of ``Graph.tensors``; an omitted optional input is ``""``.
        original_name: The name in the file, where that was empty or already taken.
        scope: With ``module_class`` and ``source``, its :class:`Place`. Nodes that ORT made have
            none of their own: ask the lineage.
        parent: The If, Loop or Scan node whose subgraph holds this node.
        branch: The attribute of ``parent`` that holds that subgraph.
        implicit_inputs: Outer tensors read by this node's subgraphs, and their outputs.
    """

    name: str
    op: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    domain: str = ""
    attributes: dict[str, Any] = {}
    original_name: str | None = None
    scope: str = ""
    parent: str | None = None
    branch: str | None = None
    implicit_inputs: tuple[str, ...] = ()
    module_class: str = ""
    source: SourceLine | None = None

    @property
    def place(self) -> Place:
        return Place(self.scope, self.module_class, self.source)

    @property
    def reads(self) -> list[str]:
        """Every tensor this node depends on."""
        return [tensor for tensor in (*self.inputs, *self.implicit_inputs) if tensor]

    @property
    def writes(self) -> list[str]:
        """Its outputs, without omitted optional ones."""
        return [tensor for tensor in self.outputs if tensor]


class Graph(Struct, omit_defaults=True, dict=True):
    """A model's nodes in file order, each subgraph's just before the node that holds it.

    ``tensors`` is keyed by name. Subgraphs may reuse names, so theirs are keyed
    ``name@parent.branch``. ``has_functions`` says that some nodes may be calls of the model's own
    functions. Treat a graph as read-only: its indexes are cached.
    """

    nodes: list[Node]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]
    has_functions: bool = False

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: index for index, node in enumerate(self.nodes)}

    @cached_property
    def producer(self) -> dict[str, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs if tensor}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.reads):
                found.setdefault(tensor, []).append(node)
        return found

    @cached_property
    @collector_paused()
    def topology(self) -> "nx.DiGraph[int]":
        """An edge from each producer to its consumers, with nothing on them.

        Vertices are positions in ``nodes``: on a large graph, walks by name miss the CPU's cache.
        """
        import networkx as nx

        source = {tensor: i for i, node in enumerate(self.nodes) for tensor in node.outputs}
        source.pop("", None)
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(self.nodes)))
        graph.add_edges_from(
            (source[tensor], index)
            for index, node in enumerate(self.nodes)
            for tensor in node.inputs + node.implicit_inputs
            if tensor in source
        )
        return graph

    def predecessors(self, node: Node) -> list[Node]:
        return [self.producer[tensor] for tensor in node.reads if tensor in self.producer]

    def successors(self, node: Node) -> list[Node]:
        return [other for tensor in node.writes for other in self.consumers.get(tensor, ())]

    @cached_property
    def sorted_nodes(self) -> list[Node]:
        """Producers before their consumers: ``nodes`` itself, in nearly every file.

        In a damaged one, cycles and whatever follows them come last.
        """
        read: set[str] = set()
        for node in self.nodes:
            read.update(node.inputs, node.implicit_inputs)
            read.discard("")
            if not read.isdisjoint(node.outputs):
                break
        else:
            return self.nodes
        import networkx as nx

        order: list[int] = []
        with suppress(nx.NetworkXUnfeasible):
            order += nx.topological_sort(self.topology)
        return [self.nodes[index] for index in dict.fromkeys([*order, *self.topology])]

    def is_constant(self, tensor: str) -> bool:
        return self.tensors[tensor].digest is not None

    @collector_paused()
    def to_networkx(self) -> "nx.MultiDiGraph[str]":
        """One vertex per node and one edge per use of a tensor that a node produces."""
        import networkx as nx

        def describe(key: str) -> dict[str, Any]:
            tensor = self.tensors[key]
            return {"tensor": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape}

        def names(keys: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(key and self.tensors[key].name for key in keys)

        graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
        graph.graph.update(
            inputs={key: describe(key) for key in self.inputs},
            outputs={key: describe(key) for key in self.outputs},
            initializers={key: describe(key) for key in self.tensors if self.is_constant(key)},
            tensors={key: asdict(tensor) for key, tensor in self.tensors.items()},
        )
        for node in self.nodes:
            graph.add_node(
                node.name,
                op=node.op,
                domain=node.domain,
                attributes=dict(node.attributes),
                **node.place.attributes(),
                inputs=names(node.inputs),
                outputs=names(node.outputs),
                original_name=node.name if node.original_name is None else node.original_name,
                parent=node.parent,
                branch=node.branch,
            )
        for node in self.nodes:
            uses = [*enumerate(node.inputs), *((None, key) for key in node.implicit_inputs)]
            for slot, key in uses:
                if key in self.producer:
                    graph.add_edge(self.producer[key].name, node.name, slot=slot, **describe(key))
        return graph
