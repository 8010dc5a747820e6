"""The session that a user deploys: as results record it, and as ``session_options.json``."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from otxgraph.common import limits
from otxgraph.common.bounds import Count, FileName
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import parse_settings, read_utf8
from otxgraph.model.optimizers import did_you_mean

LevelName = Literal["disable", "basic", "extended", "layout", "all"]
ExecutionMode = Literal["ORT_SEQUENTIAL", "ORT_PARALLEL"]
ExecutionOrder = Literal["DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT"]
_Threads = Annotated[int, Meta(ge=0, le=4096)]


class SessionAttributes(Struct, frozen=True, kw_only=True):
    """Attributes of ``onnxruntime.SessionOptions``, by ORT's names and with its defaults."""

    inter_op_num_threads: _Threads = 0
    execution_mode: ExecutionMode = "ORT_SEQUENTIAL"
    execution_order: ExecutionOrder = "DEFAULT"
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False

    def changed_attributes(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        defaults = msgspec.structs.asdict(SessionAttributes())
        return {n: getattr(self, n) for n, usual in defaults.items() if getattr(self, n) != usual}


class SessionSettings(SessionAttributes, frozen=True, kw_only=True):
    """How the deployed session differs from ORT's default, apart from its provider and threads.

    Attributes:
        level: The deployed level. No higher one is looked at.
        without: Optimizers that are disabled.
        config: Session configuration entries.
        fixed_dims: Symbolic dimensions that ORT treats as these sizes.
        provider_libraries: Plugin providers to register.
    """

    level: LevelName = "all"
    without: list[str] = []
    config: dict[str, str] = {}
    fixed_dims: dict[str, Count] = {}
    provider_libraries: list[str] = []


class OptionsFile(SessionAttributes, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of ``session_options.json``. ``model`` only says which file it was written for."""

    model: str | None = None
    graph_optimization_level: str | int = "ORT_ENABLE_ALL"
    disabled_optimizers: list[str] = []
    config_entries: dict[str, str | bool | int] = {}
    free_dimension_overrides: dict[str, Count] = {}
    providers: list[str | tuple[str, dict[str, str | bool | int | float]]] = []
    intra_op_num_threads: _Threads = 0
    provider_libraries: list[FileName] = []
    custom_op_libraries: list[FileName] = []


def ort_level(level: str) -> str:
    """A level's name in ``onnxruntime.GraphOptimizationLevel``."""
    return "ORT_DISABLE_ALL" if level == "disable" else f"ORT_ENABLE_{level.upper()}"


def level_name(level: Any, what: str = "--level") -> LevelName:
    """Our name for a level that is given by that name, by ORT's, by its number or as ORT's enum."""
    names: tuple[LevelName, ...] = get_args(LevelName)
    given = str(getattr(level, "value", level)).rpartition(".")[2].strip().lower()
    for name, number in zip(names, (0, 1, 2, 3, 99), strict=True):
        if given in (name, ort_level(name).lower(), str(number)) and not isinstance(level, float):
            return name
    raise OtxgraphError(f"{what} {level}: no such level. Use {', '.join(names)}.")


def read_options_file(path: Path) -> OptionsFile:
    """The libraries that it names are found from its folder.

    Raises:
        OtxgraphError: It is not such a file.
    """
    try:
        content = parse_settings(read_utf8(path, limits.SETTINGS_BYTES))
    except ValueError as error:
        raise OtxgraphError(f"{path}: is not valid JSON ({error}). Correct it.") from error
    found = convert_options(content, str(path))

    def beside(names: Sequence[str]) -> list[str]:
        return [str(path.parent / Path(name).expanduser()) for name in names]

    return msgspec.structs.replace(
        found,
        provider_libraries=beside(found.provider_libraries),
        custom_op_libraries=beside(found.custom_op_libraries),
    )


def convert_options(content: Any, source: str) -> OptionsFile:
    """Check what such a file holds. ``source`` names it in errors."""
    keys = sorted(OptionsFile.__struct_fields__)
    if not isinstance(content, Mapping):
        raise OtxgraphError(f"{source}: is not a JSON object. Its keys are {', '.join(keys)}.")
    for key in content:
        if key not in keys:
            remedy = did_you_mean(str(key), keys) or f"The keys are {', '.join(keys)}."
            raise OtxgraphError(f"{source}: has the unknown key {key!r:.100}. {remedy}")
    try:
        found = msgspec.convert(dict(content), OptionsFile)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "").partition(" - at $.")
        choices = {"execution_mode": ExecutionMode, "execution_order": ExecutionOrder}
        remedy = f"Use {' or '.join(get_args(choices[key]))}" if key in choices else "Correct it"
        if "matching regex" in problem:
            problem, remedy = "has a control character", "Write \\ as /"
        raise OtxgraphError(f"{source}: {key}: {problem:.200}. {remedy}.") from error
    level_name(found.graph_optimization_level, f"{source}: graph_optimization_level")
    return found


def options_file_text(
    model: str,
    settings: SessionSettings,
    provider: str,
    provider_options: Mapping[str, str],
    threads: int | None,
    custom_ops: Sequence[str],
) -> str:
    """A ``session_options.json``. Past its first six keys, it holds only what is not a default."""
    rare = {
        "free_dimension_overrides": settings.fixed_dims,
        "provider_libraries": settings.provider_libraries,
        "custom_op_libraries": list(custom_ops),
    }
    content = {
        "model": model,
        "graph_optimization_level": ort_level(settings.level),
        "disabled_optimizers": settings.without,
        "config_entries": settings.config,
        "providers": [[provider, dict(provider_options)]],
        "intra_op_num_threads": threads or 0,
        **settings.changed_attributes(),
        **{key: value for key, value in rare.items() if value},
    }
    return json.dumps(content, indent=2) + "\n"
