"""The base class of models that run on real data."""

import copy
import dataclasses
import functools
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.model.forms import AnyModel, as_source, is_path
from otxgraph.model.sources import open_source
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks import inference, saving
from otxgraph.tasks.dataset import TaskDataset
from otxgraph.tasks.samples import declared_ports
from otxgraph.workflows.job import Job


class Model:
    """An ONNX file, a dataset, and a way to judge the answers.

    A subclass supplies :meth:`setup_dataset`, :meth:`prepare_input_feed`, :meth:`score_output`
    and :meth:`compare_outputs`. Every function of otxgraph that takes a model takes one of these.

    Args:
        file: A path, or with ``repo_id`` a file of that repository. Or a model in another form
            that :func:`otxgraph.explain` takes.
        repo_id: A Hugging Face repository, as ``OWNER/REPO`` or ``OWNER/REPO@REVISION``.
        provider: ``auto`` (CUDA if it starts, else the CPU), ``cpu``, ``cuda`` or ORT's own name.
        provider_options: Passed to the provider.
        threads: Intra-op threads; ORT's default if None.
        custom_ops: Shared libraries of custom operators that the model uses.
        **session: The session that you deploy, as for :func:`otxgraph.explain`.

    Attributes:
        dataset: The samples: any iterable that can be read again. None until it is set up.

    Raises:
        OtxgraphError: The file cannot be had or is not an ONNX model.
    """

    dataset: Any = None
    _accuracy_name: str | None = None

    def __init__(
        self,
        file: AnyModel,
        repo_id: str | None = None,
        *,
        provider: str = "auto",
        provider_options: Mapping[str, str] | None = None,
        threads: int | None = None,
        custom_ops: Sequence[StrPath] = (),
        **session: Unpack[SessionArguments],
    ) -> None:
        options = RunOptions(provider, 0, provider_options or {}, threads, custom_ops=custom_ops)
        self._run_options = deployed(options, **session)
        if repo_id is not None and repo_id.count("/") != 1:
            raise OtxgraphError(f"repo_id {repo_id!r}: write it as OWNER/REPO.")
        source = os.fspath(as_source(file))
        self._open(source if repo_id is None else f"hf://{repo_id}/{source}")

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        # Looked up through the bases, since a mixin may be what supplies it.
        setup = inspect.getattr_static(cls, "setup_dataset")
        inherited = "setup_dataset" not in vars(cls)
        if not (inherited and (setup is Model.setup_dataset or hasattr(setup, "keeps_samples"))):
            cls.setup_dataset = _keeping_samples(setup)  # type: ignore[method-assign]

    def __fspath__(self) -> str:
        """The model as a ``MODEL`` argument: as it was given, while that still finds it."""
        moved = self.__place is not None and os.path.abspath(self.__given) != self.__place
        return str(self.__place) if moved else self.__given

    def __repr__(self) -> str:
        return f"{type(self).__name__}({os.fspath(self)!r})"

    def setup_dataset(self, directory: StrPath) -> Any:
        """Return the samples, or set ``self.dataset`` to them. Labels are the subclass's own."""
        raise self._undefined("setup_dataset(directory)")

    def prepare_input_feed(self, data: Any, session: Any) -> Mapping[str, Any]:
        """One sample as arrays by input name. ``session`` has get_inputs() and get_outputs()."""
        raise self._undefined("prepare_input_feed(data, session)")

    def score_output(self, outputs: list[Any]) -> Mapping[str, Any]:
        """Judge ORT's result for each sample, in order, as a dict such as ``{"accuracy": 1}``."""
        raise self._undefined("score_output(outputs)")

    def compare_outputs(self, outputs_a: list[Any], outputs_b: list[Any]) -> Mapping[str, Any]:
        """Compare two runs over the dataset, as a dict such as ``{"agreement_ratio": 1}``."""
        raise self._undefined("compare_outputs(outputs_a, outputs_b)")

    def inference(
        self, device_id: int = 0, capture_stats: bool = False, ncu_mode: bool = False
    ) -> tuple[list[Any], dict[str, Any]]:
        """Run the dataset through the model as it is, with ORT's optimization off.

        Args:
            device_id: The GPU, as CUDA numbers it.
            capture_stats: Read ``avg_gpu_util`` and ``peak_memory_mb`` from NVML meanwhile.
            ncu_mode: Return Nsight Compute's counters for the first sample in place of the stats.

        Returns:
            ORT's result for each sample, and the stats.

        Raises:
            OtxgraphError: There is no dataset, or ORT cannot load or run the model.
        """
        options = dataclasses.replace(self._run_options, device_id=device_id)
        outputs, stats = inference.infer(self, options, self.__plain, capture_stats, ncu_mode)
        for warning in stats["warnings"]:
            warnings.warn(warning, stacklevel=2)
        return outputs, stats

    def optimize_model(self, path: StrPath, level: Any = "all", *, device_id: int = 0) -> Self:
        """Save ORT's graph at a level, and return it as a model like this one, with its dataset.

        Weights that do not fit in the file go beside it, in ``PATH.data``. It warns if the file
        is tied to this hardware.

        Args:
            level: An ``onnxruntime.GraphOptimizationLevel``, or a name such as ``"extended"``.

        Raises:
            OtxgraphError: ORT cannot optimize it, or the result does not load. ``path`` is then
                left as it was.
        """
        options = dataclasses.replace(self._run_options, device_id=device_id)
        for warning in saving.save_optimized(self, path, level, options):
            warnings.warn(warning, stacklevel=2)
        optimized = copy.copy(self)
        optimized._open(os.fspath(path))
        return optimized

    def _open(self, source: str) -> None:
        opened = open_source(source)
        self.__plain = opened.file.absolute() if opened.file and not opened.external else None
        self._ports = declared_ports(opened.proto.graph)
        self.__given = source
        self.__place = os.path.abspath(source) if is_path(source) else None

    def _job(self, options: RunOptions, inputs: InputOptions) -> Job:
        """This model with its dataset, and with its own settings where none were given."""
        dataset = TaskDataset(self)
        return Job(self, dataset.options(options), inputs, dataset)

    def _condenser(self) -> Callable[[Any, Any], Any] | None:
        return None

    def _undefined(self, method: str) -> Exception:
        return _UndefinedError(f"{type(self).__name__} has no {method}. Define it in a subclass.")


class _UndefinedError(OtxgraphError, NotImplementedError):
    """A method that a subclass must supply was called."""


def _keeping_samples(setup: Any) -> Callable[..., Any]:
    """Make the samples that ``setup_dataset`` returns the dataset."""

    @functools.wraps(setup)
    def setup_dataset(self: Model, /, *arguments: Any, **keywords: Any) -> Any:
        result = setup.__get__(self, type(self))(*arguments, **keywords)
        if result is not self and (isinstance(result, Iterable) or hasattr(result, "__getitem__")):
            self.dataset = result
        return result

    vars(setup_dataset)["keeps_samples"] = True
    return setup_dataset
