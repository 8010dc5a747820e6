"""ORT on one provider, and one model on it: every session of a job is opened here."""

import copy
import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import msgspec

from otxgraph.capture.records import ALWAYS_ON, Environment, Failure
from otxgraph.capture.session import SessionSettings
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, temporary_folder
from otxgraph.common.packages import clash, distributions
from otxgraph.common.units import abridged
from otxgraph.model.graph import Graph
from otxgraph.model.optimized import SPILL_FILE, OptimizedReader
from otxgraph.model.optimizers import RULES, OptimizerLog
from otxgraph.model.prepare import Prepared, prepare, prepare_inline
from otxgraph.model.sources import ort_format_file
from otxgraph.profiles.events import Recording
from otxgraph.runtime import baseline_errors, machine
from otxgraph.runtime.causes import hidden_cause
from otxgraph.runtime.client import Description, Worker
from otxgraph.runtime.gpu.nvml import Gpu, gpu_uuid, open_gpu
from otxgraph.runtime.ignored import require_dimensions, require_optimizers
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.probe import write_probe
from otxgraph.runtime.providers import TENSORRT, Provider, Purpose, choose_provider
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.timers import Configuration
from otxgraph.runtime.worker_session import WorkerSession, can_share_threads

_T = TypeVar("_T")

Tool = Literal["shapes", "transformers"]

_TOO_LARGE = re.compile(r"Protobuf serialization failed|protobuf size of 2GB|larger than 2GB")
_EXTERNAL = "session.optimized_model_external_initializers"
# Shape inference cannot read an external constant, and this holds any list of sizes or axes.
_EXTERNAL_FROM_BYTES = 2**16 + 1
# A session holds its weights as they are and packed, and a fifth of the memory is left free.
_WEIGHT_COPIES = 2.5
_PROCESS_BYTES, _CUDA_CONTEXT_BYTES = 1 << 28, 1 << 30


@dataclasses.dataclass(frozen=True)
class SavedGraph:
    """A file that ORT saved.

    Attributes:
        data_folder: Where its external weights are. Give it to any session of this file.
        log: The optimizers that made it.
    """

    path: Path
    data_folder: Path
    log: OptimizerLog


class Partition(NamedTuple):
    """The nodes that a provider took together, each as its name, op and domain."""

    provider: str
    nodes: list[tuple[str, str, str]]


class Runner:
    """ORT in one worker, on one provider. It is the host of the sessions that it opens.

    Attributes:
        folder: For temporary files.
        warnings: What the user should know, gathered along the job.
    """

    def __init__(self, options: RunOptions, folder: Path, worker: Worker) -> None:
        self.options, self.folder, self.worker = options, folder, worker
        self.probe = write_probe(folder)
        self.warnings = list(options.warnings)
        self._weights_apart = False
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def description(self) -> Description:
        return self.worker.description

    @property
    def levels(self) -> list[str]:
        """The levels that this ORT has, up to the deployed one."""
        levels, last = self.description.levels, self.options.session.level
        if last not in levels:
            raise OtxgraphError(
                f"--level {last}: ONNX Runtime {self.description.version} has no such level. "
                f"Use {', '.join(levels)}."
            )
        return levels[: levels.index(last) + 1]

    @cached_property
    def provider(self) -> Provider:
        self.warnings += filter(None, [self.package_clash])
        return choose_provider(self.worker, self.probe, self.options, self.warnings)

    @cached_property
    def deployed(self) -> SessionSettings:
        """The user's settings, which every session has.

        Raises:
            OtxgraphError: ORT would refuse one of them, or ignore an optimizer's name.
        """
        asked = self.options.session
        settings = msgspec.structs.replace(asked, provider_libraries=list(self.provider.libraries))
        if asked.without or asked.config:
            try:
                known = self._optimizers("all", settings)
            except WorkerError as error:
                entries = abridged([f"{key}={value}" for key, value in asked.config.items()], 6)
                raise OtxgraphError(
                    f"--session-config {entries}: ONNX Runtime creates no session with that: "
                    f"{str(error).rstrip('.')}. Correct it."
                ) from error
            if asked.config and not set(asked.without) <= set(known):
                # An entry may have taken away the very optimizer that is named.
                known += self._optimizers("all", msgspec.structs.replace(settings, config={}))
            require_optimizers("--without", asked.without, known)
        return settings

    def optimizers(self, level: str) -> list[str]:
        """Every name that can still be disabled at a level, in the order in which ORT runs them."""
        names = self._optimizers(level, self.deployed)
        return [name for name in names if name not in self.deployed.without]

    def _optimizers(self, level: str, settings: SessionSettings) -> list[str]:
        all_on = msgspec.structs.replace(settings, without=[])
        spec = self._spec(self.probe, level, Purpose.TIMING, all_on)
        self.worker.create(dataclasses.replace(spec, threads=1, custom_ops=(), graph_only=True))
        words = self.worker.log().split()
        ran = OptimizerLog.parse(" ".join(words)).ran - ALWAYS_ON
        transformers = sorted(ran, key=words.index)
        return list(dict.fromkeys(n for t in transformers for n in (t, *RULES.get(t, ()))))

    @cached_property
    def gpu(self) -> Gpu | None:
        """The NVIDIA GPU that the provider uses, if NVML can read it."""
        uuid = gpu_uuid(self.worker, self.provider.name, self.provider.options)
        return self._resources.enter_context(open_gpu(uuid))

    def environment(self, purpose: Purpose = Purpose.TIMING) -> Environment:
        provider = self.provider
        options = provider.options | provider.effective
        used = provider.options_for(purpose)
        if purpose is not Purpose.TIMING:
            options |= dict.fromkeys(provider.options.keys() - used.keys(), "0") | used
        return msgspec.structs.replace(
            machine.describe_machine(),
            ort_version=self.description.version,
            provider=provider.name,
            provider_options=options,
            threads=self.options.threads,
            gpu=self.gpu.name if self.gpu else None,
            driver=self.gpu.driver if self.gpu else None,
            session=self.deployed,
        )

    def warn_if_gpu_is_shared(self) -> None:
        if self.gpu and (others := self.gpu.sample().other_processes):
            self.warnings.append(
                f"Other processes ({others}) use the GPU. "
                "They may slow it, and count in its memory."
            )

    def spec_of(
        self, path: StrPath, level: str = "disable", purpose: Purpose = Purpose.TIMING
    ) -> SessionSpec:
        """A session of any file, with the job's provider and options."""
        return self._spec(path, level, purpose, self.deployed)

    def _spec(
        self, path: StrPath, level: str, purpose: Purpose, deployed: SessionSettings
    ) -> SessionSpec:
        return SessionSpec(
            path=os.fspath(path),
            level=level,
            provider=self.provider.name,
            provider_options=self.provider.options_for(purpose),
            threads=self.options.threads,
            custom_ops=tuple(map(os.path.abspath, self.options.custom_ops)),
            deployed=deployed,
            plugin_device=self.options.device_id,
        )

    def open(self, spec: SessionSpec, feed: Mapping[str, Any] | None = None) -> WorkerSession:
        """Create a session. ``feed`` is what it will be timed on."""
        return self._saving(spec, lambda final: WorkerSession(self.worker, final, feed))

    def run(self, spec: SessionSpec, feed: Mapping[str, Any], runs: int = 1) -> list[Values]:
        """The outputs of each of some runs of a new session."""
        with self.open(spec) as session:
            return [session.run(feed) for _ in range(runs)]

    def try_loading(self, spec: SessionSpec) -> None:
        """Create a session and drop it."""
        self.worker.create(spec)

    def verbose_log(self, spec: SessionSpec) -> str:
        """All that ORT logs while it creates a session."""
        self.worker.create(dataclasses.replace(spec, graph_only=True, verbose=True))
        return self.worker.log()

    def try_running(self, spec: SessionSpec, feed: Feed) -> None:
        """Run a new session once, in the way that it would be timed."""
        with self.open(spec, feed.values) as session:
            session.time(1)

    def profile(self, spec: SessionSpec, feed: Feed, runs: int) -> Recording:
        """ORT's profile of some runs of a new session."""
        spec = dataclasses.replace(spec, profile_prefix=str(self.folder / "profile"))
        with self.open(spec, feed.values) as session:
            session.time(runs)
            return session.end_profile().read()

    def graph_path(self, name: str) -> Path:
        """A place to save a graph: in a folder of its own, since its weights may go beside it."""
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name / "graph.onnx"

    def save(
        self, spec: SessionSpec, target: Path | None = None, weights_name: str | None = None
    ) -> SavedGraph:
        """Have ORT optimize a model and save the result, without running it.

        Args:
            target: By default, a file that the next call overwrites.
            weights_name: A file beside ``target`` that takes all large weights.
        """
        path = target or self.graph_path("optimized")
        spec = dataclasses.replace(spec, graph_only=True, save_to=str(path))
        if weights_name:
            self.worker.create(_with_weights_in(weights_name, spec))
        else:
            self._saving(spec, self.worker.create)
        # Without a data file of its own, ORT leaves untouched weights pointing at the old one.
        source = Path(spec.data_folder or Path(spec.path).parent)
        data_folder = path.parent if weights_name or self._weights_apart else source
        return SavedGraph(path, data_folder, OptimizerLog.parse(self.worker.log()))

    def _saving(self, spec: SessionSpec, create: Callable[[SessionSpec], _T]) -> _T:
        """ORT saves the weights that it folds or converts inline, which fails past 2 GB."""
        if spec.save_to and self._weights_apart:
            return create(_with_weights_in(SPILL_FILE, spec))
        try:
            return create(spec)
        except WorkerError as error:
            if not (spec.save_to and _TOO_LARGE.search(f"{error} {self.worker.log()[-2000:]}")):
                raise
        self._weights_apart = True
        return self._saving(spec, create)

    def assignment(self, spec: SessionSpec) -> list[Partition] | None:
        """Each part of the graph as a provider took it, or None if this ORT cannot tell."""
        found = self.worker.request("assignment", spec=spec)
        return None if found is None else msgspec.convert(found, list[Partition])

    @property
    def package_clash(self) -> str | None:
        """A warning if several packages have written this ORT's files."""
        return clash(distributions(self.description.file), self.options.python or sys.executable)

    def run_tool(self, tool: Tool, source: Path, target: Path, data_folder: Path) -> None:
        """Run ORT's symbolic shape inference or its offline optimizer on a file."""
        paths = {"source": str(source), "target": str(target), "data_folder": str(data_folder)}
        self.worker.request("rewrite", None, tool=tool, **paths)

    def time_limit(self, seconds: float | None) -> AbstractContextManager[None]:
        """Give each request in the block another timeout."""
        return self.worker.time_limit(seconds)

    @contextmanager
    def second(self) -> Iterator[Self]:
        """The same runner with a worker of its own, for the block."""
        other = copy.copy(self)
        with Worker(self.options, self.folder) as other.worker:
            yield other

    def stop(self) -> None:
        """End the worker, and free what it holds. The next session starts another."""
        self.worker.kill()

    def restart(self) -> None:
        self.stop()
        self.worker.launch()

    def wait_until_ready(self) -> None:
        self.worker.wait_until_ready()

    def share_threads(self, specs: Sequence[SessionSpec]) -> None:
        if can_share_threads(specs):
            self.worker.request("share_threads", count=specs[0].for_worker()["threads"])

    def fits(self, weight_bytes: int, new_processes: int = 0) -> bool:
        """Whether sessions with this many bytes of weights in all fit in memory at once."""
        needed = _WEIGHT_COPIES * weight_bytes + new_processes * _PROCESS_BYTES
        free = self.gpu.free_bytes() if self.gpu else None
        on_gpu = free is None or needed + new_processes * _CUDA_CONTEXT_BYTES < free
        return on_gpu and needed < machine.available_bytes()


class ModelRunner(Runner):
    """A runner with ORT's working copy of one model."""

    def __init__(self, model: Prepared, options: RunOptions, folder: Path, worker: Worker) -> None:
        super().__init__(options, folder, worker)
        self.model = model
        self._inline = False
        self._disabled: tuple[str, ...] = ()
        self._reader = OptimizedReader(model.graph, model.places)
        require_dimensions(model, options.session.fixed_dims)

    def without(self, names: Sequence[str]) -> "ModelRunner":
        """The same model and worker, with these optimizers disabled in every session."""
        _ = self.deployed  # Checked once, and with the provider shared by both.
        other = copy.copy(self)
        other.warnings, other._disabled = [], (*self._disabled, *names)
        return other

    def spec(self, level: str, purpose: Purpose = Purpose.TIMING, **changes: Any) -> SessionSpec:
        """The model's session at a level. ``changes`` replace fields of the spec."""
        folder = self.model.data_folder
        changes = {"data_folder": str(folder) if folder else None} | changes
        spec = dataclasses.replace(self.spec_of(self.model.session_path, level, purpose), **changes)
        return dataclasses.replace(spec, disabled=(*spec.disabled, *self._disabled))

    def configuration(
        self, key: str, spec: SessionSpec, feed: Feed, profiled_runs: float | None = None
    ) -> Configuration[SessionSpec]:
        """A session of the model, or of an edited copy, for :func:`benchmark`."""
        return Configuration(key, self, spec, feed.values, self.model.weight_bytes, profiled_runs)

    def optimize(
        self, level: str, disabled: tuple[str, ...] = (), **changes: Any
    ) -> tuple[Graph, OptimizerLog]:
        """ORT's graph at a level, and its log of who made it. ``changes`` are to the spec."""
        if self.provider.name == TENSORRT:  # Refused now, and not after building its engines.
            raise WorkerError("it contains compiled nodes")
        changes.setdefault("threads", 1)
        try:
            saved = self.save(self.spec(level, disabled=disabled, **changes))
        except WorkerError as error:
            # Shape inference sometimes reads a constant as large as a weight.
            if "external tensors" not in str(error) or self._inline:
                raise
            self.model, self._inline = prepare_inline(self.model, self.folder), True
            self._reader = OptimizedReader(self.model.graph, self.model.places)
            return self.optimize(level, disabled, **changes)
        return self.read_graph(saved.path), saved.log

    def read_graph(self, path: StrPath) -> Graph:
        """Read and delete a graph that ORT saved of this model."""
        return self._reader.read(Path(path))

    def outputs(self, level: str, feed: Feed, runs: int = 1) -> list[Values]:
        """The model's outputs at a level, for comparing, in each of some runs of one session."""
        return self.run(self.spec(level, Purpose.COMPARING), feed.values, runs)

    def reference_outputs(self, feed: Feed, runs: int = 2) -> list[Values]:
        """The outputs with optimization off, which any other session's are held against.

        Raises:
            OtxgraphError: The model does not load or run.
        """
        try:
            return self.outputs("disable", feed, runs)
        except WorkerError as error:
            raise self.baseline_error(error, feed) from error

    def working_levels(
        self,
        attempt: Callable[[str], _T],
        feed: Feed | None = None,
        levels: Sequence[str] | None = None,
    ) -> tuple[dict[str, _T], Failure | None]:
        """What ``attempt`` returns for each level up to the first that fails, and that failure.

        Args:
            feed: What ``attempt`` runs the model on, if it does.
            levels: By default, all up to the deployed one.

        Raises:
            OtxgraphError: It fails at ``disable``.
        """
        results: dict[str, _T] = {}
        for level in self.levels if levels is None else levels:
            try:
                results[level] = attempt(level)
            except WorkerError as error:
                if level == "disable":
                    raise self.baseline_error(error, feed) from error
                return results, Failure(level, error.stage, error.kind, self.describe(error))
        return results, None

    def describe(self, error: WorkerError) -> str:
        """ORT's message, speaking of the user's model and not of our copy."""
        return str(error).replace(str(self.model.path), self.model.label).rstrip(".")

    def baseline_error(self, error: WorkerError, feed: Feed | None = None) -> OtxgraphError:
        """The error for a model that does not load or run even with optimization off."""
        model, message = self.model, self.describe(error)
        if cause := hidden_cause(self, error, feed):
            return OtxgraphError(f"{model.label}: {cause}")
        if feed and error.stage == "run":
            return baseline_errors.does_not_run(model, message, feed)
        version = self.description.version
        return baseline_errors.cannot_load(
            model, message, version, self.provider.name, self.options
        )

    @contextmanager
    def timing_failures(self) -> Iterator[None]:
        """For timing sessions that have each run once."""
        try:
            yield
        except WorkerError as error:
            raise OtxgraphError(
                f"{self.model.label}: ran once at every level, but failed while being timed: "
                f"{self.describe(error)}. Try smaller inputs, or give real ones with --inputs."
            ) from error


def _with_weights_in(name: str, spec: SessionSpec) -> SessionSpec:
    entries = {"file_name": name, "min_size_in_bytes": str(_EXTERNAL_FROM_BYTES)}
    config = {f"{_EXTERNAL}_{key}": value for key, value in entries.items()}
    return dataclasses.replace(spec, config=spec.config | config)


@contextmanager
def open_runner(model: StrPath, options: RunOptions) -> Iterator[ModelRunner]:
    """However the block ends, no process and no temporary file is left."""
    with temporary_folder() as folder, Worker(options, folder) as worker:
        worker.launch()
        if file := ort_format_file(model, folder):
            prepared = _prepare_ort_format(str(os.fspath(model)), file, options, folder, worker)
        else:
            prepared = prepare(model, folder)
        with ModelRunner(prepared, options, folder, worker) as runner:
            if file:
                runner.warnings.append(
                    f"{prepared.label} was optimized when it was saved in ORT's format. Level "
                    "disable runs it as it is; `otxgraph compare` holds it against its source."
                )
            yield runner


def _prepare_ort_format(
    label: str, file: Path, options: RunOptions, folder: Path, worker: Worker
) -> Prepared:
    """Only ORT reads its own format, so it is asked for the same graph as ONNX."""
    runner = Runner(options, folder, worker)
    custom_ops = tuple(map(os.path.abspath, options.custom_ops))
    try:
        saved = runner.save(SessionSpec(str(file), threads=1, custom_ops=custom_ops))
    except WorkerError as error:
        raise OtxgraphError(
            f"{label}: is in ORT's own format, and ONNX Runtime {runner.description.version} "
            f"cannot load it: {str(error).rstrip('.')}. Convert it again, or use the release "
            "that saved it with --python."
        ) from error
    prepared = prepare(saved.path, folder)
    return dataclasses.replace(prepared, label=label, file=file, ort_file=file)
