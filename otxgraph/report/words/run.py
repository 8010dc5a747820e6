"""What several commands say of a session: where it ran, on what, how it failed, how to set it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PureWindowsPath

from otxgraph.analysis.rows import InputRow
from otxgraph.capture.records import CPU, Environment, Failure, Input
from otxgraph.capture.session import SessionSettings, ort_level
from otxgraph.common.units import count
from otxgraph.report.text import listed, shape, tally

_LISTED_SIZES = 6


def setting(environment: Environment, timed: bool = False) -> str:
    """Where it ran. The CPU's threads are named only if the run was ``timed``."""
    parts = [f"ONNX Runtime {environment.ort_version}"]
    if environment.provider == CPU:
        parts.append(f"CPU ({environment.cpu})")
        if timed:
            threads = environment.threads
            parts.append(count(threads, "thread") if threads else "default threads")
    else:
        provider = environment.provider.removesuffix("ExecutionProvider")
        parts.append(f"{provider} ({environment.gpu})" if environment.gpu else provider)
    options = environment.provider_options
    if "use_tf32" in options:
        parts.append("TF32 " + ("on" if options["use_tf32"] == "1" else "off"))
    if has_cuda_graph(environment):
        parts.append("CUDA graph")
    return ", ".join(parts + session_parts(environment.session))


def has_cuda_graph(environment: Environment) -> bool:
    values = (v for key, v in environment.provider_options.items() if "cuda_graph" in key)
    return any(value.lower() in ("1", "true") for value in values)


def session_parts(session: SessionSettings) -> list[str]:
    """Each way in which a session is not ORT's default."""
    parts = [f"level {session.level}"] if session.level != "all" else []
    parts += [f"without {' and '.join(session.without)}"] if session.without else []
    parts += [f"{key}={value}" for key, value in session.config.items()]
    parts += [f"{name} fixed at {size}" for name, size in session.fixed_dims.items()]
    parts += [f"{name}={value}" for name, value in session.changed_attributes().items()]
    return parts + [f"plugin {PureWindowsPath(path).name}" for path in session.provider_libraries]


def sizes(inputs: Iterable[InputRow | Input], assumed: Mapping[str, int] | None = None) -> str:
    """The sizes that were assumed, or if none was, the shapes of the inputs."""
    if not assumed:
        return "Inputs: " + tally((f"{fed.name} {shape(fed.shape)}" for fed in inputs), 3)
    pairs = [f"{name}={size}" for name, size in assumed.items()]
    return f"Assumed {listed(pairs, _LISTED_SIZES)} (set with --dim)"


def node_counts(nodes: Mapping[str, int]) -> str:
    """``Nodes: disable 164, basic 120``, from their number at each level."""
    return "Nodes: " + ", ".join(f"{level} {number:,}" for level, number in nodes.items())


def failure(failed: Failure | None) -> str | None:
    if not failed:
        return None
    return f"Level {failed.level} fails while {stage(failed)}: {failed.message}."


def stage(failed: Failure) -> str:
    return "creating the session" if failed.stage == "create" else "running"


def session_lines(
    model: str,
    settings: SessionSettings,
    provider: str,
    provider_options: Mapping[str, str],
    threads: int | None = None,
    custom_ops: Sequence[str] = (),
    ort: str = "ort",
) -> list[str]:
    """Python that makes ``session``.

    Args:
        model: An expression for the model.
        ort: The name under which onnxruntime was imported.
    """
    lines = plugin_lines(settings, ort)
    if provider.startswith(("CUDA", "Tensorrt")):
        lines.append(f"{ort}.preload_dlls()")
    if provider.startswith("Tensorrt"):
        lines.append("# TensorRT 10's libraries must be on the loader's path.")
    level = f"{ort}.GraphOptimizationLevel.{ort_level(settings.level)}"
    lines += [f"options = {ort}.SessionOptions()", f"options.graph_optimization_level = {level}"]
    lines += [f"options.intra_op_num_threads = {threads}"] if threads else []
    lines += option_lines(settings, ort)
    lines += [disabling(settings.without)] if settings.without else []
    lines += [f"options.register_custom_ops_library({path!a})" for path in custom_ops]
    # Once its library is registered, a plugin provider is named like any other.
    providers = [CPU if provider == CPU else (provider, dict(provider_options))]
    return [*lines, f"session = {ort}.InferenceSession({model}, options, providers={providers!a})"]


def plugin_lines(settings: SessionSettings, ort: str = "ort") -> list[str]:
    """Python that registers the plugin providers, which a process may do only once."""
    return [
        f'{ort}.register_execution_provider_library("plugin{index}", {path!a})'
        for index, path in enumerate(settings.provider_libraries)
    ]


def option_lines(settings: SessionSettings, ort: str = "ort") -> list[str]:
    """Python that gives ``options`` the settings, but for the level and disabled optimizers."""
    enums = {"execution_mode": f"{ort}.ExecutionMode.", "execution_order": f"{ort}.ExecutionOrder."}
    attributes, fixed_dims = settings.changed_attributes(), settings.fixed_dims
    return [
        *(f"options.{name} = {enums.get(name, '')}{value}" for name, value in attributes.items()),
        *(f"options.add_session_config_entry{entry!a}" for entry in settings.config.items()),
        *(f"options.add_free_dimension_override_by_name{pair!a}" for pair in fixed_dims.items()),
    ]


def disabling(optimizers: Sequence[str]) -> str:
    """The line that switches optimizers off. ORT splits the setting on semicolons."""
    key, names = "optimization.disable_specified_optimizers", json.dumps(";".join(optimizers))
    return f'options.add_session_config_entry("{key}", {names})'
