"""What the page is told about a session: its framework, its model and its inputs."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from msgspec import Struct

from otxgraph.browser import packages
from otxgraph.browser.config import ORT, TFJS, OrtWasm, OrtWebgl, RunConfig, TfjsSection
from otxgraph.browser.server import Server
from otxgraph.capture.session import SessionSettings
from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import parse_settings, read_utf8

NUMERIC_TYPES = frozenset(
    "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
)


class _Message(Struct, frozen=True, rename="camel"):
    """page.js reads these fields by name."""


class OrtInput(_Message, frozen=True):
    """A tensor of strings holds them itself. Any other has its bytes at ``url``."""

    name: str
    type: str
    dims: tuple[int, ...]
    url: str | None = None
    strings: list[str] | None = None


class OrtModel(_Message, frozen=True):
    """``external_data`` gives the address of each location that the model's weights name."""

    url: str
    inputs: list[OrtInput]
    external_data: dict[str, str]


class OrtSpec(_Message, frozen=True, tag_field="framework", tag=ORT):
    """A session of onnxruntime-web, with the settings of ``ort.env``. WebGL has no ``level``."""

    script: str
    backend: str
    wasm: OrtWasm
    webgl: OrtWebgl
    log_level: str
    model: OrtModel
    level: str | None = None
    disabled: tuple[str, ...] = ()
    profiled: bool = False
    deployed: SessionSettings = SessionSettings()

    @property
    def in_worker(self) -> bool:
        return bool(self.wasm.proxy) and self.backend != "webgl"


class TfjsSpec(_Message, frozen=True, tag_field="framework", tag=TFJS):
    """A layers model or a graph model of TensorFlow.js."""

    scripts: list[str]
    backend: str
    flags: dict[str, bool]
    threads: int | None
    url: str
    layers: bool
    shapes: dict[str, list[int]]


PageSpec = OrtSpec | TfjsSpec


def ort_spec(
    server: Server, folder: Path, backend: str, config: RunConfig, model: OrtModel
) -> OrtSpec:
    """Serve a build of onnxruntime-web."""
    script, *_ = server.publish({file.name: file for file in packages.ort_files(folder, backend)})
    section = config.ortweb
    return OrtSpec(script, backend, section.wasm, section.webgl, config.log_level, model)


def ort_model(
    server: Server, path: Path, external: Mapping[str, Path], feed: Mapping[str, Any]
) -> OrtModel:
    """Serve a model, its external data by location, and its inputs."""
    inputs = []
    for name, value in feed.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            inputs.append(OrtInput(name, "string", value.shape, strings=value.ravel().tolist()))
        elif isinstance(value, np.ndarray) and value.dtype.name in NUMERIC_TYPES:
            (url,) = server.publish({"input": value.tobytes()})
            inputs.append(OrtInput(name, value.dtype.name, value.shape, url))
        else:
            raise OtxgraphError(f"onnxruntime-web cannot be fed the type of input '{name}'")
    data = {location: server.publish({"data": file})[0] for location, file in external.items()}
    return OrtModel(server.publish({"model.onnx": path})[0], inputs, data)


def tfjs_spec(server: Server, section: TfjsSection, backend: str) -> TfjsSpec:
    """Serve TensorFlow.js and its model. It is downloaded only if the model is there."""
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
    chosen = {flag: value for flag, value in flags.items() if value is not None}
    url, *_ = server.publish(files)
    return TfjsSpec(scripts, backend, chosen, section.wasm.num_threads, url, layers, section.shape)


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
