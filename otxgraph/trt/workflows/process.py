"""``trt process``: build, profile and draw an engine, into files named after it."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import (
    StrPath,
    make_directory,
    require_regular_file,
    staged,
    unreadable,
    write_atomically,
)
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import as_json
from otxgraph.model.sources import open_source
from otxgraph.trt import trtexec as tool
from otxgraph.trt.readers.log_warnings import trtexec_warnings
from otxgraph.trt.results import Processed
from otxgraph.trt.workflows import engines

STEPS = ("build", "profile", "draw")
# What each step leaves beside the engine. trtexec writes all but the last.
_FILES = {
    "build": ("", ".graph.json", ".build.metadata.json"),
    "profile": (".profile.json", ".timing.json", ".graph.json", ".profile.metadata.json"),
    "draw": (".graph.json.svg",),
}


def process(
    source: StrPath,
    output_dir: StrPath,
    options: Sequence[str] = (),
    *,
    steps: Sequence[str] = (),
    print_only: bool = False,
    trtexec: str | None = None,
    progress: Progress = silent,
) -> Processed:
    """Build an engine with trtexec, profile it and draw it.

    Args:
        source: An ONNX file, or an engine.
        options: trtexec's options without their dashes. Both runs get them.
        steps: Any of ``build``, ``profile`` and ``draw``. By default, all that apply.
        print_only: Only return the commands, which name the files' final places.
        trtexec: The program, if it is not on PATH.

    Raises:
        OtxgraphError: An argument is unusable, or trtexec is missing or fails.
    """
    path, flags = Path(source), tool.user_flags(options)
    is_model = _is_model(path, print_only)
    if unknown := set(steps) - set(STEPS):
        raise OtxgraphError(f"step {unknown.pop()}: no such step. Use {', '.join(STEPS)}.")
    if "build" in steps and not is_model:
        raise OtxgraphError(f"{path}: is not an ONNX file, so it cannot be built. Leave out -b.")
    possible = STEPS if is_model else STEPS[1:]
    chosen = [step for step in possible if step in steps or not steps]
    prefix = Path(output_dir, f"{path.name}.engine" if is_model else path.name)
    engine = prefix if is_model else path
    graph = Path(f"{prefix}.graph.json")
    program = tool.find_trtexec(trtexec) or trtexec or "trtexec"
    commands = {
        "build": partial(tool.build_command, program, path, flags=flags),
        "profile": partial(tool.profile_command, program, engine, flags=flags),
    }
    printed = {step: commands[step](prefix) for step in chosen if step in commands}
    result = Processed(printed, [], [])
    if print_only:
        return result
    if chosen[0] == "profile" and not engine.is_file():
        raise OtxgraphError(f"{engine}: no such file. Build it first, with -b.")
    if chosen[0] == "draw" and not graph.is_file():
        raise OtxgraphError(f"{graph}: no such file. Profile the engine first, with -p.")
    if chosen[0] == "build":
        # trtexec would copy external data from outside the model's folder into the engine.
        open_source(path, weights=False)
    make_directory(output_dir)
    try:
        for done, step in enumerate(chosen):
            progress(f"Step {done + 1} of {len(chosen)}: {step}", done / len(chosen))
            if step == "draw":
                if "profile" not in chosen:
                    _retire_stale(prefix, result)
                profile = filter(os.path.isfile, [f"{prefix}.profile.json"])
                result.files.append(engines.draw(graph, *profile, warnings=result.warnings))
            else:
                _run(step, path, prefix, commands[step], result)
    finally:
        _retire_stale(prefix, result)
    return result


def _run(
    step: str, source: Path, prefix: Path, command: Callable[[Path], list[str]], result: Processed
) -> None:
    """trtexec writes in place, so it is given a staging folder. ``command`` takes the prefix."""
    log = Path(f"{prefix}.{step}.log")
    unfinished = Path(f"{prefix}.{step}.unfinished.log")
    running = unfinished if log.exists() else log
    with staged(prefix.parent) as staging:
        *written, metadata = (staging / f"{prefix.name}{suffix}" for suffix in _FILES[step])
        tool.run_trtexec(command(staging / prefix.name), running, f"{step} {source}", written)
        try:
            found = engines.read_log(running)
            write_atomically(metadata, json.dumps(as_json(found), indent=2))
            result.warnings.extend(trtexec_warnings(str(log), found.log_warnings))
        except OtxgraphError as error:  # A build of minutes is not thrown away for that.
            result.warnings.append(f"{metadata.name} was not written. {error}")
        shutil.copyfile(running, staging / log.name)
        files = [log, *(log.with_name(file.name) for file in (*written, metadata) if file.exists())]
    unfinished.unlink(missing_ok=True)
    if log.with_name(metadata.name) not in files:  # It would describe the run before.
        log.with_name(metadata.name).unlink(missing_ok=True)
    result.files.extend([file for file in files if file not in result.files])


def _is_model(path: Path, print_only: bool) -> bool:
    try:
        require_regular_file(path)
        with path.open("rb") as file:
            # Every writer of ONNX starts with ir_version.
            return path.suffix.lower() == ".onnx" or file.read(1) == b"\x08"
    except OSError as error:
        if print_only:
            return path.suffix.lower() == ".onnx"
        raise unreadable(path, error) from error


def _retire_stale(prefix: Path, result: Processed) -> None:
    """A new engine's layers may have the old one's names, and would be given its times."""
    if prefix not in result.files:
        return
    suffixes = *_FILES["profile"], *_FILES["draw"], ".profile.log"
    files = (Path(f"{prefix}{suffix}") for suffix in suffixes)
    stale = [file for file in files if file.is_file() and file not in result.files]
    for file in stale:
        file.replace(f"{file}.previous")
    if stale:
        names = ", ".join(file.name for file in stale)
        result.warnings.append(f"Files of the engine before now end in .previous: {names}.")
