"""``doctor``: what is installed, and what of it really works."""

from collections.abc import Iterator
from pathlib import Path

from otxgraph.analysis.results.records import SCHEMA, Record
from otxgraph.capture.records import CPU
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.report.drawing.dot import NO_ENGINE, layout_engine
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.ncu import find_ncu
from otxgraph.runtime.gpu.nvml import open_gpu
from otxgraph.runtime.probe import write_probe
from otxgraph.runtime.providers import CUDA, UnavailableError, short_name, start_provider, try_cupti
from otxgraph.runtime.specs import RunOptions

_Check = tuple[str, str, str]


def doctor(python: str | None = None) -> Record:
    """Each check is ``ok``, ``absent`` (optional and not here) or ``problem``."""
    options = RunOptions(python=python)
    checks: list[_Check] = []
    with temporary_folder() as folder, Worker(options, folder) as worker:
        try:
            checks.extend(_runtime(worker, options, write_probe(folder)))
        except OtxgraphError as error:
            checks.append(("ONNX Runtime", "problem", str(error)))
    engine, ncu = layout_engine(), find_ncu()
    checks += [
        ("Graphviz", "ok", engine) if engine else ("Graphviz", "problem", NO_ENGINE),
        ("Nsight Compute", "ok", ncu)
        if ncu
        else ("Nsight Compute", "absent", "Needed only for --ncu"),
    ]
    records = [dict(zip(("name", "status", "detail"), check, strict=True)) for check in checks]
    return {"schema": SCHEMA, "checks": records}


def _runtime(worker: Worker, options: RunOptions, probe: Path) -> Iterator[_Check]:
    found = worker.description
    yield "ONNX Runtime", "ok", f"{found['version']} on Python {found['python']}"
    packages: dict[str, str] = worker.call("distributions")
    listed = ", ".join(f"{name} {version}" for name, version in packages.items())
    if len(packages) > 1:
        remedy = f"Run `pip uninstall {' '.join(packages)}`, then install one of them"
        yield "Package", "problem", f"{listed} overwrite each other's files. {remedy}"
    else:
        yield "Package", "ok", listed or "not from a wheel"
    started = set()
    for name in found["providers"]:
        try:
            start_provider(worker, probe, name, options)
        except UnavailableError as error:
            needed = name == CPU or (name == CUDA and found["gpus"])
            yield f"Provider {short_name(name)}", "problem" if needed else "absent", str(error)
        else:
            started.add(name)
            yield f"Provider {short_name(name)}", "ok", "starts"
    for device in range(found["gpus"]):
        with open_gpu(worker.call("bus_id", device=device)) as card:
            if card:
                yield f"GPU {device} (NVML)", "ok", f"{card.name}, driver {card.driver}"
            else:
                yield f"GPU {device} (NVML)", "problem", "NVML cannot read it; reinstall the driver"
    if not found["gpus"]:
        yield "GPU (NVML)", "absent", "No NVIDIA GPU is visible"
    elif CUDA not in found["providers"]:
        yield (
            "Provider cuda",
            "problem",
            "A GPU is present; replace this build with onnxruntime-gpu",
        )
    if CUDA not in started:
        yield "CUPTI", "absent", "Needs the CUDA provider"
        return
    try:
        try_cupti(worker, probe, {})
    except UnavailableError as error:
        yield "CUPTI", "problem", str(error)
    else:
        yield "CUPTI", "ok", "records kernels"
