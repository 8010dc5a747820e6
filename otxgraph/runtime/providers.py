"""Choosing an execution provider, and proving that it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path
from statistics import median

from otxgraph.capture.records import CPU
from otxgraph.capture.session import SessionSettings
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.runtime.client import Worker, brief
from otxgraph.runtime.probe import probe_feed
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.worker.cuda import GRAPH_OPTIONS
from otxgraph.runtime.worker_session import WorkerSession

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
INSTALL_CUDA = "Install otxgraph's `cuda` extra"
_INSTALL = {
    CUDA: INSTALL_CUDA,
    TENSORRT: "It needs TensorRT 10, and pip's default is 11. Install otxgraph's `tensorrt` extra",
}


class Purpose(Enum):
    """What a session is for, which decides two of its provider's options.

    Attributes:
        TIMING: Runs on one bound feed, with the options as the user gave them.
        NEW_INPUTS: Runs on a new feed each time. A CUDA graph would replay the first, and is off.
        COMPARING: The same, and TF32 is off unless the user asked for it. Its rounding depends on
            the kernel chosen, and would hide or mimic a wrong rewrite.
    """

    TIMING = auto()
    NEW_INPUTS = auto()
    COMPARING = auto()


@dataclass(frozen=True)
class Provider:
    """A provider that started.

    Attributes:
        options: Those to pass it.
        effective: Those in effect, with its defaults.
        libraries: The plugins to register, its own among them if it is one.
    """

    name: str
    options: dict[str, str]
    effective: dict[str, str]
    libraries: tuple[str, ...] = ()

    def options_for(self, purpose: Purpose) -> dict[str, str]:
        if purpose is Purpose.TIMING:
            return self.options
        options = {key: value for key, value in self.options.items() if key not in GRAPH_OPTIONS}
        if purpose is Purpose.COMPARING and self.name == CUDA:
            options.setdefault("use_tf32", "0")
        return options


class UnavailableError(Exception):
    """Why a provider does not start, and what to do about it."""


def start_provider(
    worker: Worker, probe: Path, name: str, options: RunOptions, libraries: Sequence[str] = ()
) -> Provider:
    """Create a session on a provider. ORT lists providers that cannot start, and drops them.

    Args:
        libraries: Plugins to register.
    """
    built, gpus = worker.description.providers, worker.description.gpus
    offered = _plugin_devices(worker, libraries)
    if name not in (*built, *offered):
        names = dict.fromkeys(map(short_name, [*built, *offered, *worker.installed_plugins()]))
        raise UnavailableError(
            f"this ONNX Runtime ({worker.description.version}) has only {', '.join(names)}. "
            "Use one of them, a plugin with --provider-library, or another build with --python"
        )
    settings = {key: str(value) for key, value in options.provider_options.items()}
    if name in offered:
        if options.device_id >= (devices := offered.count(name)):
            raise UnavailableError(
                f"there is no --device-id {options.device_id}. Use 0 to {devices - 1}"
            )
    elif name in (CUDA, TENSORRT):
        if not gpus:
            raise UnavailableError("no NVIDIA driver or GPU is visible here. Use --provider cpu")
        if options.device_id >= gpus:
            raise UnavailableError(
                f"there is no --device-id {options.device_id}. Use 0 to {gpus - 1}"
            )
        settings.setdefault("device_id", str(options.device_id))
    try:
        spec = SessionSpec(
            str(probe),
            provider=name,
            provider_options=settings,
            deployed=SessionSettings(provider_libraries=list(libraries)),
            plugin_device=options.device_id,
        )
        return Provider(name, settings, worker.create(spec), tuple(libraries))
    except WorkerError as error:
        missing = [line for line in worker.log().splitlines() if "Failed to load" in line]
        if missing:
            remedy = _INSTALL.get(name, "Install its libraries")
            raise UnavailableError(f"{brief(missing[0], 200)}. {remedy}") from error
        remedy = "Check --provider-option" if options.provider_options else "Run `otxgraph doctor`"
        raise UnavailableError(f"{str(error).rstrip('.')}. {remedy}") from error


def _plugin_devices(worker: Worker, libraries: Sequence[str]) -> list[str]:
    """The provider of each device that these plugins offer."""
    offered = []
    for library in libraries:
        try:
            found = worker.register_plugin(library)
        except WorkerError as error:
            raise UnavailableError(
                f"the plugin {library} does not load ({error}). Name a plugin provider's library "
                f"that is built for ONNX Runtime {worker.description.version}"
            ) from error
        if not found:
            raise UnavailableError(
                f"the plugin {library} loads, but finds no device here. Check its driver"
            )
        offered += found
    return offered


def choose_provider(
    worker: Worker, probe: Path, options: RunOptions, warnings: list[str]
) -> Provider:
    """The provider asked for: built in, in a library that was given, or in an installed plugin.

    ``auto`` is that of the first library given, or else CUDA where it starts, or else the CPU.
    """
    asked, libraries = options.provider, options.session.provider_libraries
    try:
        offered = _plugin_devices(worker, libraries)
    except UnavailableError as error:
        raise OtxgraphError(f"--provider-library: {error}.") from error
    known = {short_name(name): name for name in (*worker.description.providers, *offered)}
    name = known.get(short_name(asked), asked)
    if asked == "auto":
        name = offered[0] if offered else CUDA if worker.description.gpus else CPU
    elif short_name(asked) not in known:
        for plugin, library in worker.installed_plugins().items():
            if short_name(plugin) == short_name(asked):
                name, libraries = plugin, [*libraries, library]
    try:
        provider = start_provider(worker, probe, name, options, libraries)
    except UnavailableError as error:
        # Options meant for the GPU show that the CPU is not what the user wants.
        wanted = asked != "auto" or options.provider_options or options.device_id or libraries
        if wanted or name == CPU:
            raise OtxgraphError(f"--provider {asked}: {error}.") from error
        warnings.append(f"A GPU is present, but this ran on the CPU: {error}.")
        return Provider(CPU, {}, {})
    if provider.name == CPU and (options.provider_options or options.device_id):
        warnings.append("The CPU provider ignores --provider-option and --device-id.")
    return provider


def try_cupti(worker: Worker, probe: Path, options: dict[str, str]) -> float:
    """Record the probe on CUDA, and return the microseconds between two queued kernels.

    Raises:
        UnavailableError: CUPTI does not work here.
    """
    spec = SessionSpec(str(probe), provider=CUDA, provider_options=options)
    try:
        # Large enough that on any GPU the host launches faster than the kernels run.
        with WorkerSession(worker, spec, probe_feed(2**23)) as session:
            session.time(1)
            activity = session.trace(1)
    except WorkerError as error:
        raise UnavailableError(
            f"CUPTI does not start ({error}). {INSTALL_CUDA}, on Linux"
        ) from error
    kernels = sorted(
        (w.start_ns, w.end_ns) for w in activity.work if w.kind == "kernel" and w.end_ns
    )
    if len(kernels) < 2:
        raise UnavailableError("CUPTI recorded nothing. Detach any other profiler")
    return max(median(start - end for (_, end), (start, _) in pairwise(kernels)), 0) / 1000


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()
