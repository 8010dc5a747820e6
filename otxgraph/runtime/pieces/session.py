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
from otxgraph.runtime.pieces.files import PAD_OUTPUT, PieceFiles
from otxgraph.runtime.pieces.memory import plan_memory

_numbers = itertools.count()


class Pieces:
    """All comparisons of one job. A piece that several graphs have is loaded once.

    Attributes:
        keys: The name of each comparison.
    """

    def __init__(self, worker: Worker, folder: Path) -> None:
        self._worker = worker
        self._folder = make_directory(folder / f"pieces-{next(_numbers)}")
        self._files = PieceFiles(self._folder)
        self._plans: list[dict[str, Any]] = []
        self.keys: list[str] = []

    @property
    def weight_bytes(self) -> int:
        return self._files.weight_bytes

    def add(
        self,
        key: str,
        graphs: Sequence[ExecutedGraph],
        feeds: Sequence[Mapping[str, Any]],
        pairs: Sequence[Pair],
    ) -> None:
        """Write the pieces of two graphs, and run each graph once to record its values.

        Raises:
            WorkerError: ORT does not load or run a piece.
        """
        plans = []
        for side, calls in enumerate(self._files.write(graphs, pairs)):
            plan: dict[str, Any] = {
                "calls": [vars(call) for call in calls],
                "pad_output": PAD_OUTPUT,
                "values": str(self._folder / f"values-{len(self._plans) + side}.npz"),
            }
            needed = {name for call in calls for name in call.inputs.values()}
            feed = {name: value for name, value in feeds[side].items() if name in needed}
            used = {call.piece: self._files.specs[call.piece] for call in calls}
            found = self._worker.request("record_pieces", specs=used, plan=plan, feed=feed)
            order = [index for pair in pairs for index in pair.sides[side]]
            sizes = {name: size for name, (_, _, size) in found.items()}
            offsets, plan["bytes"] = plan_memory(graphs[side], order, sizes)
            plan["places"] = {name: [*found[name][:2], offsets[name]] for name in found}
            plans.append(plan)
        self._plans += plans
        self.keys.append(key)

    def on(self, worker: Worker) -> "Pieces":
        """The same pieces, for another worker to open."""
        other = copy.copy(self)
        other._worker = worker
        return other

    def open(self) -> None:
        """Load every piece in the worker."""
        self._worker.request("open_pieces", specs=self._files.specs, plans=self._plans)

    def time(self, runs: Sequence[tuple[str, int]]) -> list[NDArray[np.float64]]:
        """Make some runs, each of a comparison's side. Returns the microseconds of each piece."""
        plans = [2 * self.keys.index(key) + side for key, side in runs]
        return list(self._worker.request("time_pieces", plans=plans))

    def close(self) -> None:
        self._worker.request("close_pieces")
