"""Running and timing an InferenceSession."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

from . import pool
from .cuda import uses_graph
from .memory import resident_bytes
from .sessions import NVIDIA, create
from .values import is_raw, ort_value
from .waits import Waits, thread_ids
from .wire import RawTensor

_WATCH_S = 0.01


def _peak_bytes() -> int:
    return resident_bytes()[1] or 0


class TimedSession:
    """A session, and the inputs that it is timed on."""

    def __init__(self, spec: dict[str, Any], feed: dict[str, Any] | None) -> None:
        resident, peak = resident_bytes()
        self.bytes_before = resident or peak
        others, start = thread_ids(), time.perf_counter_ns()
        self.session = create(spec)
        self.load_us = (time.perf_counter_ns() - start) / 1000
        self._pool = thread_ids() - others | (pool.threads or set())
        self._serial = spec["provider"] == "CPUExecutionProvider" and not self._pool
        self.feed = feed
        if feed is not None:
            self._bind(spec, feed)

    def _bind(self, spec: dict[str, Any], feed: dict[str, Any]) -> None:
        self._names = [output.name for output in self.session.get_outputs()]
        types = [output.type for output in self.session.get_outputs()]
        self._raw_outputs = any(map(is_raw, types))
        self._feed = {
            name: ort_value(value) if self._raw_outputs or isinstance(value, RawTensor) else value
            for name, value in feed.items()
        }
        self._binding = None
        types += [value.type for value in self.session.get_inputs()]
        plain = all(kind.startswith("tensor(") and "string" not in kind for kind in types)
        if spec["provider"] in NVIDIA and plain:
            self._device = int(spec["provider_options"].get("device_id", 0))
            # A CUDA graph replays into the addresses that it captured.
            self._fixed_outputs = uses_graph(spec["provider_options"])
            self._without_waiting = ort.RunOptions()
            self._without_waiting.add_run_config_entry(
                "disable_synchronize_execution_providers", "1"
            )
            self._binding = self.session.io_binding()
            for name, value in self._feed.items():
                # Binding copies each input, once, to the device of the node that reads it.
                if isinstance(value, np.ndarray):
                    self._binding.bind_cpu_input(name, value)
                else:
                    self._binding.bind_ortvalue_input(name, value)
            self._binding.synchronize_inputs()
            self._bind_outputs(self._binding)

    def _bind_outputs(self, binding: Any) -> None:
        binding.clear_binding_outputs()
        for name in self._names:
            binding.bind_output(name, "cuda", self._device)

    def time_with_waits(
        self, runs: int
    ) -> tuple[list[tuple[float, float | None]], list[float], bool]:
        """:meth:`time`, each run's wait for a core, and whether one thread does all the work."""
        watch = Waits(self._pool)
        waited: list[float] = []
        return self.time(runs, lambda us: waited.append(watch.lap_us(us))), waited, self._serial

    def time_within(self, more_bytes: int) -> float | None:
        """One run, or None if it was stopped for raising the peak memory this much."""
        options, done, limit = ort.RunOptions(), threading.Event(), _peak_bytes() + more_bytes

        def watch() -> None:
            while not done.wait(_WATCH_S):
                options.terminate = _peak_bytes() > limit

        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter_ns()
        try:
            run = self.session.run_with_ort_values if self._raw_outputs else self.session.run
            run(self._names, self._feed, options)
        except Exception:  # ORT's exception classes share no base.
            if options.terminate:
                return None
            raise
        finally:
            done.set()
        return (time.perf_counter_ns() - start) / 1000

    def time(
        self, runs: int, after_each: Callable[[float], None] = lambda us: None
    ) -> list[tuple[float, float | None]]:
        """Microseconds until each run was finished and, on a GPU, until it was all launched."""
        session, binding = self.session, self._binding
        run = session.run_with_ort_values if self._raw_outputs else session.run
        samples = []
        gc.disable()
        try:
            for _ in range(runs):
                if binding is not None and not self._fixed_outputs:
                    self._bind_outputs(binding)  # A kept output would fix its shape for good.
                start = time.perf_counter_ns()
                launched = None
                if binding is None:
                    run(self._names, self._feed)
                else:
                    session.run_with_iobinding(binding, self._without_waiting)
                    launched = (time.perf_counter_ns() - start) / 1000
                    binding.synchronize_outputs()
                samples.append(((time.perf_counter_ns() - start) / 1000, launched))
                after_each(samples[-1][0])
        finally:
            gc.enable()
        return samples
