"""Starting the worker, talking to it, and making sure that it ends."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.common.files import require_room, unwritable
from otxgraph.runtime.inputs.wire import from_wire
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.worker import wire

# What start_new_session does elsewhere: Ctrl-C must not reach a child and look like its crash.
OWN_GROUP: int = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
_BOOT = Path(__file__).parent / "worker" / "boot.py"
_START_TIMEOUT_S = 120.0
# No fault raises these in a process: SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM and SIGXCPU.
_SENT_SIGNALS = (1, 2, 3, 9, 15, 24)
_LOG_PREFIX = re.compile(r"\x1b\[[0-9;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[\w:onnxruntime[^\]]*\] ")
_ERROR_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : (?:Load model from .*? failed:)?")
_SOURCE_LOCATION = re.compile(
    r"\S+\.(?:cc|h|cpp):\d+ (?:\S+ ){0,3}?\S*onnxruntime::\S+?\(.*?\)(?: const)? "
)


def brief(message: str, limit: int = 400) -> str:
    """One of ORT's messages on one line, without its codes and C++ signatures."""
    for noise in (_LOG_PREFIX, _ERROR_PREFIX, _SOURCE_LOCATION):
        message = noise.sub("", message)
    message = " ".join(message.split())
    half = limit // 2
    return message if len(message) <= limit else f"{message[:half]} ... {message[-half:]}"


@dataclasses.dataclass(frozen=True)
class Description:
    """An ORT build, the Python that it runs in, and the number of NVIDIA GPUs that it sees.

    Attributes:
        file: Its ``__init__.py``.
    """

    version: str
    python: str
    providers: list[str]
    levels: list[str]
    gpus: int
    file: str | None = None


class Worker:
    """A process that runs ORT. It starts on first use, and again after a crash or :meth:`kill`.

    Args:
        folder: For its log and any temporary files.
        launcher: A command to run it under, such as a profiler.
        environment: Variables to set for it.

    Attributes:
        timeout: Seconds that a request may take.
        feeds: The inputs of each open session, by its key.
    """

    def __init__(
        self,
        options: RunOptions,
        folder: Path,
        launcher: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        for library in options.custom_ops:
            if not os.path.isfile(library):
                raise OtxgraphError(f"--custom-ops {library}: no such file. Name a shared library.")
        # numpy's own thread pool would compete with the one being timed.
        self._environment = {
            **(environment or {}),
            "OPENBLAS_NUM_THREADS": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder)),
        }
        self.timeout = options.timeout
        self.feeds: dict[int, Mapping[str, Any] | None] = {}
        self._options = options
        self._python = options.python or sys.executable
        self._launcher = list(launcher)
        self._log = folder / f"worker-{uuid.uuid4().hex}.log"
        self._log_start = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._greeted = False
        self._description: Description | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def description(self) -> Description:
        if self._description is None:
            self.wait_until_ready()
        assert self._description
        return self._description

    def create(self, spec: SessionSpec) -> dict[str, str]:
        """Create a session and drop it. Returns its provider's options as they took effect."""
        return dict(self.request("create", spec=spec))

    def bus_id(self, device: int) -> str | None:
        """The PCI address of a GPU, as CUDA numbers them."""
        address: str | None = self.request("bus_id", device=device)
        return address

    def gpu_uuid(self, device: int) -> str | None:
        """The UUID of a GPU or a MIG instance, as CUDA numbers them."""
        found: str | None = self.request("gpu_uuid", device=device)
        return found

    def installed_plugins(self) -> dict[str, str]:
        """The library of each plugin package in its Python, by the provider's name."""
        return dict(self.request("installed_plugins"))

    def register_plugin(self, library: str) -> list[str]:
        """Load a plugin's library. Returns the provider of each device that it offers."""
        return list(self.request("register_plugin", library=library))

    def import_reference(self) -> None:
        """Import ONNX's reference evaluator, which takes a second. It needs our own Python."""
        self.request("import_reference")

    def evaluate_reference(self, path: Path) -> dict[str, Any]:
        """The outputs of a model that has no inputs, by ONNX's reference evaluator."""
        outputs = self.request("evaluate_reference", path=str(path))
        return {name: from_wire(value) for name, value in outputs.items()}

    @contextlib.contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        """Give each request in the block another timeout."""
        usual = self.timeout
        self.timeout = seconds or usual
        try:
            yield
        finally:
            self.timeout = usual

    def request(self, method: str, spec: SessionSpec | None = None, **arguments: Any) -> Any:
        """Call a method of the worker's ``Server``. Only sessions and runners do.

        Raises:
            WorkerError: ORT raised, crashed, or did not answer within the timeout.
            MachineError: The worker was killed, or had no room for its files.
        """
        if spec:
            arguments["spec"] = spec.for_worker()
        written = [self._log, Path(spec.save_to)] if spec and spec.save_to else [self._log]
        try:
            result = self._answer(method, arguments)
        except WorkerError:
            for path in written:
                require_room(path)
            raise
        for path in written if spec else ():
            require_room(path)
        return result

    def _answer(self, method: str, arguments: dict[str, Any]) -> Any:
        self.wait_until_ready()
        return self._exchange(method, arguments, self.timeout)

    def log(self) -> str:
        """What the worker printed during the latest request, ORT's native log included."""
        with self._log.open("rb") as file:
            file.seek(self._log_start)
            # ORT logs in UTF-16 on Windows.
            return file.read().replace(b"\0", b"").decode(errors="replace")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Suspend the process for the block, while another thread waits for its answer."""
        import psutil

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process := self._process:
                    found = psutil.Process(process.pid)
                    found.suspend()
                    stack.enter_context(contextlib.suppress(psutil.NoSuchProcess))
                    stack.callback(found.resume)
            yield

    def interrupt(self) -> None:
        """End the request that another thread waits for."""
        if process := self._process:
            kill_group(process)

    def finish(self) -> None:
        """Let the process end by itself, so that a launcher can write its results."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(self._options.timeout)
        self.kill()

    def kill(self) -> None:
        process, self._process = self._process, None
        self.feeds.clear()
        if process is None:
            return
        kill_group(process)
        process.wait()
        for stream in filter(None, (process.stdin, process.stdout)):
            with contextlib.suppress(OSError):
                stream.close()

    def launch(self) -> subprocess.Popen[bytes]:
        """Start the process without waiting, so that it loads ORT while the caller does more."""
        if self._process:
            return self._process
        self._greeted = False
        try:
            log = self._log.open("ab")
        except OSError as error:
            raise unwritable(self._log, error) from error
        try:
            with log:
                self._process = process = subprocess.Popen(
                    [*self._launcher, self._python, str(_BOOT)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=os.environ | self._environment,
                    start_new_session=True,
                    creationflags=OWN_GROUP,
                )
        except OSError as error:
            raise OtxgraphError(
                f"--python {self._python}: cannot be run ({error.strerror}). "
                "Name a Python executable."
            ) from error
        return process

    def wait_until_ready(self) -> None:
        if self._process and self._greeted:
            return
        flag = f"--python {self._python}"
        self.launch()
        self._greeted = True
        try:
            timeout = max(self._options.timeout, _START_TIMEOUT_S)
            self._description = Description(**self._exchange("describe", {}, timeout))
        except WorkerError as error:
            if self._launcher:
                raise
            raise OtxgraphError(
                f"{flag if self._options.python else self._python}: cannot load ONNX Runtime "
                f"({self._last_words() or error}). Install onnxruntime or onnxruntime-gpu there, "
                "and only one of them."
            ) from error

    def _exchange(self, method: str, arguments: dict[str, Any], timeout: float) -> Any:
        process = self.launch()
        assert process.stdin and process.stdout
        self._log_start = self._log.stat().st_size if self._description else 0
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            kill_group(process)

        watchdog = threading.Timer(timeout, expire)
        watchdog.daemon = True
        try:
            watchdog.start()
            wire.send(process.stdin, [method, arguments])
            reply = wire.receive(process.stdout)
        except (EOFError, OSError) as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            status = process.poll()
            self.kill()
            if expired.is_set():
                message = f"the worker hung for {timeout:g} s and was stopped (see --timeout)"
                raise WorkerError(message, "hang") from error
            raise self._death(status, arguments.get("spec", {}).get("level")) from error
        except BaseException:  # After Ctrl-C, the next request would get this one's reply.
            self.kill()
            raise
        finally:
            watchdog.cancel()
        if "error" in reply:
            raise WorkerError(brief(reply["error"]))
        return reply["result"]

    def _death(self, status: int | None, level: str | None) -> OtxgraphError:
        # A shell between us, as --python may name, passes a signal on as 128 and its number.
        number = -status if status and status < 0 else (status or 0) - 128
        if number in _SENT_SIGNALS and sys.platform != "win32":
            stage = f" while it loaded level {level}" if level else ""
            remedy = "Run it again"
            if number == signal.SIGKILL:
                remedy = "The system does that when memory runs out: free some or use smaller sizes"
            return KilledError(
                f"The process that runs ONNX Runtime was killed from outside{stage} "
                f"(signal {number}), so there is no result. {remedy}."
            )
        message = f"the worker {_ending(status)}"
        return WorkerError(": ".join(filter(None, [message, self._last_words()])), "crash")

    def _last_words(self) -> str:
        lines = [line for line in self.log().splitlines() if "[I:onnx" not in line and brief(line)]
        return brief(lines[-1]) if lines else ""


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a process that was started in a new session, and its children."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _ending(status: int | None) -> str:
    if status is None:
        return "stopped answering"
    if status >= 0:
        return f"crashed with exit status {hex(status) if status > 255 else status}"
    return f"crashed with signal {-status} ({signal.strsignal(-status)})"
