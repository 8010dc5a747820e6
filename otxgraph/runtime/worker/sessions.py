"""Building InferenceSessions."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime as ort

from . import plugins, pool

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
NVIDIA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")


def levels() -> list[str]:
    """The levels that this ORT has. ``layout`` came with 1.23."""
    return [name for name, member in _LEVELS.items() if hasattr(ort.GraphOptimizationLevel, member)]


@functools.cache
def _preload() -> None:
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()


@functools.cache
def _preload_tensorrt() -> None:
    """``preload_dlls`` leaves these out, and pip puts them where the loader does not look."""
    package = importlib.util.find_spec("tensorrt_libs")
    for folder in (package.submodule_search_locations if package else None) or ():
        for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
            for file in (Path(folder, f"lib{name}.so.10"), Path(folder, f"{name}_10.dll")):
                if file.exists():
                    ctypes.CDLL(str(file))


def _is_ort_format(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(8)[4:] == b"ORTM"
    return False


@contextlib.contextmanager
def _plugins_logging() -> Iterator[None]:
    """A plugin provider writes to the process's logger, and not to the session's."""
    ort.set_default_logger_severity(1)
    try:
        yield
    finally:
        ort.set_default_logger_severity(2)


def _for_ort(path: str) -> str | bytes:
    """ORT's bindings take a path that is not UTF-8 only as bytes."""
    return path if path == path.encode(errors="replace").decode() else os.fsencode(path)


def create(spec: dict[str, Any]) -> Any:
    """Build the session that a :class:`otxgraph.runtime.specs.SessionSpec` describes.

    In the caller's own process, ``path`` may also be a serialized model.
    """
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[spec["level"]])
    options.intra_op_num_threads = spec["threads"] or 0
    options.log_severity_level = 0 if spec["verbose"] else 1 if spec["graph_only"] else 3
    for name, value in spec["attributes"].items():
        if isinstance(value, str):  # The name of a member of the attribute's enum.
            value = getattr(type(getattr(options, name)), value)
        setattr(options, name, value)
    pool.join(options, spec["config"])
    if spec["graph_only"]:
        options.add_session_config_entry("session.disable_prepacking", "1")
    for key, value in spec["config"].items():
        options.add_session_config_entry(key, _for_ort(value))
    for name, size in spec["fixed_dims"].items():
        options.add_free_dimension_override_by_name(name, size)
    for library in spec["custom_ops"]:
        options.register_custom_ops_library(_for_ort(library))
    if spec["save_to"]:
        options.optimized_model_filepath = _for_ort(spec["save_to"])
    if spec["profile_prefix"]:
        options.enable_profiling = True
        options.profile_file_prefix = _for_ort(spec["profile_prefix"])
    model, data_folder = spec["path"], spec["data_folder"]
    if isinstance(model, str) and _is_ort_format(model):
        options.add_session_config_entry("session.load_model_format", "ORT")  # By any name.
    if isinstance(model, str) and _for_ort(model) != model:  # Bytes would be taken for a model.
        data_folder = data_folder or os.path.dirname(os.path.abspath(model))
    if data_folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, _for_ort(data_folder))
        model = Path(model).read_bytes()
    provider = spec["provider"]
    if provider in NVIDIA:
        _preload()
    if provider == "TensorrtExecutionProvider":
        _preload_tensorrt()
    providers = [(provider, spec["provider_options"])]
    if devices := plugins.devices(spec["provider_libraries"], provider):
        options.add_provider_for_devices([devices[spec["plugin_device"]]], spec["provider_options"])
        providers = []
    elif provider == "TensorrtExecutionProvider":  # What it refuses should stay on the GPU.
        device = spec["provider_options"].get("device_id", "0")
        providers.append(("CUDAExecutionProvider", {"device_id": device}))
    with _plugins_logging() if spec["verbose"] else contextlib.nullcontext():
        session = ort.InferenceSession(
            model,
            options,
            providers=providers or None,
            disabled_optimizers=set(spec["disabled"]),
            enable_fallback=0,
        )
    # With its libraries missing, a provider is dropped with only a log line.
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not start")
    return session
