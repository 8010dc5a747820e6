"""One warmed inference under Nsight Compute."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otxgraph.capture import Counters
from otxgraph.errors import OtxgraphError, WorkerError
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.traces.ncu_csv import METRICS, read_ncu_csv
from otxgraph.runtime.worker.activity import demangle

_WARM_UP_RUNS = 3


def find_ncu() -> str | None:
    """``ncu`` on PATH, or in the CUDA toolkit."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = os.pathsep.join(os.path.join(toolkit, "bin") for toolkit in toolkits if toolkit)
    return shutil.which("ncu") or shutil.which("ncu", path=folders)


def ncu_command(program: str, output: Path) -> list[str]:
    """The launcher. It leaves the card's clocks alone, which others may depend on."""
    return [
        program,
        *("--profile-from-start", "off"),
        *("--clock-control", "none"),
        *("--metrics", ",".join(METRICS)),
        *("--csv", "--page", "raw"),
        *("--print-units", "base"),
        *("--print-kernel-base", "mangled"),
        *("--log-file", str(output).replace("%", "%%")),
    ]


def count_kernels(
    program: str, options: RunOptions, folder: Path, spec: SessionSpec, feed: Mapping[str, Any]
) -> list[tuple[str, Counters]]:
    """The kernels of one inference in launch order, with their counters.

    Raises:
        OtxgraphError: ncu could not read them.
    """
    output = folder / f"ncu-{spec.level}.csv"
    failure = None
    # ncu writes numbers as the locale does.
    with Worker(options, folder, ncu_command(program, output), {"LC_ALL": "C"}) as worker:
        try:
            worker.call("set_feed", name="model", feed=dict(feed))
            worker.call("open", key="counted", spec=spec, feed="model")
            worker.call("time", key="counted", runs=_WARM_UP_RUNS)
            worker.call("count", key="counted")
        except WorkerError as error:
            failure = str(error)
        with contextlib.suppress(OSError):
            worker.finish()
    log = output.read_text(errors="replace") if output.exists() else ""
    if "ERR_NVGPUCTRPERM" in log:
        raise OtxgraphError(
            "this user may not read the GPU's counters. Run as root (in a container, with "
            "CAP_SYS_ADMIN), or load the driver with NVreg_RestrictProfilingToAdminUsers=0"
        )
    errors = [line.removeprefix("==ERROR== ") for line in log.splitlines() if "==ERROR==" in line]
    if errors or failure:
        raise OtxgraphError(f"ncu failed ({errors[0] if errors else failure})")
    if not output.exists():
        raise OtxgraphError("ncu wrote no results")
    return [(demangle(name), counters) for name, counters in read_ncu_csv(output)]
