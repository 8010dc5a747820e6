"""Headless Chromium, and pages in it that may fail, crash or hang."""

import asyncio
import os
import shlex
import shutil
import sys
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from otxgraph.browser.server import Server
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.runtime.client import brief

_PROGRAMS = "chromium chromium-browser google-chrome google-chrome-stable chrome microsoft-edge"
# The installers of macOS and Windows leave PATH alone.
_INSTALLED = (
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
    "${ProgramFiles}/Google/Chrome/Application/chrome.exe",
    "${LocalAppData}/Google/Chrome/Application/chrome.exe",
    "${ProgramFiles(x86)}/Microsoft/Edge/Application/msedge.exe",
)
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Use the GPU although headless, and fall back to a software one.
    "--enable-gpu",
    "--enable-unsafe-webgpu",
    "--enable-unsafe-swiftshader",
    "--enable-webgpu-developer-features",  # Otherwise GPU timestamps are rounded to 65 µs.
)
_PAGE = b'<!doctype html><link rel="icon" href="data:,"><script src="page.js"></script>'
_START_S, _CLOSE_S = 120, 20

_Reply = TypeVar("_Reply")


def find_chromium(named: str | None = None) -> str:
    """The program that was named, or set in OTXGRAPH_CHROMIUM, or else the first one found."""
    wanted = named or os.environ.get("OTXGRAPH_CHROMIUM")
    for name in [wanted] if wanted else [*_PROGRAMS.split(), *map(os.path.expandvars, _INSTALLED)]:
        if found := shutil.which(name):
            return found
    problem = f"{wanted}: is not a program" if wanted else "No Chromium is on PATH"
    raise OtxgraphError(f"{problem}. Install one, or name it with --chromium or OTXGRAPH_CHROMIUM.")


def _extra_flags() -> list[str]:
    text = os.environ.get("OTXGRAPH_CHROMIUM_FLAGS", "")
    try:
        # In Windows a backslash separates folders, and escapes nothing.
        return shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)
    except ValueError as error:
        raise OtxgraphError(f"OTXGRAPH_CHROMIUM_FLAGS: {error}. Correct its quoting.") from None


class Browser:
    """Playwright runs on a thread of its own: that bounds every wait, and suits notebooks."""

    def __init__(self, program: str | None = None) -> None:
        self._program = find_chromium(program)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._playwright: Any = None
        self._chromium: Any = None
        self._window: Any = None
        self.version = ""

    def __enter__(self) -> Self:
        try:
            from playwright.async_api import async_playwright
        except ImportError:
            raise OtxgraphError("The browser needs playwright. Install 'otxgraph[web]'.") from None
        self._thread.start()
        try:
            self._playwright = self.wait(async_playwright().start(), _START_S)
            self._launch()
        except BaseException as error:
            self.__exit__()
            if not isinstance(error, WorkerError):
                raise
            raise OtxgraphError(
                f"{self._program} does not start: {error}. Name another with --chromium."
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._quit()
        if self._playwright:
            with suppress(WorkerError):
                self.wait(self._playwright.stop(), _CLOSE_S)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait(self, work: Coroutine[Any, Any, Any], timeout: float) -> Any:
        """The result of one of playwright's calls.

        Raises:
            WorkerError: A ``hang`` after ``timeout`` seconds, or a ``crash``.
        """
        from playwright.async_api import Error

        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(timeout)
        except TimeoutError:
            raise WorkerError(f"the page hung: no answer in {timeout:g} s", "hang") from None
        except Error as error:
            reason = brief(error.message.partition("\n")[0].split(": ", 1)[-1], 200)
            raise WorkerError(f"the browser failed: {reason}", "crash") from error
        finally:
            future.cancel()

    def _launch(self) -> None:
        flags = [*_FLAGS, *_extra_flags()]
        # On a second Ctrl-C playwright would kill Chromium, which then leaves its temporary files.
        launching = self._playwright.chromium.launch(
            executable_path=self._program, args=flags, handle_sigint=False
        )
        self._chromium = self.wait(launching, _START_S)
        self.version = self._chromium.version
        # A new window loads the browser's own interface, beside the runs. A blank tab keeps one.
        self._window = self.wait(self._chromium.new_context(), _START_S)
        self.wait(self._window.new_page(), _START_S)

    def _quit(self) -> None:
        chromium, self._chromium = self._chromium, None
        if chromium:
            with suppress(WorkerError):
                self.wait(chromium.close(), 2 * _CLOSE_S)

    @contextmanager
    def page(self, server: Server, timeout: float) -> Iterator["Page"]:
        """A fresh page: a renderer process of its own, with nothing cached."""
        if not (self._chromium and self._chromium.is_connected()):
            self._launch()
        files: dict[str, Path | bytes] = {"index.html": _PAGE}
        address, _ = server.publish(files | {"page.js": Path(__file__).with_name("page.js")})
        tab = self.wait(self._window.new_page(), _START_S)
        page = Page(self, tab, timeout)
        try:
            self.wait(page.load(address), _START_S)
            yield page
        finally:
            try:
                if not page.hung:
                    self.wait(tab.close(), _CLOSE_S)
            except WorkerError:
                page.hung = True
            if page.hung:  # It may be the GPU process, which all pages share.
                self._quit()


class Page:
    """The functions of page.js.

    Attributes:
        printed: What its workers wrote to the console. The page keeps its own lines.
    """

    def __init__(self, browser: Browser, tab: Any, timeout: float) -> None:
        self._browser, self._tab, self._timeout = browser, tab, timeout
        self.printed: list[str] = []
        self.hung = False

    async def load(self, address: str) -> None:
        self._tab.on("console", lambda message: self.printed.append(message.text))
        await self._tab.goto(address, timeout=0)

    def call(self, function: str, returns: type[_Reply], **arguments: object) -> _Reply:
        """Raises WorkerError. After any kind but ``error``, the page is of no more use."""
        given = msgspec.to_builtins(arguments)
        work = self._tab.evaluate("([name, given]) => call(name, given)", [function, given])
        try:
            reply = self._browser.wait(work, self._timeout)
        except WorkerError as error:
            self.hung = error.kind == "hang"
            raise
        if "error" in reply:
            raise WorkerError(brief(reply["error"], 300).rstrip("."), reply["kind"])
        return msgspec.convert(reply.get("value"), returns)
