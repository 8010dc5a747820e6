"""The run configuration of Microsoft's onnxruntime-web-benchmark."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from otxgraph.common import limits
from otxgraph.common.bounds import FileName
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.reading import parse_settings, read_utf8
from otxgraph.model.forms import is_path
from otxgraph.runtime.timers import Counts

DEFAULT_FILE = "run_config.json"
ORT, TFJS = "ort-web", "tensorflow.js"
BACKENDS = ("wasm", "webgl", "webgpu")

_ONLY_SIMD = "ortweb.wasm.simd no longer chooses a build: since 1.19 there is only one, with SIMD."

_Count = Annotated[int, Meta(ge=0, le=1_000_000)]
_Threads = Annotated[int, Meta(ge=0, le=4096)]
_Names = Annotated[list[str], Meta(min_length=1)]
_Shapes = dict[str, list[Annotated[int, Meta(ge=0)]]]


class _Section(Struct, rename="camel", omit_defaults=True):
    """Fields have the file's own names, which for ORT are those of ``ort.env``."""


class OrtWasm(_Section):
    num_threads: _Threads | None = None
    init_timeout: Annotated[int, Meta(ge=0)] | None = None
    simd: bool | Literal["fixed", "relaxed"] | None = None
    proxy: bool | None = None


class OrtWebgl(_Section):
    pack: bool | None = None
    texture_cache_mode: Literal["initializerOnly", "full"] | None = None
    matmul_max_batch_size: _Count | None = None
    context_id: Literal["webgl", "webgl2"] | None = None
    asynchronous: bool | None = field(default=None, name="async")


class OrtSection(_Section):
    path: FileName | None = None
    shape: _Shapes = {}
    wasm: OrtWasm = field(default_factory=OrtWasm)
    webgl: OrtWebgl = field(default_factory=OrtWebgl)


class TfjsWasm(_Section):
    num_threads: _Threads | None = None
    simd: bool | None = None
    threading: bool | None = None


class TfjsWebgl(_Section):
    pack: bool | None = None


class TfjsSection(_Section):
    path: FileName | None = None
    shape: _Shapes = {}
    wasm: TfjsWasm = field(default_factory=TfjsWasm)
    webgl: TfjsWebgl = field(default_factory=TfjsWebgl)


class RunConfig(_Section):
    """``min_queries`` and ``min_duration``, in seconds, together replace ``run_iteration``."""

    benchmark_name: str | None = None
    frameworks_to_test: _Names = field(default_factory=lambda: [ORT])
    backends_to_test: _Names = field(default_factory=lambda: ["wasm"])
    warmup_iteration: _Count | None = None
    run_iteration: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    min_queries: _Count = field(default=0, name="min_queries")
    min_duration: Annotated[float, Meta(ge=0, le=1e6)] = field(default=0, name="min_duration")
    log_level: Literal["verbose", "info", "warning", "error", "fatal"] = "warning"
    debug: bool = False
    ortweb: OrtSection = field(default_factory=OrtSection)
    tfjs: TfjsSection = field(default_factory=TfjsSection)

    @property
    def counts(self) -> Counts:
        if self.min_queries and self.min_duration:
            return Counts(self.warmup_iteration, self.min_queries, self.min_duration)
        return Counts(self.warmup_iteration, self.run_iteration)

    def retired_options(self, build: Path) -> list[str]:
        """Warnings for options that are set, but that this build of onnxruntime-web has lost."""
        chooses = isinstance(self.ortweb.wasm.simd, bool) and "wasm" in self.backends_to_test
        if chooses and all("simd" in file.name for file in build.glob("*.wasm")):
            return [_ONLY_SIMD]
        return []


def read_config(path: StrPath, warnings: list[str]) -> RunConfig:
    """Read a configuration, and find its models beside it or else in the working directory."""
    try:
        raw = _without_unset(parse_settings(read_utf8(Path(path), limits.SETTINGS_BYTES)))
        config = msgspec.convert(raw, RunConfig, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise OtxgraphError(
            f"{path}: is not a run configuration: {str(error).replace('$.', ''):.200}. Correct it."
        ) from error
    if not raw.keys() & {"ortweb", "tfjs", "frameworksToTest", "backendsToTest"}:
        raise OtxgraphError(f"{path}: is not a run configuration. It needs ortweb.path.")
    warnings += [
        f"{path}: {name} is not an option that exists today, so it is ignored."
        for name in _unknown(raw, config)
    ]
    if config.debug:
        warnings.append(f"{path}: debug is ignored; the browser is always headless.")
    for section in (config.ortweb, config.tfjs):
        if section.path and is_path(section.path):
            written = os.path.expanduser(section.path.replace("\\", "/"))
            beside = os.path.join(os.path.dirname(path), written)
            section.path = beside if os.path.exists(beside) else written
    return config


def _without_unset(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_unset(item) for key, item in value.items() if item not in ("", None)}
    # Only among names: a shape without one of its sizes would be another shape.
    is_names = isinstance(value, list) and all(
        isinstance(v, str) and not v.isdigit() for v in value
    )
    return [item for item in value if item] if is_names else value


def _unknown(raw: dict[str, Any], section: Struct) -> list[str]:
    known = {each.encode_name: each.name for each in msgspec.structs.fields(section)}
    found = [key for key in raw if key not in known]
    for key in raw:
        if key in known and isinstance(inner := getattr(section, known[key]), Struct):
            found += [f"{key}.{name}" for name in _unknown(raw[key], inner)]
    return found
