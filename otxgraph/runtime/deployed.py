"""From what the user says of the deployed session to the options of a job."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec

from otxgraph.capture.records import CPU
from otxgraph.capture.session import (
    OptionsFile,
    SessionAttributes,
    SessionSettings,
    convert_options,
    level_name,
    read_options_file,
)
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.runtime import config_keys
from otxgraph.runtime.providers import CUDA, TENSORRT, short_name
from otxgraph.runtime.specs import RunOptions

_UNREAD = (
    "ONNX Runtime does not let these be read from a SessionOptions, so any that it has were not "
    "applied: free dimension overrides (give fix_dim), custom operators (custom_ops), added "
    "initializers, and config entries with unusual keys (session_config)."
)
_UNREAD_PROVIDERS = (
    "The SessionOptions has providers, which cannot be read. Give provider, provider_options and "
    "provider_library."
)


class SessionArguments(TypedDict, total=False):
    """The keyword arguments that describe the deployed session. See :func:`otxgraph.explain`."""

    level: Any
    session_config: Mapping[str, str] | None
    without: str | Sequence[str] | None
    fix_dim: Mapping[str, int] | None
    provider_library: StrPath | Sequence[StrPath] | None
    session_options: Any


def deployed(options: RunOptions, **given: Unpack[SessionArguments]) -> RunOptions:
    """``options`` for the session that is described. Other arguments override the file's.

    Raises:
        OtxgraphError: An argument or the file is unusable.
    """
    for name in given.keys() - SessionArguments.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    sources = _listed(given.get("session_options"))
    if len(sources) > 1:
        raise OtxgraphError(
            "--session-options: give it once. Only `explain` and `compare` take one for A and one "
            "for B."
        )
    warnings = list(options.warnings)
    file = _read(sources[0], warnings) if sources else OptionsFile()
    settings = _settings(file, given, warnings)
    if settings.level == "disable":
        warnings.append(
            "At level disable ORT optimizes nothing, so no rewrite is looked at. Give a higher "
            "--level to see what one would do."
        )
    return dataclasses.replace(
        _with_provider(options, file, warnings),
        threads=(file.intra_op_num_threads or None) if options.threads is None else options.threads,
        custom_ops=tuple(_paths([*file.custom_op_libraries, *options.custom_ops], os.fspath)),
        session=settings,
        warnings=warnings,
    )


def run_options(**given: Any) -> RunOptions:
    """:func:`deployed`, from the fields of ``RunOptions`` and the session's arguments together."""
    session = {name: given.pop(name) for name in given.keys() & SessionArguments.__annotations__}
    return deployed(RunOptions(**given), **session)


def deployed_pair(
    a: RunOptions, b: RunOptions, **given: Unpack[SessionArguments]
) -> tuple[RunOptions, RunOptions]:
    """:func:`deployed` for two sides. ``session_options`` is one for both, or A's and B's.

    None stands for ORT's defaults.
    """
    sources = _listed(given.get("session_options")) or [None]
    if len(sources) > 2:
        raise OtxgraphError(
            "--session-options: give it once for both sides, or twice for A and then B."
        )
    first: SessionArguments = {**given, "session_options": sources[0]}
    second: SessionArguments = {**given, "session_options": sources[-1]}
    return deployed(a, **first), deployed(b, **second)


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _paths(paths: Iterable[StrPath], convert: Any) -> list[str]:
    """Each file once, since ORT refuses to register a library again."""
    return list({os.path.realpath(path): convert(path) for path in paths}.values())


def _text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _read(source: Any, warnings: list[str]) -> OptionsFile:
    if source is None:
        return OptionsFile()
    if isinstance(source, str | os.PathLike):
        return read_options_file(Path(source))
    if isinstance(source, Mapping):
        return convert_options(source, "session_options")
    if not hasattr(source, "get_session_config_entry"):
        raise OtxgraphError(
            f"session_options: is of type {type(source).__name__}. Give a JSON file, a dict with "
            "its keys, or an onnxruntime.SessionOptions."
        )
    names = (*SessionAttributes.__struct_fields__, "intra_op_num_threads")
    values = {name: getattr(source, name) for name in (*names, "graph_optimization_level")}
    entries = {}
    for key in sorted(config_keys.KNOWN):  # They can be asked for, but not listed.
        with suppress(RuntimeError):
            entries[key] = source.get_session_config_entry(key)
    warnings += [_UNREAD, _UNREAD_PROVIDERS] if source.has_providers() else [_UNREAD]
    content = {name: getattr(value, "name", value) for name, value in values.items()}
    return convert_options(content | {"config_entries": entries}, "session_options")


def _settings(file: OptionsFile, given: SessionArguments, warnings: list[str]) -> SessionSettings:
    entries = {**file.config_entries, **(given.get("session_config") or {})}
    config = {key.strip(): _text(value).strip() for key, value in entries.items()}
    # ORT would let a list of disabled optimizers replace this entry.
    lists = [config.pop(config_keys.DISABLED_OPTIMIZERS, ""), *file.disabled_optimizers]
    without = re.findall(r"[^\s,;]+", " ".join([*lists, *_listed(given.get("without"))]))
    for key in sorted(config.keys() & config_keys.ABOUT_FILES):
        del config[key]
        warnings.append(f"The config entry {key} was left out: it is about the session's files.")
    warnings += filter(None, (config_keys.doubt_about(*entry) for entry in config.items()))
    fixed_dims = {**file.free_dimension_overrides, **(given.get("fix_dim") or {})}
    for name, size in fixed_dims.items():
        if not (hasattr(size, "__index__") and 0 <= size < 2**63):
            raise OtxgraphError(f"--fix-dim {name}={size}: needs a whole number, 0 or more.")
    libraries = [*file.provider_libraries, *_listed(given.get("provider_library"))]
    for library in libraries:
        if not os.path.isfile(library):
            raise OtxgraphError(
                f"--provider-library {library}: no such file. Name a plugin's shared library."
            )
    level = given.get("level")
    return msgspec.structs.replace(
        SessionSettings(**file.changed_attributes()),
        level=level_name(file.graph_optimization_level if level is None else level),
        without=list(dict.fromkeys(without)),
        config=config,
        fixed_dims={name: int(size) for name, size in fixed_dims.items()},
        provider_libraries=_paths(libraries, os.path.abspath),
    )


def _with_provider(options: RunOptions, file: OptionsFile, warnings: list[str]) -> RunOptions:
    """The file's first provider, unless another was asked for."""
    if not file.providers:
        return options
    listed = [(each, {}) if isinstance(each, str) else each for each in file.providers]
    name, own = listed[0]
    if options.provider != "auto" and short_name(options.provider) != short_name(name):
        return options
    fallbacks = {name, CPU, CUDA} if short_name(name) == short_name(TENSORRT) else {name, CPU}
    unused = {short_name(other) for other, _ in listed} - set(map(short_name, fallbacks))
    if unused:
        warnings.append(
            f"Only the first provider of --session-options is used, without {min(unused)}."
        )
    settings = {key: _text(value) for key, value in own.items()} | dict(options.provider_options)
    if options.device_id:
        settings.pop("device_id", None)
    return dataclasses.replace(options, provider=name, provider_options=settings)
