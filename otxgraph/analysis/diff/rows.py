"""What ``diff`` finds, as the rows of its JSON."""

from collections.abc import Sequence
from typing import Self

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from otxgraph.analysis.diff.dropped import FateKind
from otxgraph.analysis.diff.rewrites import Evidence, Rewrite
from otxgraph.analysis.rows import EnvironmentRow, NodeRow
from otxgraph.capture.records import Failure
from otxgraph.common.rows import Result, Row
from otxgraph.model.graph import Place, SourceLine


class PlacedRow(Row, frozen=True, kw_only=True):
    """A row that names the class and the line of Python behind it, as a ``Place`` does."""

    module_class: str = ""
    source: SourceLine | None = None

    def at(self, place: Place) -> Self:
        return replace(self, module_class=place.module_class, source=place.source)


class LevelRow(Row, frozen=True):
    level: str
    nodes: int


class RewriteRow(PlacedRow, frozen=True):
    """A :class:`Rewrite` as JSON shows it."""

    level: str
    kind: str
    optimizers: list[str]
    scope: str
    before: Sequence[NodeRow]
    after: Sequence[NodeRow]
    shared: list[NodeRow]
    evidence: Evidence
    certain: bool

    @classmethod
    def of(cls, rewrite: Rewrite) -> Self:
        heading = rewrite.level, rewrite.kind, list(rewrite.optimizers), rewrite.scope
        sides = rewrite.before, rewrite.after, rewrite.shared
        before, after, shared = (list(map(NodeRow.of, nodes)) for nodes in sides)
        return cls(*heading, before, after, shared, rewrite.evidence, rewrite.certain)


class ChangeRow(Row, frozen=True):
    """What one level did to a node. ``rewrite`` indexes the rewrites, and is None on loading."""

    level: str
    fate: FateKind
    optimizers: list[str]
    into: list[str]
    detail: str
    rewrite: int | None
    evidence: Evidence
    certain: bool


class InsertionRow(Row, frozen=True):
    """Why a node is there that does no earlier node's work."""

    level: str
    optimizers: list[str]
    reason: str


class ScopedNodeRow(NodeRow, frozen=True):
    """``original_name`` is given only where the file's name was empty or taken."""

    scope: str
    original_name: str | UnsetType

    @property
    def name_in_file(self) -> str:
        return self.name if self.original_name is UNSET else self.original_name


class FateRow(ScopedNodeRow, frozen=True):
    """A node of the file: its first change, all its changes, and the nodes that it went into."""

    fate: FateKind
    level: str | None
    optimizers: list[str]
    into: list[str]
    steps: list[ChangeRow]


class ExecutedRow(ScopedNodeRow, frozen=True):
    """A node of the last graph: the file's nodes whose work it does, or why it was inserted."""

    origins: list[str]
    inserted: InsertionRow | None


class MatchRow(ScopedNodeRow, frozen=True):
    level: str


class NodeLineageRow(Row, frozen=True):
    """The nodes that a name means, and the file's and the executed nodes linked with them."""

    query: str
    matches: list[MatchRow]
    nodes: list[FateRow]
    executed: list[ExecutedRow]


class LineageRow(Row, frozen=True):
    """Every node from ``start`` to ``level`` and back. ``unexplained`` ones have no way back."""

    start: str
    level: str
    nodes: list[FateRow]
    executed: list[ExecutedRow]
    loading: list[RewriteRow]
    unexplained: list[str]


class DiffResult(Result, frozen=True, kw_only=True):
    """``other`` is the second of two files. ``node`` is there only with ``--node``."""

    model: str
    other: str | None
    file_nodes: int
    environment: EnvironmentRow
    levels: Sequence[LevelRow]
    rewrites: Sequence[RewriteRow]
    lineage: LineageRow
    failure: Failure | None
    node: NodeLineageRow | UnsetType = UNSET
