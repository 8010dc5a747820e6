"""Sessions in a page of the browser. Only these two classes call page.js."""

import base64
import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import Struct

from otxgraph.browser.chromium import Browser, Page
from otxgraph.browser.logs import read_profile
from otxgraph.browser.server import Server
from otxgraph.browser.specs import NUMERIC_TYPES, OrtSpec, PageSpec
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.session import Runs, Session, SessionProfile, Values

# The browser compiles hot wasm a second time, in the background, and runs slower until then.
_WARM_RUNS, _WARM_US, _MAX_WARM_RUNS = 3, 100_000, 500
_CALL_US = 500_000  # Long series are split, so that only a stuck page passes the timeout.
_WASM_BYTES = 3e9  # Of the 4 GB that wasm can address.
_NOTHING = type(None)

_Reply = TypeVar("_Reply")


class Build(Struct):
    """What a session's framework says of itself. TensorFlow.js adds its inputs' ``shapes``."""

    version: str | None = None
    threads: int | None = None
    shapes: list[list[int]] = []


class Device(Struct):
    """The GPU behind a backend. ``fallback`` is WebGPU's word for a software one."""

    name: str
    fallback: bool | None = None


class _Output(Struct):
    name: str
    type: str
    dims: list[int]
    strings: list[str] = []
    base64: str = ""


class BrowserSession(Session):
    """A session of onnxruntime-web or of TensorFlow.js.

    Attributes:
        printed: Once it is closed, the lines of its profiler, among whatever else it printed.
    """

    def __init__(self, page: Page, key: int, spec: PageSpec, scratch: Path) -> None:
        self._page, self._key, self._spec, self._scratch = page, key, spec, scratch
        self._latest_us = math.inf
        self._closed = False
        self.printed = ""
        self.build = page.call("open", Build, key=key, spec=spec)

    def run(self) -> Values:
        """Packed types, which numpy lacks, are left out."""
        self.runs += 1
        found: Values = {}
        for output in self._run("outputs", list[_Output]):
            if output.type == "string":
                found[output.name] = np.array(output.strings, object).reshape(output.dims)
            elif output.type in NUMERIC_TYPES:
                flat = np.frombuffer(base64.b64decode(output.base64), output.type)
                found[output.name] = flat.reshape(output.dims)
        return found

    def time(self, runs: int) -> Runs:
        samples: list[float] = []
        while len(samples) < runs:
            some = min(runs - len(samples), max(1, int(_CALL_US / self._latest_us)))
            samples += self._run("time", list[float], runs=some)
            self._latest_us = min(samples[-3:])
        self.runs += runs
        return Runs(samples)

    def warm_up(self, max_runs: float = math.inf) -> float:
        self.time(_WARM_RUNS)
        wanted = int(min(_WARM_US / self._latest_us, _MAX_WARM_RUNS, max_runs))
        self.time(max(wanted - _WARM_RUNS, 0))
        return self._latest_us

    def start_gpu_log(self) -> None:
        """Have ``printed`` hold the GPU profiler's lines for the runs from now on."""
        self._run("watch", _NOTHING)

    def end_profile(self) -> SessionProfile:
        self.close()
        return SessionProfile(lambda: read_profile(self.printed, self._scratch))

    def close(self) -> None:
        if self._closed:
            return
        page, spec, self._closed = self._page, self._spec, True
        page.printed.clear()
        self.printed = self._run("close", str)
        if isinstance(spec, OrtSpec) and spec.profiled and spec.runtime.in_worker:
            # A worker's console reaches us on its own time.
            for _ in range(600):
                if "]" in page.printed[-5:]:
                    break
                page.call("pause", _NOTHING, ms=50)
            self.printed = "\n".join([self.printed, *page.printed])

    def _run(self, function: str, returns: type[_Reply], **arguments: object) -> _Reply:
        try:
            return self._page.call(function, returns, key=self._key, **arguments)
        except WorkerError as error:
            error.stage = "run"
            raise


class PageHost:
    """One page at a time, opened when it is first needed and closed at the end of a ``with``.

    Args:
        timeout: Seconds after which a silent page counts as hung.
        folder: For temporary files.
        native: The runner of the ONNX model, which knows this machine's memory.
    """

    def __init__(
        self, browser: Browser, server: Server, timeout: float, folder: Path, native: Runner | None
    ) -> None:
        self._browser, self._server, self._timeout, self._native = browser, server, timeout, native
        self._scratch = folder / "printed.json"
        self._page: Page | None = None
        self._closing = ExitStack()
        self._opened = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        self._page = None
        self._closing.close()

    def wait_until_ready(self) -> None:
        self._current_page()

    def open(self, spec: PageSpec, feed: Mapping[str, Any] | None = None) -> BrowserSession:
        """The page downloads the inputs that ``spec`` names, so it takes no ``feed``."""
        self._opened += 1
        return BrowserSession(self._current_page(), self._opened, spec, self._scratch)

    def fits(self, weight_bytes: int) -> bool:
        # A session may hold its weights twice: as they are, and packed.
        in_wasm = 2 * weight_bytes < _WASM_BYTES
        return in_wasm and (self._native is None or self._native.fits(weight_bytes))

    def device(self, backend: str) -> Device:
        """The GPU of webgl or webgpu. Raises WorkerError if the browser lacks that backend."""
        return self._current_page().call("device", Device, backend=backend)

    def complaints(self) -> list[str]:
        """The warnings and errors that were printed in this page."""
        return self._current_page().call("complaints", list[str])

    def _current_page(self) -> Page:
        if self._page is None:
            opening = self._browser.page(self._server, self._timeout)
            self._page = self._closing.enter_context(opening)
        return self._page
