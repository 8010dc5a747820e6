"""Describing a session to the page: its framework, its model and its inputs."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import msgspec
import numpy as np

from otxgraph.browser import packages
from otxgraph.browser.config import ORT, TFJS, RunConfig, TfjsSection
from otxgraph.browser.server import Server
from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import parse_settings, read_utf8

Spec = dict[str, Any]

_TYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()


@dataclass(frozen=True)
class Entrant:
    """A session in a page. ``max_runs`` is where a profiled one stops."""

    key: str
    framework: str
    spec: Spec
    profiled: bool = False
    max_runs: float = math.inf


def ort_runtime(server: Server, folder: Path, backend: str, config: RunConfig) -> Spec:
    files = packages.ort_files(folder, backend)
    return {
        "script": server.publish({file.name: file for file in files})[0],
        "backend": backend,
        "wasm": msgspec.to_builtins(config.ortweb.wasm),
        "webgl": msgspec.to_builtins(config.ortweb.webgl),
        "logLevel": config.log_level,
    }


def ort_model(
    server: Server, path: Path, external: Mapping[str, Path], feed: Mapping[str, Any]
) -> Spec:
    """A model, its external data by location, and its inputs."""
    inputs = []
    for name, value in feed.items():
        entry: Spec = {"name": name, "dims": list(getattr(value, "shape", ()))}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            entry |= {"type": "string", "strings": value.reshape(-1).tolist()}
        elif isinstance(value, np.ndarray) and value.dtype.name in _TYPES:
            (url,) = server.publish({"input": value.tobytes()})
            entry |= {"type": value.dtype.name, "url": url}
        else:
            raise OtxgraphError(f"onnxruntime-web cannot be fed the type of input '{name}'")
        inputs.append(entry)
    data = [{"path": at, "data": server.publish({"data": f})[0]} for at, f in external.items()]
    return {
        "model": server.publish({"model.onnx": path})[0],
        "inputs": inputs,
        "options": {"externalData": data} if data else {},
    }


def ort_entrant(
    key: str, runtime: Spec, model: Spec, level: str, disabled: Sequence[str] = ()
) -> Entrant:
    options = dict(model["options"])
    if runtime["backend"] != "webgl":
        options["graphOptimizationLevel"] = "disabled" if level == "disable" else level
    if disabled:
        options["extra"] = {"optimization": {"disable_specified_optimizers": ";".join(disabled)}}
    return Entrant(key, ORT, model | {"runtime": runtime, "options": options})


def decode_outputs(outputs: Sequence[Spec]) -> dict[str, Any]:
    """The page's tensors as arrays. Packed types, which numpy lacks, are left out."""
    found = {}
    for output in outputs:
        if output["type"] == "string":
            found[output["name"]] = np.array(output["strings"], object).reshape(output["dims"])
        elif output["type"] in _TYPES:
            flat = np.frombuffer(base64.b64decode(output["base64"]), output["type"])
            found[output["name"]] = flat.reshape(output["dims"])
    return found


def tfjs_entrant(server: Server, section: TfjsSection, backend: str) -> Entrant:
    """TensorFlow.js with a layers or graph model. It is downloaded only if the model is there."""
    if backend not in ("wasm", "webgl"):
        raise OtxgraphError("TensorFlow.js is timed on wasm and webgl only")
    files, layers = _tfjs_files(section.path)
    core = packages.fetch("@tensorflow/tfjs", packages.TFJS_VERSION) / "tf.es2017.min.js"
    scripts = server.publish({core.name: core})
    flags: dict[str, bool | None] = {
        "WEBGL_PACK": section.webgl.pack,
        "SOFTWARE_WEBGL_ENABLED": True,
    }
    if backend == "wasm":
        folder = packages.fetch("@tensorflow/tfjs-backend-wasm", packages.TFJS_VERSION)
        needed = [folder / "tf-backend-wasm.es2017.min.js", *folder.glob("*.wasm")]
        scripts += server.publish({file.name: file for file in needed})[:1]
        flags = {
            "WASM_HAS_SIMD_SUPPORT": section.wasm.simd,
            "WASM_HAS_MULTITHREAD_SUPPORT": section.wasm.num_threads != 1
            and section.wasm.threading,
        }
    runtime = {
        "scripts": scripts,
        "backend": backend,
        "flags": {flag: value for flag, value in flags.items() if value is not None},
        "threads": section.wasm.num_threads,
    }
    spec = {"model": server.publish(files)[0], "layers": layers, "shapes": section.shape}
    return Entrant(TFJS, TFJS, spec | {"runtime": runtime})


def _tfjs_files(name: str | None) -> tuple[dict[str, Path], bool]:
    """model.json and the weights that it lists, and whether it is a layers model."""
    if not name:
        raise OtxgraphError("tfjs.path is not set. Name a model.json there")
    if "://" in name:
        raise OtxgraphError(f"{name}: the browser is kept offline. Download it with its weights")
    path = Path(name, "model.json") if Path(name).is_dir() else Path(name)
    try:
        model = parse_settings(read_utf8(path, limits.SETTINGS_BYTES))
        layers = "node" not in model["modelTopology"]
        groups = model.get("weightsManifest", [])
        shards = [PurePosixPath(shard) for group in groups for shard in group["paths"]]
    except (ValueError, LookupError, TypeError) as error:
        raise OtxgraphError(f"{path}: is not a TensorFlow.js model. Name its model.json") from error
    for shard in shards:
        as_windows = PureWindowsPath(shard)  # It takes both separators, and drives.
        if as_windows.anchor or ".." in as_windows.parts or not (path.parent / shard).is_file():
            raise OtxgraphError(
                f"{path}: its weights {shard} are not in its folder. Put them there"
            )
    return {"model.json": path} | {str(shard): path.parent / shard for shard in shards}, layers
