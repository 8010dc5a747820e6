"""Finding and starting headless Chromium, with a limit on every wait for it."""

import asyncio
import os
import shlex
import shutil
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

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
START_S, CLOSE_S = 120, 20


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
        self.name = ""

    def __enter__(self) -> Self:
        try:
            from playwright.async_api import async_playwright
        except ImportError:
            raise OtxgraphError("The browser needs playwright. Install 'otxgraph[web]'.") from None
        self._thread.start()
        try:
            self._playwright = self.wait(async_playwright().start(), START_S)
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
        self.quit()
        if self._playwright:
            with suppress(WorkerError):
                self.wait(self._playwright.stop(), CLOSE_S)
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
        self._chromium = self.wait(launching, START_S)
        self.name = f"Chromium {self._chromium.version}"
        # A new window loads the browser's own interface, beside the runs. A blank tab keeps one.
        self._window = self.wait(self._chromium.new_context(), START_S)
        self.wait(self._window.new_page(), START_S)

    def quit(self) -> None:
        """End Chromium. The next tab starts it again."""
        chromium, self._chromium = self._chromium, None
        if chromium:
            with suppress(WorkerError):
                self.wait(chromium.close(), 2 * CLOSE_S)

    def new_tab(self) -> Any:
        """One of playwright's pages: a renderer process of its own, with nothing cached."""
        if not (self._chromium and self._chromium.is_connected()):
            self._launch()
        return self.wait(self._window.new_page(), START_S)
