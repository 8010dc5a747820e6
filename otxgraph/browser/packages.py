"""The browser builds of npm packages: from the registry into a cache, or from a local folder."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath

ORT_WEB_VERSION = "1.31.1"
TFJS_VERSION = "4.22.0"

_EXACT = re.compile(r"\d+\.\d+\.\d+(-[\w.-]+)?")
_TAG_OR_PART = re.compile(r"[a-z][a-z-]*|\d+(\.\d+)?")
_NEEDED = re.compile(r".*\.(min\.js|wasm)|ort-wasm.*\.m?js")
_NPM_TIMEOUT_S = 900
# The smallest script that has the backend comes first. In ort.all, WebGPU is the JSEP provider.
_SCRIPTS = {
    "wasm": ("ort.wasm", "ort", "ort.all"),
    "webgl": ("ort.webgl", "ort.all", "ort"),
    "webgpu": ("ort.all", "ort.webgpu", "ort"),
}


def ort_web(source: StrPath) -> Path:
    """The folder with onnxruntime-web's scripts, for a version, a tag or a local build."""
    text = os.fspath(source)
    if _EXACT.fullmatch(text) or (_TAG_OR_PART.fullmatch(text) and not os.path.isdir(text)):
        return fetch("onnxruntime-web", text)
    folder = Path(text).expanduser()
    for inner in ("dist", "js/web/dist", "node_modules/onnxruntime-web/dist", "."):
        if any((folder / inner).glob("ort*.js")):
            return folder / inner
    raise OtxgraphError(
        f"--ort-web {text}: is neither a version, such as {ORT_WEB_VERSION}, nor a folder with a "
        "build of onnxruntime-web. Name js/web of a build, or its dist."
    )


def ort_files(folder: Path, backend: str) -> list[Path]:
    """The script to load for a backend, then the files that it may ask for."""
    names = [f"{stem}{end}" for stem in _SCRIPTS[backend] for end in (".min.js", ".js")]
    script = next((folder / name for name in names if (folder / name).is_file()), None)
    if script is None:
        raise OtxgraphError(f"{folder} has no {names[0]}. Build it with the {backend} backend.")
    binaries = [] if backend == "webgl" else sorted(folder.glob("ort-wasm*"))
    return [script, *binaries]


def fetch(name: str, version: str) -> Path:
    """A package's ``dist``. An exact version that is in the cache needs no npm and no network."""
    if not _EXACT.fullmatch(version):
        found = json.loads(_npm("view", f"{name}@{version}", "version", "--json") or "[]")
        versions = [found] if isinstance(found, str) else found
        if not versions:
            raise OtxgraphError(f"npm has no {name}@{version}. See `npm view {name} versions`.")
        version = max(versions, key=lambda each: [*map(int, re.findall(r"\d+", each))])
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = os.environ.get("OTXGRAPH_CACHE") or Path(base, "otxgraph")
    target = Path(cache, "npm", f"{name.replace('/', '+')}@{version}")
    if target.is_dir():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
            _npm("pack", f"{name}@{version}", "--ignore-scripts", "--pack-destination", scratch)
            (archive,) = Path(scratch).glob("*.tgz")
            _unpack(archive, Path(scratch, "dist"))
            Path(scratch, "dist").rename(target)
    except (OSError, tarfile.TarError) as error:
        if not target.is_dir():  # Otherwise another process was quicker.
            raise OtxgraphError(
                f"{target}: cannot be written ({error}). Free space or set OTXGRAPH_CACHE."
            ) from error
    return target


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    with tarfile.open(archive, "r|gz") as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            wanted = path.parts[1:-1] == ("dist",) and _NEEDED.fullmatch(path.name)
            if wanted and member.isfile() and (content := tar.extractfile(member)):
                (folder / path.name).write_bytes(content.read())


def _npm(command: str, package: str, *arguments: str) -> str:
    """npm itself runs, in the user's folder, so that its registry and login settings apply."""
    program = shutil.which("npm")
    if program is None:
        raise OtxgraphError(
            f"{package} is not in the cache, and npm is not on PATH. Install Node.js"
            + (", or name a local build with --ort-web." if "onnxruntime" in package else ".")
        )
    try:
        done = subprocess.run(
            [program, command, package, *arguments, "--loglevel=error"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_NPM_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise OtxgraphError(f"npm did not deliver {package} in time. Check the network.") from None
    if done.returncode:
        lines = [re.sub(r"^npm (error|ERR!) ?", "", line) for line in done.stderr.splitlines()]
        reason = next((line for line in lines if line and not line.startswith("code ")), "")
        raise OtxgraphError(
            f"npm cannot get {package}: {reason.rstrip('.')}. Check the version and "
            "`npm config get registry`."
        )
    return done.stdout.strip()
