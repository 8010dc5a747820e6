"""Building and profiling an engine with trtexec. The flags are those of TensorRT 8.6 to 11."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from otxgraph.common.errors import OtxgraphError
from otxgraph.trt.readers.log import messages, split_lines

_FOLDERS = ("/usr/src/tensorrt/bin", "/opt/tensorrt/bin")  # The packages', and the containers'.
_OURS = frozenset(
    """onnx saveEngine loadEngine exportLayerInfo exportProfile exportTimes skipInference
    buildOnly""".split()
)
_DETAIL = "--profilingVerbosity=detailed"
# TensorRT 11 does all of this by default, and accepts the flags with a warning.
_MEASURING = ("--noDataTransfers", "--useCudaGraph", "--useSpinWait", "--separateProfileRun")
_PRECISION_FLAGS = (
    r"Unknown option: --(fp16|bf16|int8|fp8|int4|best|calib|precisionConstraints|layerPrecisions"
    r"|layerOutputTypes)\b"
)


def find_trtexec(given: str | None = None) -> str | None:
    """The program that was named, else ``trtexec`` on PATH or where TensorRT installs it."""
    if given:
        return shutil.which(given)
    return shutil.which("trtexec") or shutil.which("trtexec", path=os.pathsep.join(_FOLDERS))


def user_flags(options: Sequence[str]) -> list[str]:
    """``noTF32`` becomes ``--noTF32``.

    Raises:
        OtxgraphError: An option is malformed, or would change which files are written.
    """
    for option in options:
        key = option.partition("=")[0]
        if not re.fullmatch(r"[A-Za-z]\w*", key) or "\0" in option:
            raise OtxgraphError(
                f"'{option}': is not an option of this command or of trtexec. Write trtexec's "
                "without dashes, as noTF32 or shapes=input:1x3x224x224."
            )
        if key in _OURS:
            raise OtxgraphError(f"{key}: is set from INPUT, OUTDIR and the steps. Leave it out.")
    return [f"--{option}" for option in options]


def _command(program: str, ours: Sequence[str], flags: Sequence[str]) -> list[str]:
    """trtexec refuses most flags that come twice, so the user's replace ours."""
    given = {flag.partition("=")[0] for flag in flags}
    return [program, *(flag for flag in ours if flag.partition("=")[0] not in given), *flags]


def build_command(program: str, model: Path, engine: Path, flags: Sequence[str]) -> list[str]:
    files = f"--onnx={model}", f"--saveEngine={engine}", f"--exportLayerInfo={engine}.graph.json"
    return _command(program, ["--verbose", *files, _DETAIL, "--skipInference"], flags)


def profile_command(program: str, engine: Path, prefix: Path, flags: Sequence[str]) -> list[str]:
    """The layers are exported again, now with the shapes that were run."""
    files = (
        f"--loadEngine={engine}",
        f"--exportTimes={prefix}.timing.json",
        f"--exportProfile={prefix}.profile.json",
        f"--exportLayerInfo={prefix}.graph.json",
    )
    return _command(program, ["--verbose", *files, _DETAIL, *_MEASURING], flags)


def run_trtexec(command: Sequence[str], log: Path, action: str, outputs: Sequence[Path]) -> None:
    """Run it with its output in ``log``.

    Raises:
        OtxgraphError: It is missing, failed, or did not write one of ``outputs``.
    """
    try:
        with log.open("wb") as file:
            try:
                status = subprocess.run(
                    command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT
                ).returncode
            except OSError as error:
                gone = isinstance(error, FileNotFoundError)
                cause = "not found" if gone else f"cannot be run ({error.strerror})"
                file.write(f"{command[0]}: {cause}\n".encode(errors="replace"))
                raise OtxgraphError(
                    f"{command[0]}: {cause}. It comes with TensorRT's deb, rpm and tar packages "
                    f"and containers: put it on PATH or name it with --trtexec. Log: {log}"
                ) from error
        entries = messages(split_lines(log.read_text("utf-8", errors="replace")))
    except OSError as error:
        raise OtxgraphError(
            f"{log}: cannot be written ({error.strerror}). Choose another OUTDIR."
        ) from error
    absent = [path for path in outputs if not path.is_file() or not path.stat().st_size]
    if status or absent or any(text.startswith("&&&& FAILED") for _, text in entries):
        outcome = f"it wrote no {absent[0].name}" if absent and not status else _ending(status)
        raise OtxgraphError(
            f"trtexec could not {action}: {_cause(entries, status) or outcome}. Log: {log}"
        )


def _ending(status: int) -> str:
    if status >= 0:
        return f"it ended with status {status}"
    hint = ", perhaps for lack of memory" if status == -9 else ""
    return f"it was killed by signal {-status}{hint}"


def _cause(entries: Sequence[tuple[str, str]], status: int) -> str:
    """The first error, since later ones only say that a stage failed."""
    errors = [text for severity, text in entries if severity in ("E", "F") and text]
    if status > 0:
        # The loader and the CUDA checks print outside the log's format.
        said = [text for severity, text in entries if text and not severity]
        errors = errors or [text for text in said if not text.startswith("&&&&")][-1:]
    # Tactics that fail are logged as errors, and the build goes on.
    errors = [text for text in errors if "Skipping tactic" not in text]
    if not errors or status < 0:
        return ""
    # The parser's first lines only locate the node; its reason is on the line with ERROR.
    parser = next((text for text in errors if "ERROR:" in text), None)
    cause = " ".join(filter(None, dict.fromkeys([errors[0], parser]))).replace("[TRT] ", "")
    cause = cause[:400].rstrip(" .")
    if re.search(_PRECISION_FLAGS, " ".join(errors)):
        cause += (
            ". TensorRT 11 takes precisions from the model: convert or quantize that instead, as "
            "with NVIDIA's ModelOpt"
        )
    return cause
