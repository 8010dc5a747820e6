"""Run as a script: load this folder as a package, and serve requests until the input ends."""

import ctypes
import importlib
import os
import signal
import sys
import types

_PR_SET_PDEATHSIG = 1


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.platform == "linux":
        # Die with the parent even if it is killed outright while ORT hangs.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    # Libraries print; only replies may reach the real standard output.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    package = types.ModuleType("otxgraph_worker")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    importlib.import_module("otxgraph_worker.server").serve(sys.stdin.buffer, replies)


if __name__ == "__main__":
    main()
