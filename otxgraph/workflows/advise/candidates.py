"""The model and the session that a set of changes gives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

from onnx import ModelProto

from otxgraph.analysis.choice import CATALOGUE, Change
from otxgraph.capture.records import CPU
from otxgraph.fusions.editor import Editor
from otxgraph.fusions.remedies import apply_fixes
from otxgraph.fusions.replacements import Replacement, apply_replacements
from otxgraph.fusions.rewrites import STAGES, Match, apply_matches, find_matches
from otxgraph.fusions.site import Fix, session_changes
from otxgraph.model.graph import Node
from otxgraph.model.protos import nested
from otxgraph.model.seeds import seeded
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.specs import SessionSpec

_MODELS_KEPT = 8
# ORT names a node in NCHWc after the tensor that it stands for.
_NCHWC_SUFFIX = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")

_Built = tuple[ModelProto, tuple[Change, ...]]


@dataclass(eq=False)
class Candidate:
    """A changed copy of the model. ``changes`` are those that could be applied to it."""

    key: str
    changes: tuple[Change, ...]
    model: ModelProto
    spec: SessionSpec

    @property
    def fixes(self) -> tuple[Fix, ...]:
        return fixes_of(self.changes)

    @property
    def is_lossy(self) -> bool:
        return any(change.lossy for change in self.changes)

    @cached_property
    def _producers(self) -> dict[str, str]:
        return {name: node.name for node in nested(self.model.graph.node) for name in node.output}

    def nodes_behind(self, executed: Node) -> Iterator[str]:
        """Names by which an executed node can be traced to the nodes of this copy."""
        yield executed.name
        tensors = _NCHWC_SUFFIX.sub("", executed.name), *executed.outputs
        yield from filter(None, map(self._producers.get, tensors))


def fixes_of(changes: Iterable[Change]) -> tuple[Fix, ...]:
    return tuple(dict.fromkeys(fix for change in changes for fix in change.fixes))


class Candidates:
    """Applies remedies first, then other tools' sites, and then the catalogue stage by stage.

    A change that an earlier one has taken the nodes of is left out.
    """

    def __init__(self, editor: Editor, feed: Feed) -> None:
        self._editor = editor
        self._shapes = {fed.name: fed.shape for fed in feed.inputs}
        self._file_nodes = {node.name for node in nested(editor.model.graph.node)}
        self._numbers = count(1)
        self._before = lru_cache(_MODELS_KEPT)(self._build_before)
        self._matches = lru_cache(_MODELS_KEPT)(self._find_matches)

    def origins(self, names: Iterable[str]) -> frozenset[str]:
        """The file's nodes after which these were named."""
        found = set()
        for name in names:
            while name and name not in self._file_nodes:
                name = name.rpartition("/")[0]
            found.add(name)
        return frozenset(found - {""})

    def offers(self, changes: Sequence[Change], stage: int) -> list[Change]:
        """The sites of a stage of the catalogue, the likeliest winners first."""
        return [
            Change(match, match.rewrite, CATALOGUE, self.origins(match.nodes), stage)
            for match in self._matches(_earlier(changes, stage), stage)
            if self._editor.provider == CPU or "nchwc" not in match.needs
        ]

    def build(self, kept: Sequence[Change], new: Sequence[Change]) -> Candidate:
        """The new changes take the place of their rivals among those kept.

        Raises:
            ValueError: They cannot be applied.
            TimeoutError: One of ORT's tools did not finish.
        """
        others = (each for each in kept if not any(map(each.rivals, new)))
        model, applied = self._before(tuple(dict.fromkeys([*others, *new])), len(STAGES))
        key = f"candidate-{next(self._numbers)}"
        disabled, config = session_changes(fixes_of(applied))
        spec = self._editor.spec(seeded(model), key, disabled=disabled, config=config)
        return Candidate(key, applied, model, spec)

    def _build_before(self, changes: tuple[Change, ...], stage: int) -> _Built:
        """The model on which a stage of the catalogue is matched."""
        if not stage:
            return self._without_catalogue(changes)
        earlier = _earlier(changes, stage - 1)
        model, applied = self._before(earlier, stage - 1)
        done = set(earlier)
        wanted = {change.edit: change for change in changes if change not in done}
        if not wanted:
            return model, applied
        matches = [match for match in self._matches(earlier, stage - 1) if match in wanted]
        return apply_matches(model, matches), (*applied, *map(wanted.__getitem__, matches))

    def _find_matches(self, changes: tuple[Change, ...], stage: int) -> list[Match]:
        model, _ = self._before(changes, stage)
        return find_matches(model, self._editor.data_folder, STAGES[stage])

    def _without_catalogue(self, changes: tuple[Change, ...]) -> _Built:
        remedies = tuple(change for change in changes if isinstance(change.edit, tuple))
        sites = {c.edit: c for c in changes if isinstance(c.edit, Replacement)}
        if not sites:
            return apply_fixes(self._editor, fixes_of(remedies), self._shapes), remedies
        model, applied = apply_replacements(self._before(remedies, 0)[0], list(sites))
        return model, (*remedies, *map(sites.__getitem__, applied))


def _earlier(changes: Iterable[Change], stage: int) -> tuple[Change, ...]:
    return tuple(c for c in changes if not isinstance(c.edit, Match) or c.stage < stage)
