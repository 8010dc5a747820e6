"""The public surface as it is now, in the listing's form: a set of words under each heading."""

import inspect
import re

import click
import msgspec
import pandas as pd

import otxgraph
from otxgraph.analysis.advice import AppliedRow
from otxgraph.analysis.check.rows import Workaround
from otxgraph.api.check import Reproducer
from otxgraph.capture.records import Capture
from otxgraph.cli.group import group

# The package calls these across its modules. They are promised to nobody.
INTERNAL = """Explanation.of EngineComparison.of Estimate.overlaps Estimate.widened
    Recipe.frame Recipe.scale Recipe.tensor ImageFolder.found ImageFolder.sizes
    AppliedRow.measured""".split()
# Their keys are data, such as the names of nodes.
MAPS = """alternatives assumed build_options by_kind by_precision comparison config details
    device_information fixed_dims flops_per_s_by_dtype fusions inference_options inputs
    instead lost model_options node_times node_times.* performance_summary provider_options
    reasons reporting_options scores sites system_options unreadable outputs.differences
    cases[].levels levels[].outputs""".split()
# What these hold depends on a timing or on ORT's bugs, and is listed elsewhere.
CLOSED = (
    "applied.changes",
    "applied.rejected",
    "applied.second_size",
    "applied.remedy",
    "applied.combinations",
    "backends[].explanation",
    "failure",
)
# Defaults that follow ORT's releases.
MOVING = ("anchors", "elementwise", "stops", "ort_web")


def python_names():
    found = {}
    for module in (otxgraph, otxgraph.backend, otxgraph.tasks, otxgraph.trt):
        found[module.__name__] = set(module.__all__)
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if module is otxgraph or getattr(otxgraph, name, None) is not value:
                found |= _class(path, value) if inspect.isclass(value) else _call(path, value)
    return found


def _call(path, function):
    """The heading has what a caller may give by position, or must give. The rest are words."""
    fixed, optional = [], set()
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if default is not parameter.empty:
            moving = callable(default) or parameter.name in MOVING
            text += "=..." if moving else f"={default!r}".replace(" ", "")
        if parameter.kind is parameter.VAR_KEYWORD:
            optional.add("**")
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            fixed += [text] * (text != "self")
        elif default is parameter.empty:
            fixed.append(f"{text}=REQUIRED")
        else:
            optional.add(text)
    return {f"{path}({', '.join(fixed)})": optional}


def _members(kind):
    names = {*getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "__struct_fields__", ())}
    for base in kind.__mro__:
        if base.__module__.startswith("otxgraph"):
            names |= {*vars(base), *re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(base))}
    return {n for n in names if not n.startswith("_") and f"{kind.__name__}.{n}" not in INTERNAL}


def _class(path, kind):
    """What it has just as its public base does is listed only there."""
    ours = [base for base in kind.__mro__[1:] if base.__name__ in otxgraph.__all__]
    others = [base for base in kind.__mro__[1:-1] if not base.__module__.startswith("otxgraph")]
    members = _members(kind)
    own = members - (_members(ours[0]) if ours else set())
    found = {f"class {path}": own | {f"({base.__name__})" for base in ours + others}}
    # Users are handed results and prepared models, and construct the rest.
    handed = ("to_dict" in members and kind is not otxgraph.Estimate) or "run" in members
    for name in members if handed or issubclass(kind, Exception) else {*members, "__init__"}:
        if inspect.isfunction(method := getattr(kind, name, None)) or inspect.ismethod(method):
            call = _call(f"{path}.{name}", method)
            if name in own or not ours or call != _call(f"{path}.{name}", getattr(ours[0], name)):
                found |= call
    return found


def flags(command=group, path="otxgraph"):
    arguments = [
        ("{}" if each.required else "[{}]").format(each.name.upper()) + "..." * (each.nargs < 0)
        for each in command.params
        if isinstance(each, click.Argument)
    ]
    words = {
        name + _value(each)
        for each in command.params
        if isinstance(each, click.Option)
        for name in each.opts
    }
    words |= {
        f"{each.opts[0]}={choice}"
        for each in command.params
        for choice in getattr(each.type, "choices", ())
    }
    found = {" ".join([path, *arguments]): words}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found |= flags(command.get_command(context, name), f"{path} {name}")
    return found


def _value(option):
    kind = {"integer": "N", "float": "X"}.get(option.type.name, "TEXT")
    return "" if option.is_flag else f"={kind}" + "..." * option.multiple + "!" * option.required


def capture_records(kind=None):
    """Each record of the capture, with its fields as msgspec describes them."""
    kind = kind or msgspec.inspect.type_info(Capture)
    if isinstance(kind, msgspec.inspect.StructType):
        found, inner = {kind.cls.__name__: kind.fields}, [field.type for field in kind.fields]
    else:
        parts = (getattr(kind, name, None) for name in ("item_type", "value_type"))
        found, inner = {}, [*filter(None, parts), *getattr(kind, "types", ())]
    for each in inner:
        found |= capture_records(each)
    return found


def capture_fields():
    """With their defaults, since a file leaves those out and a new one would change its meaning."""

    def word(field):
        made = field.default_factory
        default = field.default if made is msgspec.NODEFAULT else made()
        return f"{field.encode_name}={msgspec.json.encode(default).decode()}"

    found = {}
    for name, fields in capture_records().items():
        required = ", ".join(sorted(field.encode_name for field in fields if field.required))
        found[f"{name}({required})"] = {word(field) for field in fields if not field.required}
    return found


def add_keys(found, value, path=""):
    """``.gains[]`` is a row of ``gains``, and ``*`` any key of a map."""
    if path.removeprefix(".") in CLOSED:
        return
    if isinstance(value, list):
        for item in value:
            add_keys(found, item, f"{path}[]")
    elif isinstance(value, dict):
        is_map = any(path.endswith(f".{name}") for name in MAPS)
        if not is_map:
            found.setdefault(path or ".", set()).update(value)
        for key, item in value.items():
            add_keys(found, item, f"{path}.{'*' if is_map else key}")


def add_columns(found, result):
    """The columns of a result's tables, and the attributes of the records that it holds."""
    for name in _members(type(result)):
        value, path = getattr(result, name), f"{type(result).__name__}.{name}"
        if isinstance(value, pd.DataFrame):
            found.setdefault(path, set()).update(value.columns)
        elif isinstance(value, AppliedRow | Reproducer | Workaround):
            found.setdefault(path, set()).update(_members(type(value)))
