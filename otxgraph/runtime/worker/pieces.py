"""Running a graph as a sequence of small sessions, and timing each.

A *plan* is what :class:`otxgraph.runtime.pieces.session.Pieces` makes of one graph.
"""

from __future__ import annotations

import functools
import gc
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from .sessions import create

_PAGE_BYTES = 4096
_PAD = np.zeros(1, np.float32)


@functools.cache
def _share_arena() -> None:
    """So that the kernels of all pieces reuse the same scratch memory, as a model's do."""
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    ort.create_and_register_allocator(
        ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT), None
    )


def _open(spec: dict[str, Any], more: bytes = b"") -> Any:
    _share_arena()
    return create({**spec, "path": Path(spec["path"]).read_bytes() + more})


class _Recording:
    """One run of a graph, call by call.

    Attributes:
        found: The type, shape and bytes of each tensor that has a planned place.
    """

    def __init__(self, side: dict[str, Any]) -> None:
        self.found: dict[str, Any] = {}
        self._file, self._kept = side["values"], dict(side["feed"])
        self._live: dict[str, Any] = {}
        calls = enumerate(side["calls"])
        self._last_use = {name: turn for turn, call in calls for name in call["inputs"].values()}

    def feed(self, call: dict[str, Any]) -> dict[str, Any]:
        given = {own: self._live.get(n, self._kept.get(n)) for own, n in call["inputs"].items()}
        return {**given, **dict.fromkeys(call["pads"], _PAD)}

    def add(self, turn: int, call: dict[str, Any], results: dict[str, Any]) -> None:
        self._kept.update({name: results[own] for own, name in call["recorded"].items()})
        for own, name in call["outputs"].items():
            self.found[name] = [results[own].dtype.name, results[own].shape, results[own].nbytes]
            self._live[name] = results[own]
        for name in (*call["inputs"].values(), *call["outputs"].values()):
            if self._last_use.get(name, 0) <= turn:
                self._live.pop(name, None)

    def save(self) -> None:
        np.savez(self._file, *self._kept.values(), names=np.array(list(self._kept), str))


def record(
    specs: dict[int, Any], sides: list[dict[str, Any]], draws: dict[str, Any]
) -> list[dict[str, Any]]:
    """Run both graphs once, and save the values that have no planned place.

    Args:
        draws: The results of random ops so far, by their piece and shapes.

    Returns:
        For each graph, the type, shape and bytes of each tensor that has one.
    """

    @functools.lru_cache(maxsize=1)  # Most pieces are the same on both sides.
    def session(piece: int, declaration: bytes) -> Any:
        return _open(_unpacked(specs[piece]), declaration)

    recordings = [_Recording(side) for side in sides]
    for turn, calls in enumerate(zip(*(side["calls"] for side in sides))):
        for recording, call in zip(recordings, calls):
            results = {}
            if wanted := [*call["outputs"], *call["recorded"]]:
                opened = session(call["piece"], call["declaration"].tobytes())
                results = dict(zip(wanted, opened.run(wanted, recording.feed(call))))
            if call["random"]:  # Both graphs get the same draw, and so the same shapes.
                like = repr(
                    [specs[call["piece"]]["path"], [(n, v.shape) for n, v in results.items()]]
                )
                results = draws.setdefault(like, results)
            recording.add(turn, call, results)
    for recording in recordings:
        recording.save()
    return [recording.found for recording in recordings]


def _recorded(path: str) -> dict[str, Any]:
    with np.load(path) as file:
        return {name: file[f"arr_{i}"] for i, name in enumerate(file["names"].tolist())}


def _unpacked(spec: dict[str, Any]) -> dict[str, Any]:
    return {**spec, "config": {**spec["config"], "session.disable_prepacking": "1"}}


class TimedPieces:
    """The sessions of all pieces, and each plan's bindings to one block of memory."""

    def __init__(self, specs: list[dict[str, Any]], plans: list[dict[str, Any]]) -> None:
        # Where a session lands in memory biases it, so that must differ between processes.
        order = random.sample(range(len(specs)), len(specs))
        self._sessions = {index: _open(specs[index]) for index in order}
        # numpy would ask Linux for huge pages, which ORT's own arena does not get.
        size = max(plan["bytes"] for plan in plans) + _PAGE_BYTES
        self._memory = np.frombuffer(bytearray(size), np.uint8)
        self._start = self._memory.ctypes.data + -self._memory.ctypes.data % _PAGE_BYTES
        self._values: list[Any] = []  # A binding does not keep its arrays alive.
        files = {call["values"] for plan in plans for call in plan["calls"]}
        self._recorded = {path: _recorded(path) for path in files}
        self._plans = [self._bind(plan) for plan in plans]

    def _bind(self, plan: dict[str, Any]) -> list[tuple[Any, Any]]:
        pad, result = np.zeros(1, np.float32), np.zeros(1, np.float32)
        self._values += [pad, result]

        def place(name: str) -> tuple[Any, ...]:
            dtype, shape, offset = plan["places"][name]
            return "cpu", 0, np.dtype(dtype).type, shape, self._start + offset

        calls = []
        for call in plan["calls"]:
            session, kept = self._sessions[call["piece"]], self._recorded[call["values"]]
            binding = session.io_binding()
            for own, name in call["inputs"].items():
                if name in kept:
                    binding.bind_cpu_input(own, kept[name])
                else:
                    binding.bind_input(own, *place(name))
            for own, name in call["outputs"].items():
                binding.bind_output(own, *place(name))
            for own in call["pads"]:
                binding.bind_cpu_input(own, pad)
            binding.bind_output(plan["pad_output"], "cpu", 0, np.float32, [1], result.ctypes.data)
            # The wrappers in Python would double the cost of a call.
            calls.append((session._sess.run_with_iobinding, binding._iobinding))
            self._values.append(binding)
        return calls

    def time(self, plans: list[int]) -> list[Any]:
        """For each of these plans in turn, the microseconds of each of its pieces."""
        clock, marks = time.perf_counter_ns, []
        gc.disable()
        try:
            for plan in plans:
                own = [clock()]
                for run, binding in self._plans[plan]:
                    run(binding, None)
                    own.append(clock())
                marks.append(own)
        finally:
            gc.enable()
        return [np.diff(own) / 1000 for own in marks]
