"""The texts of a reproducer: its script, its bug report, and the lines that avoid the fault."""

from collections.abc import Mapping

import onnx
from msgspec.structs import asdict

from otxgraph.analysis.check.rows import CheckResult, Reproducer
from otxgraph.analysis.rows import NodeRow
from otxgraph.capture.records import CPU
from otxgraph.capture.session import SessionSettings, ort_level
from otxgraph.common.rows import Row
from otxgraph.common.units import count
from otxgraph.model.hub import is_address, parse_address
from otxgraph.report.templating import templates
from otxgraph.report.text import printable, tally
from otxgraph.report.words import check as check_words
from otxgraph.report.words.run import option_lines, plugin_lines

# Not model.onnx and inputs.npz, which may be the user's own.
FILE_NAMES = MODEL, INPUTS, SCRIPT, REPORT = "repro.onnx", "repro.npz", "repro.py", "repro.md"

_LISTED_NODES = 40


class Settings(Row, frozen=True):
    """What a user must set to get a session. The fields are those of a ``SessionSpec``."""

    level: str
    disabled: list[str]
    provider: str
    provider_options: dict[str, str]
    threads: int | None
    custom_ops: list[str]
    settings: SessionSettings
    deployed: SessionSettings


def workaround_lines(model: str, spec: Settings) -> str:
    """Python that builds the session, for the model as named."""
    lines = ["import onnxruntime as ort"]
    source = ascii("model.onnx" if model.startswith(("example:", "<")) else model)
    if is_address(model):
        remote = parse_address(model)
        lines.append("from huggingface_hub import hf_hub_download")
        revision = f", revision={remote.revision!a}" if remote.revision else ""
        kind = "" if remote.kind == "model" else f", repo_type={remote.kind!a}"
        source = f"hf_hub_download({remote.repository!a}, {remote.file!a}{revision}{kind})"
    if spec.provider.startswith(("CUDA", "Tensorrt")):
        lines.append("ort.preload_dlls()")
    lines += [
        *plugin_lines(spec.settings),
        "options = ort.SessionOptions()",
        f"options.graph_optimization_level = ort.GraphOptimizationLevel.{ort_level(spec.level)}",
        *option_lines(spec.settings),
        *(f"options.register_custom_ops_library({path!a})" for path in spec.custom_ops),
    ]
    provider = CPU if spec.provider == CPU else (spec.provider, spec.provider_options)
    arguments = [source, "options", f"providers={[provider]!a}"]
    if spec.settings.without:
        arguments.append(f"disabled_optimizers={spec.settings.without!a}")
    return "\n".join(
        [*lines, "session = ort.InferenceSession(", *(f"    {a}," for a in arguments), ")"]
    )


def script(
    spec: Settings,
    tolerances: Mapping[str, tuple[float, float]],
    classes: list[str],
    sequences: Mapping[str, int],
    timeout_s: float,
) -> str:
    """A program that shows the fault with nothing but numpy and onnxruntime.

    Args:
        classes: The outputs whose top class changes.
    """
    environment = templates().overlay(autoescape=False, finalize=None, keep_trailing_newline=True)
    environment.filters["py"] = ascii  # Whatever comes from the model stays a literal.
    return environment.get_template("repro.py.j2").render(
        asdict(spec),
        without=spec.deployed.without,
        plugin_lines=plugin_lines(spec.settings),
        option_lines=option_lines(spec.settings),
        model=MODEL,
        inputs=INPUTS,
        level=ort_level(spec.level),
        tolerances=dict(tolerances),
        classes=classes,
        sequences=dict(sequences),
        timeout=timeout_s,
    )


def shows_fault(output: str, level: str) -> bool:
    """Whether the script printed that the level is at fault."""
    return any(line.startswith(f"{ort_level(level)}: FAULT") for line in output.splitlines())


def bug_report(
    result: CheckResult,
    found: Reproducer[NodeRow],
    model: onnx.ModelProto,
    python: str,
    output: str,
) -> str:
    """Markdown under the headings of ORT's issue form."""
    env = result.environment
    level, culprits = ort_level(found.level), " and ".join(found.culprits)
    effect = "makes a working model fail" if result.failure else "changes a model's outputs"
    nodes = count(len(found.nodes), "node")
    facts = [f"The model has {nodes}: {tally(node.op for node in found.nodes)}."]
    facts.append(f"At {level}, {found.symptom}.")
    if place := result.first_new_error:
        facts += [check_words.change(place), *filter(None, [check_words.reference(place)])]
    repair = f" Disabling {culprits} repairs it." if culprits else ""
    opsets = ", ".join(f"{o.domain or 'ai.onnx'} {o.version}" for o in model.opset_import)
    setting = [
        f"ONNX Runtime: {env.ort_version}, Python API ({python})",
        f"Execution provider: {env.provider}",
        f"Platform: {env.system}",
        f"CPU: {env.cpu}",
        f"Model: IR version {model.ir_version}, opsets {opsets}",
    ]
    return "\n\n".join(
        [
            f"# {culprits or 'Graph optimization'} {effect} at {level}",
            "## Describe the issue",
            f"The attached model runs at ORT_DISABLE_ALL, and goes wrong at {level}.{repair}",
            _block(facts),
            _block(_listing(model)),
            "## To reproduce",
            f"Put `{MODEL}`, `{INPUTS}` and `{SCRIPT}` in one folder, and run `python {SCRIPT}`:",
            _block(output.splitlines()),
            "## Environment",
            _block(setting) + "\n",
        ]
    )


def _listing(model: onnx.ModelProto) -> list[str]:
    graph = model.graph
    lines = [f"input {onnx.helper.printable_value_info(value)}" for value in graph.input]
    for tensor in graph.initializer[:_LISTED_NODES]:
        line = f"initializer {onnx.helper.printable_tensor_proto(tensor)}"
        array = onnx.numpy_helper.to_array(tensor)
        lines.append(f"{line} = {array.tolist()}" if array.size <= 8 else line)
    for node in graph.node[:_LISTED_NODES]:
        lines.append(onnx.helper.printable_node(node, subgraphs=True)[0][:300])
    if len(graph.node) > _LISTED_NODES:
        lines.append("...")
    return lines + [f"output {onnx.helper.printable_value_info(value)}" for value in graph.output]


def _block(lines: list[str]) -> str:
    """Indented code, which no name from a model can close."""
    return "\n".join(f"    {printable(line)}" for line in lines)
