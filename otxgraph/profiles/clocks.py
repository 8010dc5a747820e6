"""Putting another profiler's launch calls on the clock of an ORT profile.

A profile does not say when it began. But no call on a thread can be under way as a node of that
thread starts or ends, and with some hundred calls only the true offset avoids every such edge.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from otxgraph.common.errors import OtxgraphError
from otxgraph.profiles.events import Recording

_Floats = NDArray[np.float64]
_Indexes = NDArray[np.intp]

_STEP_US = 0.5
_SLACK_US = 1.0  # ORT truncates times to whole microseconds.
_DRIFT = 2e-4  # ORT's clock is the system's, which NTP speeds up and slows down.
_ANCHORS, _NEIGHBOURS, _MAX_CANDIDATES = 12, 400, 2_000_000
_GUESSES, _GUESS_ERROR_US = 12, 4.0
_CHUNK_CALLS, _CHUNK_US, _MAX_OFFSETS = 100, 5_000.0, 100_000
_LONG_NODE_US = 500.0
_MAX_CROSSING = 0.02
# A fit must be this unlikely by chance, as a natural logarithm, since many offsets are tried.
_MIN_EVIDENCE, _MIN_LEAD = 15.0, 5.0
_SHIFTS_US = np.concatenate([np.linspace(-60, -5, 12), np.linspace(5, 60, 12)])


@dataclass(frozen=True)
class Offset:
    """What to add to a call's time, and whether all offsets that fit give it the same node."""

    offset_us: float
    sure: bool


@dataclass
class _Fit:
    """One alignment: each call's offset, node and certainty, and how well they fit together."""

    offsets_us: _Floats
    nodes: _Indexes
    sure: NDArray[np.bool_]
    placed: int = 0
    crossing: int = 0
    evidence: float = 0.0

    def offsets(self) -> list[Offset | None]:
        pairs = zip(self.offsets_us.tolist(), self.sure.tolist(), strict=True)
        return [None if math.isnan(offset) else Offset(offset, sure) for offset, sure in pairs]


def find_offsets(
    profile: Recording, calls: Sequence[tuple[int, float, float]]
) -> list[Offset | None]:
    """An offset for each call, or None for one made before or after the profile's nodes.

    Args:
        calls: The thread, start and duration of each.

    Raises:
        OtxgraphError: No offset fits, or too few calls tell. The message is only the reason.
    """
    found: list[Offset | None] = [None] * len(calls)
    table = np.array(calls, np.float64).reshape(-1, 3)
    for thread, _ in Counter(call[0] for call in calls).most_common():
        own = np.flatnonzero(table[:, 0] == thread)
        own = own[np.argsort(table[own, 1], kind="stable")]
        line = _Timeline(profile, thread, table[own, 1], table[own, 1] + table[own, 2])
        try:
            offsets = line.search().offsets()
        except OtxgraphError:
            # A thread with few calls shares the clock of one that has enough.
            known = [(table[i, 1], each.offset_us) for i, each in enumerate(found) if each]
            if not known:
                raise
            at_us, offset_us = min(known, key=lambda pair: abs(pair[0] - line.starts[0]))
            offsets = line.follow(0, offset_us, at_us).offsets()
        for index, offset in zip(own, offsets, strict=True):
            found[index] = offset
    return found


class _Timeline:
    """One thread, cut into cells at every edge of a node or a run."""

    def __init__(self, profile: Recording, thread: int, starts: _Floats, ends: _Floats) -> None:
        nodes = [node for node in profile.nodes if node.thread == thread]
        spans = np.array([(n.start_us + 0.5, n.start_us + n.duration_us + 1) for n in nodes])
        self.edges = np.unique(spans)
        self.starts, self.ends = starts, ends
        # Cell i lies between edges i - 1 and i. It gets its innermost node's name, as a number.
        names: dict[tuple[str, int | None], int] = {}
        self.cells = np.full(len(self.edges) + 1, -1)
        places = np.searchsorted(self.edges, spans) + 1
        for node, (first, last) in zip(reversed(nodes), places[::-1], strict=True):
            self.cells[first:last] = names.setdefault((node.name, node.slot), len(names))
        self.spans = spans
        runs = [profile.runs[n.run] for n in nodes if n.run is not None] or [(0.0, 0.0)]
        self.first_us = min(float(spans.min()), runs[0][0])
        self.last_us = max(float(spans.max()), runs[-1][1])

    def search(self) -> _Fit:
        """The best alignment, if it is beyond chance."""
        fits: list[_Fit] = []
        for call, guess in self._guesses():
            if not any(abs(fit.offsets_us[call] - guess) < _GUESS_ERROR_US for fit in fits):
                fits.append(self.follow(call, guess, self.starts[call]))
        fits = [fit for fit in fits if fit.crossing <= _MAX_CROSSING * fit.placed]
        if not fits:
            raise OtxgraphError(
                "no offset between the two clocks puts its launches inside the profile's nodes. "
                "Record both in one process"
            )
        best = max(fits, key=lambda fit: fit.evidence)
        if best.evidence < _MIN_EVIDENCE:
            raise OtxgraphError(
                "too few of its launches fall in the profile's nodes to align the two clocks. "
                "Record both in one process, over ten or more inferences"
            )
        for rival in fits:  # One nearly as good makes the calls that it places elsewhere unsure.
            if rival.evidence > best.evidence - _MIN_LEAD:
                best.sure &= best.nodes == rival.nodes
        return best

    def _crossing(
        self, calls: _Indexes | int, offsets: _Floats, slack: float = _SLACK_US
    ) -> NDArray[np.bool_]:
        """Whether calls would be under way at an edge."""
        first = np.searchsorted(self.edges, self.starts[calls] + offsets + slack)
        return np.asarray(np.searchsorted(self.edges, self.ends[calls] + offsets - slack) > first)

    def _cell(self, calls: _Indexes, offsets: _Floats | float) -> _Indexes:
        return np.searchsorted(self.edges, (self.starts[calls] + self.ends[calls]) / 2 + offsets)

    def _guesses(self) -> list[tuple[int, float]]:
        """Try a few calls in every node, and keep the offsets at which their neighbours fit too.

        The best have launches in the most node events.
        """
        found = []
        count = len(self.starts)
        for anchor in {int((turn + 0.5) * count / _ANCHORS) for turn in range(_ANCHORS)}:
            apart = np.abs(self.starts - self.starts[anchor])
            near = np.argsort(apart, kind="stable")[:_NEIGHBOURS]
            offsets = self._candidates(anchor)
            crossed = np.zeros(len(offsets), np.intp)
            for number, call in enumerate(near):
                crossed += self._crossing(call, offsets, _SLACK_US + _DRIFT * apart[call])
                keep = crossed <= number * _MAX_CROSSING / 2
                offsets, crossed = offsets[keep], crossed[keep]
            for stretch in np.split(offsets, np.flatnonzero(np.diff(offsets) > 2 * _STEP_US) + 1):
                if len(stretch):
                    middle = float(stretch[len(stretch) // 2])
                    hits = np.count_nonzero(self.cells[np.unique(self._cell(near, middle))] >= 0)
                    found.append((hits, anchor, middle))
        return [guess[1:] for guess in sorted(found, reverse=True)[:_GUESSES]]

    def _candidates(self, anchor: int) -> _Floats:
        """Offsets that put a call inside a node. A long node says too little about the clock."""
        room = np.diff(self.spans)[:, 0] - (self.ends[anchor] - self.starts[anchor]) + 2 * _SLACK_US
        usable = np.flatnonzero((room >= 0) & (room < _LONG_NODE_US))
        steps = (room[usable] / _STEP_US).astype(int) + 1
        # Of a very long profile, the part that is as far along as the anchor is in the capture.
        centre = (anchor + 0.5) / len(self.starts) * steps.sum()
        chosen = np.abs(steps.cumsum() - centre) < _MAX_CANDIDATES / 2
        usable, steps = usable[chosen], steps[chosen]
        within = np.arange(steps.sum()) - np.repeat(steps.cumsum() - steps, steps)
        first = self.spans[usable, 0] - _SLACK_US - self.starts[anchor]
        return np.sort(np.repeat(first, steps) + within * _STEP_US)

    def follow(self, anchor: int, offset_us: float, at_us: float) -> _Fit:
        """Walk away from the anchor in both directions, with an offset that held at a time."""
        count = len(self.starts)
        fit = _Fit(np.full(count, np.nan), np.full(count, -1), np.zeros(count, np.bool_))
        margin = _DRIFT * np.abs(self.starts - at_us)
        times = self.starts + offset_us
        inside = np.flatnonzero((times > self.first_us - margin) & (times < self.last_us + margin))
        for calls in (inside[inside >= anchor], inside[inside < anchor][::-1]):
            low, high = offset_us - _GUESS_ERROR_US, offset_us + _GUESS_ERROR_US
            known_at = at_us
            while len(calls) and fit.crossing <= _MAX_CROSSING * len(inside):
                chunk = calls[:_CHUNK_CALLS]
                chunk = chunk[np.abs(self.starts[chunk] - self.starts[chunk[0]]) <= _CHUNK_US]
                drift = _DRIFT * abs(self.starts[chunk[-1]] - known_at)
                low, high = self._place(chunk, low - drift, high + drift, fit)
                calls, known_at = calls[len(chunk) :], self.starts[chunk[-1]]
        return fit

    def _place(self, calls: _Indexes, low: float, high: float, fit: _Fit) -> tuple[float, float]:
        """Add calls that are close in time. Returns the range of offsets that suit them."""
        step = max(_STEP_US, (high - low) / _MAX_OFFSETS)
        tried = np.arange(low, high + step, step)[:, None]
        crossed = self._crossing(calls, tried).sum(axis=1)
        offsets = tried[crossed == crossed.min()]
        middle = offsets[len(offsets) // 2]
        clear = ~self._crossing(calls, middle)
        nodes = self.cells[self._cell(calls, offsets)]
        fit.offsets_us[calls], fit.nodes[calls] = middle, nodes[len(offsets) // 2]
        fit.sure[calls] = clear & (nodes == nodes[0]).all(axis=0)
        fit.placed += len(calls)
        fit.crossing += int(crossed.min())
        # How unlikely so good a fit is a little earlier or later, less the luck of many tries.
        chance = self._crossing(calls, middle + _SHIFTS_US[:, None]).mean(axis=0).clip(max=0.9)
        fit.evidence += max(
            -np.log1p(-chance[clear]).sum() - math.log(len(tried) / len(offsets)), 0
        )
        fit.evidence += math.log(_MAX_CROSSING) * int(crossed.min())
        return float(offsets[0, 0]), float(offsets[-1, 0])
