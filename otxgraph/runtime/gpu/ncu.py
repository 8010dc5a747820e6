"""One warmed inference under Nsight Compute."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otxgraph.capture.records import Counters
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.profiles.ncu_csv import METRICS, read_ncu_csv
from otxgraph.profiles.ncu_report import errors_in
from otxgraph.profiles.ncu_report import find_ncu as find_ncu
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.worker.activity import demangle
from otxgraph.runtime.worker_session import WorkerSession

_WARM_UP_RUNS = 3


def ncu_command(program: str, output: Path) -> list[str]:
    """The launcher. It leaves the GPU's clocks alone, which others may depend on."""
    return [
        program,
        *("--profile-from-start", "off"),
        *("--clock-control", "none"),
        *("--metrics", ",".join(METRICS)),
        *("--csv", "--page", "raw"),
        *("--print-units", "base"),
        *("--print-kernel-base", "mangled"),
        *("--log-file", str(output)),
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
            session = WorkerSession(worker, spec, feed)
            session.time(_WARM_UP_RUNS)
            session.run_under_ncu()
        except WorkerError as error:
            failure = str(error)
        with contextlib.suppress(OSError):
            worker.finish()
    log = output.read_text("utf-8", errors="replace") if output.exists() else ""
    if "ERR_NVGPUCTRPERM" in log:
        raise OtxgraphError(
            "this user may not read the GPU's counters. Run as root (in a container, with "
            "CAP_SYS_ADMIN), or load the driver with NVreg_RestrictProfilingToAdminUsers=0"
        )
    errors = errors_in(log)
    if errors or failure:
        raise OtxgraphError(f"ncu failed ({errors[0] if errors else failure})")
    if not output.exists():
        raise OtxgraphError("ncu wrote no results")
    return [(demangle(name), counters) for name, counters in read_ncu_csv(output)]
