"""Nsight Compute's own format, ``.ncu-rep``."""

import os
import shutil
import subprocess
from pathlib import Path

from otxgraph.common.errors import OtxgraphError

_IMPORT_TIMEOUT_S = 600


def find_ncu() -> str | None:
    """``ncu`` on PATH, or in the CUDA toolkit."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = os.pathsep.join(os.path.join(toolkit, "bin") for toolkit in toolkits if toolkit)
    return shutil.which("ncu") or shutil.which("ncu", path=folders)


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
        log = output.read_text("utf-8", errors="replace")
        said = errors_in(log) or [f"status {done.returncode}"]
        raise OtxgraphError(
            f"{label}: ncu cannot read it ({said[-1].partition('. ')[0]}). Copy it again, or use "
            "an ncu as new as the one that wrote it."
        )


def errors_in(log: str) -> list[str]:
    """The errors in what ncu printed."""
    return [line.removeprefix("==ERROR== ") for line in log.splitlines() if "==ERROR==" in line]
