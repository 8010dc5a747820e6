"""One warmed inference under Nsight Compute."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otxgraph.capture.records import Counters
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.profiles.ncu_csv import METRICS, read_ncu_csv
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.worker.activity import demangle
from otxgraph.runtime.worker_session import WorkerSession

_WARM_UP_RUNS = 3
_IMPORT_TIMEOUT_S = 600


def find_ncu() -> str | None:
    """``ncu`` on PATH, or in the CUDA toolkit."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = os.pathsep.join(os.path.join(toolkit, "bin") for toolkit in toolkits if toolkit)
    return shutil.which("ncu") or shutil.which("ncu", path=folders)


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


def export_report(report: Path, output: Path, label: Path) -> None:
    """Write a ``.ncu-rep`` as CSV. Only ncu can read the format, but it needs no GPU for that.

    Raises:
        OtxgraphError: There is no ncu, or it refused the report, which is called ``label``.
    """
    program = find_ncu()
    if program is None:
        raise OtxgraphError(
            f"{label}: is a Nsight Compute report, which only ncu reads. Put ncu on PATH (it needs "
            "no GPU), or give the output of `ncu --import FILE --csv --page raw`."
        )
    # ncu would add the options in any config.ncu-cfg, and writes numbers as the locale does.
    command = [program, "--config-file", "0", "--import", os.path.abspath(report)]
    command += ["--csv", "--page", "raw", "--print-units", "base"]
    try:
        with output.open("wb") as stream:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
                env=os.environ | {"LC_ALL": "C"},
                timeout=_IMPORT_TIMEOUT_S,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OtxgraphError(f"{label}: {program} did not run ({error}). Reinstall it.") from error
    if done.returncode:
        said = _errors(output.read_text("utf-8", errors="replace")) or [f"status {done.returncode}"]
        raise OtxgraphError(
            f"{label}: ncu cannot read it ({said[-1].partition('. ')[0]}). Copy it again, or use "
            "an ncu as new as the one that wrote it."
        )


def _errors(log: str) -> list[str]:
    return [line.removeprefix("==ERROR== ") for line in log.splitlines() if "==ERROR==" in line]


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
    errors = _errors(log)
    if errors or failure:
        raise OtxgraphError(f"ncu failed ({errors[0] if errors else failure})")
    if not output.exists():
        raise OtxgraphError("ncu wrote no results")
    return [(demangle(name), counters) for name, counters in read_ncu_csv(output)]
