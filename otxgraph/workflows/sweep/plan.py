"""What a sweep is asked for, from arguments or a TOML file, and the cells that this makes."""

import hashlib
import itertools
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from otxgraph.capture.session import SessionSettings
from otxgraph.common import limits
from otxgraph.common.bounds import FileName
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, require_regular_file, unreadable
from otxgraph.common.reading import read_utf8
from otxgraph.common.rows import json_bytes
from otxgraph.model.convert import describe_type
from otxgraph.model.forms import InMemory, is_path
from otxgraph.model.sources import open_source
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S, check_budget
from otxgraph.runtime.deployed import deployed
from otxgraph.runtime.inputs.files import input_files
from otxgraph.runtime.inputs.sizes import resolve_shapes
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions


class Plan(Struct, forbid_unknown_fields=True):
    """The keys of the TOML file. The first four are swept."""

    models: list[FileName] = []
    dims: dict[str, list[int]] = {}
    threads: list[int] = []
    providers: list[str] = []
    shapes: dict[str, list[int]] = {}
    inputs: FileName | None = None
    seed: int = 0
    budget: float = DEFAULT_BUDGET_S
    device_id: int = 0
    provider_options: dict[str, str] = {}
    python: FileName | None = None
    custom_ops: list[FileName] = []
    timeout: float = DEFAULT_TIMEOUT_S
    level: str | int | None = None
    session_config: dict[str, str] = {}
    without: list[str] = []
    fix_dim: dict[str, int] = {}
    provider_library: list[FileName] = []
    session_options: FileName | None = None


@dataclass(frozen=True)
class Cell:
    """One run of ``explain``.

    Attributes:
        key: Changes with everything that decides the result, the model's bytes included.
        files: What it reads, by the names that they need in one folder.
        error: Why it cannot even be sent.
        options: Those of its sessions.
        in_memory: The model, if it has no file.
    """

    key: str
    model: str
    dims: dict[str, int]
    threads: int | None
    provider: str
    files: dict[str, Path] = field(default_factory=dict)
    error: str | None = None
    options: RunOptions = field(default_factory=RunOptions)
    in_memory: InMemory | None = None


class Objects(NamedTuple):
    """What Python may give that no TOML file can hold.

    Attributes:
        models: Those in memory, by label.
        session_options: In place of the plan's file.
    """

    models: Mapping[str, InMemory]
    session_options: Any = None


NO_OBJECTS = Objects({})


def plan_for(models: Sequence[StrPath], given: Mapping[str, Any]) -> Plan:
    """The plan for some models, among which may be one TOML file."""
    named = [str(os.fspath(model)) for model in models]
    files = [name for name in named if name.lower().endswith(".toml")]
    if len(files) > 1:
        raise OtxgraphError(f"{files[1]}: a sweep takes one TOML file. Merge them.")
    others = [name for name in named if name not in files]
    return make_plan(files[0] if files else None, {"models": others or None, **given})


def make_plan(file: StrPath | None, given: Mapping[str, Any]) -> Plan:
    """The file's settings, with the given ones in their place."""
    plan = Plan() if file is None else _read(Path(file))
    changes = {name: value for name, value in given.items() if value is not None}
    merged = msgspec.structs.asdict(plan) | changes
    if isinstance(changes.get("dims"), Mapping):
        merged["dims"] = plan.dims | dict(changes["dims"])
    plan = _convert(merged, "sweep")
    if not plan.models:
        raise OtxgraphError(f"{file or 'sweep'}: names no model. Give MODEL, or `models` in TOML.")
    _check(plan)
    return plan


def _check(plan: Plan) -> None:
    check_budget(plan.budget)
    if plan.seed < 0:
        raise OtxgraphError(f"--seed {plan.seed}: must be 0 or more.")
    for name, shape in plan.shapes.items():
        if min(shape, default=0) < 0:
            raise OtxgraphError(f"--shape {name}: has a negative size.")
    for threads in plan.threads or (None,):
        RunOptions(device_id=plan.device_id, threads=threads, timeout=plan.timeout)
    for name, sizes in plan.dims.items():
        if not sizes or min(sizes) < 0:
            raise OtxgraphError(f"--dim {name}: needs one or more sizes, none negative.")


def _convert(values: dict[str, Any], source: str) -> Plan:
    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if hasattr(value, "name") and hasattr(value, "value"):  # One of ORT's levels.
            return value.name
        if hasattr(value, "tolist"):
            return value.tolist()
        return [plain(item) for item in value] if isinstance(value, list | tuple | range) else value

    def listed(value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    values = plain(values)
    for name in values.keys() & {
        "models",
        "threads",
        "providers",
        "custom_ops",
        "without",
        "provider_library",
    }:
        values[name] = listed(values[name])
    if isinstance(values.get("dims"), dict):
        values["dims"] = {name: listed(sizes) for name, sizes in values["dims"].items()}
    for name in ("provider_options", "session_config"):
        if isinstance(settings := values.get(name), dict):
            values[name] = {
                key: str(int(v) if isinstance(v, bool) else v) if isinstance(v, int | float) else v
                for key, v in settings.items()
            }
    try:
        return msgspec.convert(values, Plan)
    except msgspec.ValidationError as error:
        keys = ", ".join(Plan.__struct_fields__)
        problem = f"{str(error).replace('$.', ''):.200}"
        if "matching regex" in problem:
            problem = f"A path{problem.rpartition(' -')[2]} has a control character. Write \\ as /"
        raise OtxgraphError(f"{source}: {problem}. The keys are {keys}.") from error


def _read(path: Path) -> Plan:
    """Paths in the file start from its folder."""
    try:
        values = tomllib.loads(read_utf8(path, limits.SETTINGS_BYTES).decode())
        plan = _convert(values, str(path))
    except (ValueError, RecursionError) as error:
        raise OtxgraphError(f"{path}: is not valid TOML in UTF-8 ({error}). Correct it.") from error
    try:
        _check(plan)
    except OtxgraphError as error:
        raise OtxgraphError(f"{path}: {error}") from error

    def beside(name: str) -> str:
        return str(path.parent / os.path.expanduser(name)) if is_path(name) else name

    plan.models, plan.custom_ops = [*map(beside, plan.models)], [*map(beside, plan.custom_ops)]
    plan.inputs = plan.inputs and beside(plan.inputs)
    plan.session_options = plan.session_options and beside(plan.session_options)
    plan.provider_library = [*map(beside, plan.provider_library)]
    if plan.python and os.path.dirname(plan.python):
        plan.python = os.path.abspath(beside(plan.python))
    return plan


def make_cells(plan: Plan, objects: Objects = NO_OBJECTS) -> list[Cell]:
    """Every combination. A model is swept only over the dimensions that it has."""
    threads: list[int | None] = [*plan.threads] or [None]
    runs = {
        (provider, count): _run_options(plan, provider, count, objects.session_options)
        for provider in plan.providers or ["auto"]
        for count in threads
    }
    usual = next(iter(runs.values()))
    inputs = input_files(Path(plan.inputs)) if plan.inputs else []
    shared = {f"inputs/{file.name}": file for file in inputs}
    for kind, paths in (("ops", usual.custom_ops), ("plugins", usual.session.provider_libraries)):
        shared |= {f"{kind}/{i}/{Path(name).name}": Path(name) for i, name in enumerate(paths)}
    common = (
        [_hash(file) for file in shared.values()],
        [plan.shapes, plan.seed, plan.budget, plan.device_id, plan.provider_options, plan.python],
    )
    cells: dict[str, Cell] = {}
    unused = set(plan.dims)
    for model in dict.fromkeys(plan.models):
        held = objects.models.get(model)
        try:
            files, names = _inspect(held or model, plan)
            hashes, error = [_hash(file) for file in files.values()], None
        except OtxgraphError as problem:
            files, names, hashes, error = {}, list(plan.dims), [], str(problem)
        unused -= set(names)
        axes: list[list[Any]] = [[*runs], *(list(dict.fromkeys(plan.dims[n])) for n in names)]
        for run, *sizes in itertools.product(*axes):
            options = runs[run]
            provider, count = run[0], options.threads
            dims = dict(zip(names, sizes, strict=True))
            facts = [model, hashes, dims, count, provider, common]
            if (
                plan.session_options
                or objects.session_options
                or options.session != SessionSettings()
            ):
                facts += [options.session, options.provider, options.provider_options]
            key = hashlib.sha256(json_bytes(facts, order="sorted")).hexdigest()[:16]
            cells[key] = Cell(
                key, model, dims, count, provider, files | shared, error, options, held
            )
            if len(cells) > limits.SWEEP_CELLS:
                raise OtxgraphError(f"The sweep has over {limits.SWEEP_CELLS:,} cells. Split it.")
    if unused:
        raise OtxgraphError(
            f"--dim {min(unused)}: no model has that dimension. `otxgraph explain` shows theirs."
        )
    return list(cells.values())


def _run_options(plan: Plan, provider: str, threads: int | None, given: Any) -> RunOptions:
    device = provider, plan.device_id, plan.provider_options
    return deployed(
        RunOptions(*device, threads, plan.python, plan.timeout, plan.custom_ops),
        level=plan.level,
        session_config=plan.session_config,
        without=plan.without,
        fix_dim=plan.fix_dim,
        provider_library=plan.provider_library,
        session_options=plan.session_options if given is None else given,
    )


def _inspect(model: str, plan: Plan) -> tuple[dict[str, Path], list[str]]:
    """A model's files, its own first, and the swept dimensions that it has."""
    source = open_source(model, weights=False)
    shapes = {value.name: describe_type(value.type)[1] for value in source.proto.graph.input}
    declared = {name: shape for name, shape in shapes.items() if shape is not None}

    def has(name: str) -> bool:
        try:
            resolve_shapes(declared, {}, {name: 1})
        except OtxgraphError:
            return False
        return True

    own = source.file or source.text_file
    files = {f"model/{own.name}": own} if own else {}
    files |= {f"model/{location}": file for location, file in source.external.items()}
    return files, [name for name in plan.dims if has(name)]


def _hash(path: Path) -> str:
    try:
        require_regular_file(path)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from error
