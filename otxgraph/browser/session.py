"""Sessions in a page of the browser. Only these two classes call page.js."""

import base64
import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from otxgraph.browser.chromium import CLOSE_S, START_S, Browser
from otxgraph.browser.server import Server
from otxgraph.browser.spans import read_profile
from otxgraph.browser.specs import NUMERIC_TYPES, OrtSpec, PageSpec
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.client import brief
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.session import Runs, Session, SessionProfile, Values

# The browser compiles hot wasm a second time, in the background, and runs slower until then.
_WARM_RUNS, _WARM_US, _MAX_WARM_RUNS = 3, 100_000, 500
_CALL_US = 500_000  # Long series are split, so that only a stuck page passes the timeout.
_WASM_BYTES = 3e9  # Of the 4 GB that wasm can address.
_PAGE = b'<!doctype html><link rel="icon" href="data:,"><script src="page.js"></script>'
_NOTHING = type(None)

_Reply = TypeVar("_Reply")
_keys = itertools.count()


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

    def __init__(self, page: "PageHost", spec: PageSpec) -> None:
        self._page, self._spec, self._key = page, spec, next(_keys)
        self._latest_us = math.inf
        self._closed = False
        self.printed = ""
        self.build = page.call("open", Build, key=self._key, spec=spec)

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
        return Runs(samples, serial=self.build.threads == 1)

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
        return SessionProfile(lambda: read_profile(self.printed))

    def close(self) -> None:
        if self._closed:
            return
        page, spec, self._closed = self._page, self._spec, True
        page.printed.clear()
        self.printed = self._run("close", str)
        if isinstance(spec, OrtSpec) and spec.profiled and spec.in_worker:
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
        native: The runner of the ONNX model, which knows this machine's memory.

    Attributes:
        complaints: The warnings and errors that its pages have printed.
        printed: What the page's workers wrote to the console. The page keeps its own lines.
    """

    def __init__(
        self, browser: Browser, server: Server, timeout: float, native: Runner | None = None
    ) -> None:
        self.browser, self.server, self._timeout, self._native = browser, server, timeout, native
        self.complaints: list[str] = []
        self.printed: list[str] = []
        self._tab: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        tab, self._tab = self._tab, None
        try:
            if tab:
                self.browser.wait(tab.close(), CLOSE_S)
        except WorkerError:
            self.browser.quit()

    def share_threads(self, specs: object) -> None:
        """A page's sessions always do."""

    def wait_until_ready(self) -> None:
        if self._tab is None:
            script = Path(__file__).with_name("page.js")
            address, _ = self.server.publish({"index.html": _PAGE, script.name: script})
            self._tab = self.browser.new_tab()
            self.browser.wait(self._load(address), START_S)

    def open(self, spec: PageSpec, feed: Mapping[str, Any] | None = None) -> BrowserSession:
        """The page downloads the inputs that ``spec`` names, so it takes no ``feed``."""
        return BrowserSession(self, spec)

    def fits(self, weight_bytes: int) -> bool:
        # A session may hold its weights twice: as they are, and packed.
        in_wasm = 2 * weight_bytes < _WASM_BYTES
        return in_wasm and (self._native is None or self._native.fits(weight_bytes))

    def device(self, backend: str) -> Device:
        """The GPU of webgl or webgpu. Raises WorkerError if the browser lacks that backend."""
        return self.call("device", Device, backend=backend)

    def call(self, function: str, returns: type[_Reply], **arguments: object) -> _Reply:
        """Call page.js. After a WorkerError of any kind but ``error``, :meth:`restart`."""
        self.wait_until_ready()
        given = msgspec.to_builtins(arguments)
        work = self._tab.evaluate("([name, given]) => call(name, given)", [function, given])
        try:
            reply = self.browser.wait(work, self._timeout)
        except WorkerError as error:
            if error.kind == "hang":  # It may be the GPU process, which all pages share.
                self._tab = None
                self.browser.quit()
            raise
        self.complaints += reply["complaints"]
        if "error" in reply:
            raise WorkerError(brief(reply["error"], 300).rstrip("."), reply["kind"])
        return msgspec.convert(reply.get("value"), returns)

    async def _load(self, address: str) -> None:
        self._tab.on("console", lambda message: self.printed.append(message.text))
        await self._tab.goto(address, timeout=0)
