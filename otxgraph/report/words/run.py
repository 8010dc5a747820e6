"""What several commands say of a session: where it ran, on what, how it failed, how to set it."""

import json
from collections.abc import Iterable, Mapping, Sequence

from otxgraph.analysis.rows import InputRow
from otxgraph.capture.records import CPU, Environment, Failure, Input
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
    if options.get("enable_cuda_graph") == "1":
        parts.append("CUDA graph")
    return ", ".join(parts)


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


def disabling(optimizers: Sequence[str]) -> str:
    """The line that switches optimizers off. ORT splits the setting on semicolons."""
    key, names = "optimization.disable_specified_optimizers", json.dumps(";".join(optimizers))
    return f'options.add_session_config_entry("{key}", {names})'
