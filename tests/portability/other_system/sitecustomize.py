"""With this folder on PYTHONPATH, Python on Linux lacks what Windows and macOS lack.

It is loaded by the command and by its workers. Only otxgraph's own code is affected: other
libraries were built for Linux, and need it.
"""

import builtins
import contextlib
import os
import re
import sys
import types

MISSING = {
    "os": """fchmod fork getloadavg getpgid getuid geteuid killpg mkfifo nice posix_fadvise pread
        sched_getaffinity sched_setaffinity sched_yield setsid statvfs symlink sysconf uname wait4
        O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK""",
    "signal": "SIGALRM SIGBUS SIGHUP SIGKILL SIGPIPE SIGQUIT alarm pthread_sigmask setitimer",
    "time": "clock_gettime clock_gettime_ns",
    "sys": "",
}
NO_MODULE = {"fcntl", "grp", "pty", "pwd", "resource", "select", "termios"}
# The worker calls Windows' own libraries, which cannot be imitated, so it plays macOS.
WORKER = "worker/boot.py" in " ".join(sys.orig_argv)
real_import = builtins.__import__


class Without(types.ModuleType):
    def __getattr__(self, name):
        if (self.__name__, name) == ("sys", "platform"):
            return "darwin" if WORKER else "win32"
        if name in MISSING[self.__name__].split():
            raise AttributeError(name)
        return getattr(sys.modules[self.__name__], name)

    def __setattr__(self, name, value):
        setattr(sys.modules[self.__name__], name, value)


def ours(names):
    booting = names.get("__file__", "").endswith("worker/boot.py")
    return booting or names.get("__name__", "").startswith("otxgraph")


def importing(name, names=None, *rest, **more):
    module = real_import(name, names, *rest, **more)
    if not ours(names or {}):
        return module
    if name in NO_MODULE and not (WORKER and name == "resource"):
        raise ModuleNotFoundError(name)
    return Without(name) if name in MISSING else module


def in_use():
    """The files that this process and its children have open or mapped."""
    import psutil

    found = set()
    for process in (psutil.Process(), *psutil.Process().children()):
        with contextlib.suppress(psutil.Error):
            found.update(file.path for file in (*process.open_files(), *process.memory_maps()))
    return found


def caller():
    """The globals of the nearest frame outside the standard library."""
    frame = sys._getframe(1)
    while frame := frame.f_back:
        if frame.f_globals.get("__name__", "").split(".")[0] not in sys.stdlib_module_names:
            return frame.f_globals
    return {}


def audit(event, arguments):
    if event not in ("open", "os.listdir", "os.mkdir", "os.remove", "os.rename"):
        return
    if isinstance(arguments[0], int) or not ours(caller()):
        return
    paths = [os.fsdecode(path) for path in arguments[: 2 if event == "os.rename" else 1]]
    if paths[0].startswith(("/proc/", "/sys/", "/dev/")) and paths[0] != os.devnull:
        raise FileNotFoundError(2, "No such file or directory", paths[0])
    if any(re.search(r'[<>:"|?*\x00-\x1f]', path) for path in paths):
        raise OSError(22, "Windows forbids the name", paths[-1])
    if event in ("os.remove", "os.rename"):
        folder = f"/proc/self/fd/{arguments[-1]}" if arguments[-1] not in (-1, None) else ""
        busy = in_use() & {os.path.realpath(os.path.join(folder, path)) for path in paths}
        if busy:
            # Not the PermissionError of Windows, which a clean-up may swallow.
            raise SystemExit(f"{event} of a file that is in use: {busy}")


builtins.__import__ = importing
sys.addaudithook(audit)
