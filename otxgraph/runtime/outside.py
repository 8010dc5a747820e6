"""Other tools at work on a model, in a worker of their own, while the job goes on."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import make_directory
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import RunOptions

_NO_TIMEOUT_S = 1e5  # The job ends them, and a timeout would count the pauses too.
_POLL_S = 0.05


@dataclass
class ToolRun:
    """One tool. With neither a ``result`` nor an ``error``, it has not finished."""

    tool: str
    result: Path | None = None
    error: str = ""

    @property
    def is_done(self) -> bool:
        return bool(self.result or self.error)


class OutsideTools:
    """Once entered, runs the ``first`` tools and then every optimizer that our own Python has.

    Attributes:
        runs: Those known so far. It grows while the tools work.
    """

    def __init__(self, source: Path, data_folder: Path, first: Sequence[str] = ()) -> None:
        self._source, self._data_folder = source, data_folder
        self._folder = make_directory(source.parent / "outside")
        self._worker = Worker(RunOptions(timeout=_NO_TIMEOUT_S), self._folder)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._turn = threading.Lock()  # Held while no process may start.
        self._is_stopped = False
        self.runs = [ToolRun(tool) for tool in first]

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_busy(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._is_stopped = True
        while self._thread.is_alive():
            self._worker.interrupt()
            self._thread.join(_POLL_S)

    def wait(self, seconds: float, runs: Sequence[ToolRun] | None = None) -> None:
        """Until these runs, or by default all, are done."""
        for _ in range(int(seconds / _POLL_S)):
            if not self._thread.is_alive() or (runs and all(run.is_done for run in runs)):
                return
            self._thread.join(_POLL_S)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing else may run while something is timed."""
        with self._turn, self._worker.paused():
            yield

    def _work(self) -> None:
        with self._worker:
            with suppress(OtxgraphError):
                self._launch()
                self.runs += map(ToolRun, self._worker.request("outside_optimizers"))
            for number, run in enumerate(self.runs):
                if self._is_stopped:
                    return
                target = self._folder / f"{number}.onnx"
                files = {"source": self._source, "target": target, "data_folder": self._data_folder}
                try:
                    self._launch()
                    paths = {name: str(path) for name, path in files.items()}
                    self._worker.request("transform", None, tool=run.tool, **paths)
                    run.result = target
                except OtxgraphError as error:
                    run.error = "" if self._is_stopped else str(error)

    def _launch(self) -> None:
        with self._turn:
            self._worker.launch()
