"""``Model.inference``: a dataset through one session in this process."""

import dataclasses
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

import msgspec
import numpy as np

from otxgraph.capture.records import CPU, GpuSample
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import temporary_folder
from otxgraph.model import hub
from otxgraph.model.prepare import prepare
from otxgraph.report.text import printable
from otxgraph.report.views.dataset import sample_bar
from otxgraph.runtime.client import brief
from otxgraph.runtime.gpu.ncu import count_kernels, find_ncu
from otxgraph.runtime.gpu.nvml import gpu_address, open_gpu
from otxgraph.runtime.local import LocalWorker
from otxgraph.runtime.probe import write_probe
from otxgraph.runtime.providers import CUDA, TENSORRT, Provider, choose_provider, short_name
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.tasks.workflows import task as tasks
from otxgraph.tasks.workflows.task import Task


def infer(
    task: Task, options: RunOptions, external: bool, capture_stats: bool, ncu_mode: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Returns ORT's result for each sample, and the stats or Nsight Compute's counters.

    Args:
        external: Whether the model has weights in other files.
    """
    tasks.require_dataset(task)
    label = os.fspath(task)
    notes: list[str] = []
    with temporary_folder() as folder:
        worker = LocalWorker(options, folder)
        provider = _provider(worker, folder, options, notes)
        program = _require_ncu(provider) if ncu_mode else None
        spec = SessionSpec(
            *_files(label, external, folder),
            provider=provider.name,
            provider_options=provider.options,
            threads=options.threads,
            custom_ops=tuple(map(os.path.abspath, options.custom_ops)),
        )
        try:
            session = worker.session(spec)
        except WorkerError as error:
            raise OtxgraphError(
                f"{label}: ONNX Runtime {worker.description['version']} cannot load it: "
                f"{str(error).rstrip('.')}. Run `otxgraph diff` on it for a remedy."
            ) from error
        with _gpu_readings(worker, provider, capture_stats, notes) as readings:
            outputs, times_ms, first_feed = _run(task, session)
        del session
        stats = _time_stats(times_ms) | _gpu_stats(readings)
        if program:
            try:
                counted = count_kernels(program, options, folder, spec, tasks.sendable(first_feed))
            except OtxgraphError as error:
                raise OtxgraphError(f"ncu_mode: {str(error).rstrip('.')}.") from error
            stats = {"kernels": [{"name": k} | msgspec.structs.asdict(c) for k, c in counted]}
    return outputs, stats | {
        "provider": provider.name,
        "samples": len(outputs),
        "unreadable": tasks.unreadable_files(task),
        "warnings": [printable(note) for note in (*notes, tasks.unreadable_warning(task)) if note],
    }


def _provider(worker: LocalWorker, folder: Path, options: RunOptions, notes: list[str]) -> Provider:
    if options.provider == "auto" and not worker.description["gpus"]:
        notes.append("No GPU is visible, so this ran on the CPU and the GPU stats are None.")
        options = dataclasses.replace(options, device_id=0)
    return choose_provider(worker, write_probe(folder), options, notes)


def _require_ncu(provider: Provider) -> str:
    if provider.name not in (CUDA, TENSORRT):
        raise OtxgraphError(
            "ncu_mode: Nsight Compute needs an NVIDIA GPU, and this would run on the "
            f"{short_name(provider.name)} provider. Leave ncu_mode out, or see `otxgraph doctor`."
        )
    program = find_ncu()
    if program is None:
        raise OtxgraphError(
            "ncu_mode: ncu was not found. Install Nsight Compute and put it on PATH."
        )
    return program


def _files(label: str, external: bool, folder: Path) -> tuple[str, str | None]:
    """What ORT loads, and where its weights are. A plain file needs no working copy."""
    if external or label.startswith("example:"):
        prepared = prepare(label, folder, move_weights=False)
        return str(prepared.path), str(prepared.data_folder) if prepared.data_folder else None
    if label.startswith("hf://"):
        address = hub.parse_address(label)
        return str(hub.download(address, address.file)), None
    return label, None


def _run(task: Task, session: Any) -> tuple[list[Any], list[float], dict[str, Any]]:
    outputs: list[Any] = []
    times_ms = []
    first_feed: dict[str, Any] = {}
    with sample_bar(tasks.expected_samples(task)) as advance:
        for index, (data, feed) in enumerate(tasks.feeds(task, session)):
            try:
                if index == 0:
                    # The very first run also plans memory and chooses algorithms.
                    session.run(None, first_feed := feed)
                start = time.perf_counter_ns()
                result = session.run(None, feed)
                times_ms.append((time.perf_counter_ns() - start) / 1e6)
            except Exception as error:  # ORT's exception classes share no base.
                raise OtxgraphError(
                    f"{os.fspath(task)}: fails on {tasks.sample_name(index, data)}: "
                    f"{brief(str(error)).rstrip('.')}. Check that {type(task).__name__} fits this "
                    "model."
                ) from error
            # ORT's arrays are views of its arena, all of which they would keep alive.
            outputs.append([v.copy() if isinstance(v, np.ndarray) else v for v in result])
            del result
            advance()
    return outputs, times_ms, first_feed


@contextmanager
def _gpu_readings(
    worker: LocalWorker, provider: Provider, wanted: bool, notes: list[str]
) -> Iterator[list[GpuSample]]:
    readings: list[GpuSample] = []
    address = gpu_address(worker, provider.name, provider.options) if wanted else None
    with open_gpu(address) as card:
        if card is None:
            if wanted and provider.name != CPU:
                notes.append("NVML cannot read this device, so the GPU stats are None.")
            yield readings
            return
        with card.sampling(readings):
            yield readings
        readings.append(card.sample())
    if any(reading.other_processes for reading in readings):
        notes.append("Other processes use this GPU, and the GPU stats include them.")


def _time_stats(times_ms: list[float]) -> dict[str, Any]:
    return {
        "inference_times_ms": times_ms,
        "avg_inference_time_ms": fmean(times_ms),
        "median_inference_time_ms": median(times_ms),
        "total_inference_time_ms": sum(times_ms),
    }


def _gpu_stats(readings: list[GpuSample]) -> dict[str, Any]:
    busy = [r.utilization_percent for r in readings if r.utilization_percent is not None]
    used = [r.memory_bytes for r in readings if r.memory_bytes is not None]
    return {
        "avg_gpu_util": fmean(busy) if busy else None,
        "peak_memory_mb": max(used) / 2**20 if used else None,
    }
