"""``doctor``: what is installed, and what of it really works."""

from collections.abc import Iterator

from otxgraph.analysis.doctor import DoctorCheck, DoctorResult
from otxgraph.capture.records import CPU
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.common.packages import distributions
from otxgraph.report.drawing.dot import NO_ENGINE, layout_engine
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.ncu import find_ncu
from otxgraph.runtime.gpu.nvml import gpu_uuid, open_gpu
from otxgraph.runtime.providers import CUDA, UnavailableError, short_name, start_provider, try_cupti
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.specs import RunOptions

_NO_NVML = "NVML cannot read it; reinstall the driver"


def doctor(python: str | None = None) -> DoctorResult:
    options = RunOptions(python=python)
    checks: list[DoctorCheck] = []
    with temporary_folder() as folder, Worker(options, folder) as worker:
        try:
            checks.extend(_runtime(Runner(options, folder, worker)))
        except OtxgraphError as error:
            checks.append(DoctorCheck("ONNX Runtime", "problem", str(error)))
    engine, ncu = layout_engine(), find_ncu()
    checks += [
        DoctorCheck("Graphviz", "ok" if engine else "problem", engine or NO_ENGINE),
        DoctorCheck("Nsight Compute", "ok" if ncu else "absent", ncu or "Needed only for --ncu"),
    ]
    return DoctorResult(checks=checks)


def _runtime(runner: Runner) -> Iterator[DoctorCheck]:
    found, worker, probe = runner.description, runner.worker, runner.probe
    yield DoctorCheck("ONNX Runtime", "ok", f"{found.version} on Python {found.python}")
    packages = distributions(found.file)
    listed = ", ".join(f"{name} {version}" for name, version in packages.items())
    if runner.package_clash:
        yield DoctorCheck("Package", "problem", runner.package_clash.removesuffix("."))
    else:
        yield DoctorCheck("Package", "ok", listed or "not from a wheel")
    started = set()
    plugins = worker.installed_plugins()
    for name in dict.fromkeys([*found.providers, *plugins]):
        libraries = [] if name in found.providers else [plugins[name]]
        title = f"Provider {short_name(name)}" + (" (plugin)" if libraries else "")
        try:
            start_provider(worker, probe, name, runner.options, libraries)
        except UnavailableError as error:
            needed = name == CPU or (name == CUDA and found.gpus)
            yield DoctorCheck(title, "problem" if needed else "absent", str(error))
        else:
            started.add(name)
            yield DoctorCheck(title, "ok", "starts")
    for device in range(found.gpus):
        with open_gpu(gpu_uuid(worker, CUDA, {"device_id": str(device)})) as gpu:
            state = f"{gpu.name}, driver {gpu.driver}" if gpu else _NO_NVML
            yield DoctorCheck(f"GPU {device} (NVML)", "ok" if gpu else "problem", state)
    if not found.gpus:
        yield DoctorCheck("GPU (NVML)", "absent", "No NVIDIA GPU is visible")
    elif CUDA not in found.providers:
        remedy = "A GPU is present; replace this build with onnxruntime-gpu"
        yield DoctorCheck("Provider cuda", "problem", remedy)
    if CUDA not in started:
        yield DoctorCheck("CUPTI", "absent", "Needs the CUDA provider")
        return
    try:
        try_cupti(worker, probe, {})
    except UnavailableError as error:
        yield DoctorCheck("CUPTI", "problem", str(error))
    else:
        yield DoctorCheck("CUPTI", "ok", "records kernels")
