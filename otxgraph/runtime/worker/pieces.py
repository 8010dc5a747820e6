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


def record(
    specs: dict[int, Any], plan: dict[str, Any], feed: dict[str, Any], draws: dict[str, Any]
) -> dict[str, Any]:
    """Run a plan once, and save the values that have no planned place.

    Args:
        draws: The results of random ops so far, by their piece and shapes.

    Returns:
        The type, shape and bytes of each tensor that has one.
    """
    calls, kept, found = plan["calls"], dict(feed), {}
    live: dict[str, Any] = {}
    last_use = {name: turn for turn, call in enumerate(calls) for name in call["inputs"].values()}
    for turn, call in enumerate(calls):
        spec, wanted = specs[call["piece"]], {**call["outputs"], **call["recorded"]}
        given = {own: live.get(name, kept.get(name)) for own, name in call["inputs"].items()}
        results = {}
        if wanted:
            session = _open(_unpacked(spec), call["declaration"].tobytes())
            values = session.run(list(wanted), {**given, **dict.fromkeys(call["pads"], _PAD)})
            results = dict(zip(wanted, values))
        if call["random"]:  # Both graphs get the same draw, and so the same shapes.
            like = repr([spec["path"], [(own, value.shape) for own, value in results.items()]])
            results = draws.setdefault(like, results)
        kept.update({name: results[own] for own, name in call["recorded"].items()})
        for own, name in call["outputs"].items():
            found[name] = [results[own].dtype.name, results[own].shape, results[own].nbytes]
            live[name] = results[own]
        for name in (*call["inputs"].values(), *call["outputs"].values()):
            if last_use.get(name, 0) <= turn:
                live.pop(name, None)
    np.savez(plan["values"], *kept.values(), names=np.array(list(kept), str))
    return found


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
        self._plans = [self._bind(plan) for plan in plans]

    def _bind(self, plan: dict[str, Any]) -> list[tuple[Any, Any]]:
        with np.load(plan["values"]) as file:
            kept = {name: file[f"arr_{i}"] for i, name in enumerate(file["names"].tolist())}
        pad, result = np.zeros(1, np.float32), np.zeros(1, np.float32)
        self._values += [kept, pad, result]

        def place(name: str) -> tuple[Any, ...]:
            dtype, shape, offset = plan["places"][name]
            return "cpu", 0, np.dtype(dtype).type, shape, self._start + offset

        calls = []
        for call in plan["calls"]:
            session = self._sessions[call["piece"]]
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
