"""How the process ends on a signal, a closed pipe, a lack of memory or disk, or a bug."""

import _thread
import atexit
import errno
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

BAD_INPUT, BUG, CLOSED_PIPE = 2, 70, 141
_WORDS = {"SIGINT": "Interrupted.", "SIGTERM": "Terminated.", "SIGHUP": "Hung up."}
# The system ran out of something or denied access, which is no fault of the code that asked.
_REFUSALS = """ENOSPC EDQUOT EFBIG ENOMEM EAGAIN EMFILE ENFILE EIO EROFS EACCES EPERM ENAMETOOLONG
    ELOOP""".split()
# An impatient user, `timeout` and `uv run` all send a signal twice.
_CLEANUP_S = 5.0
_REPEAT_S = 0.05
_TASK_CALLERS = "otxgraph.tasks.", "otxgraph.cli.task_flags"


class Ending(SystemExit):
    """Unwinds past click and asyncio, and so removes the workers and the temporary files."""

    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(status)
        self.status, self.message = status, message


class _Signals:
    """Turns a signal into an :class:`Ending`, and raises that again if something swallows it.

    A finalizer drops what is raised in it, and so does many a library while it is imported.
    """

    def __init__(self) -> None:
        self.received: Ending | None = None
        self._deaf_until = 0.0
        self._repeated = self._over = False
        self._main_thread = _thread.get_ident()
        for name in _WORDS:
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._handle)
                atexit.register(signal.signal, number, signal.SIG_IGN)
        sys.unraisablehook = self._swallowed

    def _handle(self, number: int, frame: FrameType | None) -> None:
        repeated, self._repeated = self._repeated, False
        # Cleaning up happens while an exception is handled. With none, the command runs on.
        running = not self._over and sys.exception() is None
        if running or (not repeated and time.monotonic() >= self._deaf_until):
            if self.received is None:
                # Not threading, whose locks the interrupted code may hold.
                _thread.start_new_thread(self._repeat, (number,))
            self._deaf_until = time.monotonic() + _CLEANUP_S
            self.received = Ending(128 + number, _WORDS[signal.Signals(number).name])
            raise self.received

    def _repeat(self, number: int) -> None:
        time.sleep(_REPEAT_S)
        while not self._over:
            self._repeated = True
            if sys.platform == "win32":
                signal.raise_signal(number)
            else:  # This also ends a wait of that thread.
                signal.pthread_kill(self._main_thread, number)
            time.sleep(_REPEAT_S)

    def _swallowed(self, lost: "sys.UnraisableHookArgs") -> None:
        if not isinstance(lost.exc_value, Ending):
            sys.__unraisablehook__(lost)

    def ignore(self) -> None:
        self._over = True
        self._deaf_until = time.monotonic() + _CLEANUP_S


def run(command: Callable[[], object]) -> NoReturn:
    """Run the command line and exit. Status 1 is kept for a fault that a command found."""
    signals = _Signals()
    try:
        try:
            command()
        except Ending:
            raise
        except SystemExit as done:
            with printing():
                _flush()
            raise Ending(done.code if isinstance(done.code, int) else 0) from None
        finally:
            signals.ignore()
    except BaseException as error:
        # An extension module turns a signal during its import into an error of its own.
        _end(signals.received or _ending(error))
    sys.exit(0)


@contextmanager
def printing() -> Iterator[None]:
    """For writing to the standard streams. click and rich give a closed pipe status 1."""
    try:
        yield
    except BrokenPipeError:
        raise Ending(CLOSED_PIPE) from None
    except OSError as error:
        problem = f"the output cannot be written ({error.strerror})"
        raise Ending(BAD_INPUT, f"Error: {problem}. Free space or send it elsewhere.") from None


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


def _ending(error: BaseException) -> Ending:
    if isinstance(error, Ending):
        return error
    if isinstance(error, MemoryError):
        return Ending(BAD_INPUT, "Error: out of memory. Free some or use smaller sizes.")
    import traceback

    trace = "".join(traceback.format_exception(error))
    if _raised_by_task([frame for frame, _ in traceback.walk_tb(error.__traceback__)]):
        return Ending(BAD_INPUT, f"{trace}Error: the code of --task raised this. Correct it there.")
    if isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _REFUSALS:
        file = f"{error.filename!r}: " if error.filename else ""
        return Ending(BAD_INPUT, f"Error: {file}{error.strerror}.")
    return Ending(BUG, f"{trace}This is a bug in otxgraph.")


def _raised_by_task(frames: list[FrameType]) -> bool:
    """Whether otxgraph's last call was to a task, and led to code of the user's."""
    import site
    import sysconfig

    packages = *site.getsitepackages(), site.getusersitepackages()
    installed = sysconfig.get_path("stdlib"), *packages
    theirs = False
    for frame in reversed(frames):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] == "otxgraph":
            return theirs and module.startswith(_TASK_CALLERS)
        bases = type(frame.f_locals.get("self")).__mro__
        in_model = any(base.__module__ == "otxgraph.tasks.model" for base in bases)
        file = frame.f_code.co_filename
        # Generated code and extension modules name no file that is here.
        theirs |= in_model or (os.path.isfile(file) and not file.startswith(installed))
    return False


def _end(ending: Ending) -> NoReturn:
    if ending.message and sys.stderr:
        with suppress(OSError):
            print(ending.message, file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, complain, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(ending.status)
