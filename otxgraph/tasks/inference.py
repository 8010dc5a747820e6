"""``Model.inference``: a dataset through one session in this process."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

import msgspec

from otxgraph.capture.records import CPU, GpuSample
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.model.prepare import prepare
from otxgraph.report.text import printable
from otxgraph.report.views.dataset import with_progress_bar
from otxgraph.runtime.gpu.ncu import count_kernels, find_ncu
from otxgraph.runtime.local import LocalWorker
from otxgraph.runtime.providers import CUDA, TENSORRT, Provider, Purpose, short_name
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks import samples
from otxgraph.tasks.dataset_run import DatasetRun, cuda_graph_warnings, run_dataset


def infer(
    task: samples.Task, options: RunOptions, plain: Path | None, capture_stats: bool, ncu_mode: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Returns ORT's result for each sample, and the stats or Nsight Compute's counters.

    Args:
        plain: The model's file, if that holds all of it. It then needs no working copy.
    """
    samples.require_dataset(task)
    label = os.fspath(task)
    with (
        temporary_folder() as folder,
        Runner(options, folder, worker := LocalWorker(options, folder)) as runner,
    ):
        if options.provider == "auto" and not runner.description.gpus:
            runner.warnings.append(
                "No GPU is visible, so this ran on the CPU and the GPU stats are None."
            )
            runner.options = dataclasses.replace(options, device_id=0)
        program = _require_ncu(runner.provider) if ncu_mode else None
        spec = runner.spec_of(plain or label, purpose=Purpose.NEW_INPUTS)
        if plain is None:
            copy = prepare(label, folder, move_weights=False)
            data_folder = str(copy.data_folder) if copy.data_folder else None
            spec = dataclasses.replace(spec, path=str(copy.path), data_folder=data_folder)
        with DatasetRun(worker, spec) as run:
            if run.session is None:
                raise OtxgraphError(
                    f"{label}: ONNX Runtime {runner.description.version} cannot load it: "
                    f"{str(run.error).rstrip('.')}. Run `otxgraph diff` on it for a remedy."
                ) from run.error
            with _gpu_readings(runner, capture_stats) as readings:
                ran = run_dataset(task, worker.inference_session(run.session), [run])
                for sample, _ in with_progress_bar(ran, samples.expected_samples(task)):
                    if sample.position == 0:
                        first_feed = sample.feed
        stats = _stats([us / 1000 for us in run.times_us], readings)
        if program:
            feed = samples.sendable(first_feed)
            try:
                counted = count_kernels(program, options, folder, spec, feed)
            except OtxgraphError as error:
                raise OtxgraphError(f"ncu_mode: {str(error).rstrip('.')}.") from error
            stats = {"kernels": [{"name": k} | msgspec.structs.asdict(c) for k, c in counted]}
    notes = [*runner.warnings, *cuda_graph_warnings(runner.provider)]
    notes += samples.unreadable_warnings(task)
    return run.outputs, stats | {
        "provider": runner.provider.name,
        "samples": len(run.outputs),
        "unreadable": samples.unreadable_files(task),
        "warnings": list(map(printable, notes)),
    }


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


@contextmanager
def _gpu_readings(runner: Runner, wanted: bool) -> Iterator[list[GpuSample]]:
    readings: list[GpuSample] = []
    gpu = runner.gpu if wanted else None
    if gpu is None:
        if wanted and runner.provider.name != CPU:
            runner.warnings.append("NVML cannot read this device, so the GPU stats are None.")
        yield readings
        return
    with gpu.sampling(readings):
        yield readings
    readings.append(gpu.sample())
    if any(reading.other_processes for reading in readings):
        runner.warnings.append("Other processes use this GPU, and the GPU stats include them.")


def _stats(times_ms: list[float], readings: list[GpuSample]) -> dict[str, Any]:
    busy = [r.utilization_percent for r in readings if r.utilization_percent is not None]
    used = [r.memory_bytes for r in readings if r.memory_bytes is not None]
    return {
        "inference_times_ms": times_ms,
        "avg_inference_time_ms": fmean(times_ms),
        "median_inference_time_ms": median(times_ms),
        "total_inference_time_ms": sum(times_ms),
        "avg_gpu_util": fmean(busy) if busy else None,
        "peak_memory_mb": max(used) / 2**20 if used else None,
    }
