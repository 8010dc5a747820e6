"""Pairs of executed graphs in a worker, run piece by piece."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otxgraph.common.files import make_directory
from otxgraph.runtime.client import Worker
from otxgraph.runtime.pieces.cut import Pair
from otxgraph.runtime.pieces.executed import ExecutedGraph
from otxgraph.runtime.pieces.files import PAD_OUTPUT, Call, PieceFiles
from otxgraph.runtime.pieces.memory import plan_memory
from otxgraph.runtime.pieces.stages import sides_between

_numbers = itertools.count()


class Pieces:
    """All comparisons of one job. A piece that several graphs have is loaded once."""

    def __init__(self, worker: Worker, folder: Path) -> None:
        self._worker = worker
        self._folder = make_directory(folder / f"pieces-{next(_numbers)}")
        self._files = PieceFiles(self._folder)
        self._plans: dict[tuple[str, int], dict[str, Any]] = {}

    @property
    def weight_bytes(self) -> int:
        return self._files.weight_bytes

    @property
    def graphs(self) -> list[tuple[str, int]]:
        """Each graph that can be run, by its comparison and how many stages it has had."""
        return list(self._plans)

    def add(
        self,
        key: str,
        graphs: Sequence[ExecutedGraph],
        feeds: Sequence[Mapping[str, Any]],
        pairs: Sequence[Pair],
        stages: Sequence[int],
    ) -> Sequence[int]:
        """Write the pieces of two graphs, and run each graph once to record its values.

        Returns:
            Each pair's stage: all 0 if the pieces of both sides cannot run together.

        Raises:
            WorkerError: ORT does not load or run a piece.
        """
        calls = self._files.write(graphs, pairs)
        files = [str(self._folder / f"values-{len(self._plans)}-{side}.npz") for side in (0, 1)]
        tensors = self._record(calls, feeds, files)

        def plan(sides: Sequence[int]) -> dict[str, Any]:
            own = [(side, calls[side][number]) for number, side in enumerate(sides)]
            found = {n: tensors[side][n] for side, call in own for n in call.outputs.values()}
            order = [(graphs[s], i) for p, s in zip(pairs, sides, strict=True) for i in p.sides[s]]
            offsets, size = plan_memory(order, {name: found[name][2] for name in found})
            return {
                "calls": [vars(call) | {"values": files[side]} for side, call in own],
                "pad_output": PAD_OUTPUT,
                "places": {name: [*found[name][:2], offsets[name]] for name in found},
                "bytes": size,
            }

        def sides_after(done: int) -> list[int] | None:
            both = zip(pairs, stages, strict=True)
            wanted = [[int(stage < done)] if pair.kinds else [1, 0] for pair, stage in both]
            return sides_between(calls, tensors, wanted)

        last = max(stages, default=0)
        between = [sides for done in range(1, last + 1) if (sides := sides_after(done))]
        if len(between) < last:
            between, stages = [], [0] * len(pairs)
        for done, sides in enumerate([[0] * len(pairs), *between, [1] * len(pairs)]):
            self._plans[key, done] = plan(sides)
        return stages

    def _record(
        self, calls: Sequence[Sequence[Call]], feeds: Sequence[Mapping[str, Any]], files: list[str]
    ) -> list[dict[str, Any]]:
        """For each side, the type, shape and bytes of the tensors that get a planned place."""
        sides = []
        for own, feed, file in zip(calls, feeds, files, strict=True):
            needed = {name for call in own for name in call.inputs.values()}
            fed = {name: value for name, value in feed.items() if name in needed}
            sides.append({"calls": [vars(call) for call in own], "feed": fed, "values": file})
        used = {call.piece: self._files.specs[call.piece] for own in calls for call in own}
        return list(self._worker.request("record_pieces", specs=used, sides=sides))

    def on(self, worker: Worker) -> "Pieces":
        """The same pieces, for another worker to open."""
        other = copy.copy(self)
        other._worker = worker
        return other

    def open(self) -> None:
        """Load every piece in the worker."""
        self._worker.request("open_pieces", specs=self._files.specs, plans=[*self._plans.values()])

    def time(self, runs: Sequence[tuple[str, int]]) -> list[NDArray[np.float64]]:
        """Make some runs, each of one of :attr:`graphs`. Returns each piece's microseconds."""
        plans = list(map(self.graphs.index, runs))
        return list(self._worker.request("time_pieces", plans=plans))

    def close(self) -> None:
        self._worker.request("close_pieces")
