"""Reading ``trace``'s files, and joining those that describe one run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otxgraph.analysis.results.trace import known_sum
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.common.reading import GZIP, read_pieces
from otxgraph.profiles.counters import pair_launches
from otxgraph.profiles.events import Recording
from otxgraph.profiles.formats import recognise, unknown_format
from otxgraph.profiles.ncu_csv import is_ncu_header, ncu_recording
from otxgraph.profiles.ncu_json import read_ncu_json
from otxgraph.profiles.nsys import join_nsys, nsys_recording
from otxgraph.profiles.nsys_csv import is_nsys_header, nsys_reports
from otxgraph.profiles.nsys_rows import Report, merge_reports
from otxgraph.profiles.nsys_sqlite import read_nsys_sqlite
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.profiles.tables import read_tables
from otxgraph.runtime.gpu.ncu import export_report
from otxgraph.runtime.worker.activity import demangle
from otxgraph.trt.readers.parts import is_tensorrt

_NVIDIA_COLUMNS = frozenset(
    "kernel name,metric name,metric value,block size,grid size,corrid,grdx,strm,instances,"
    "num calls,total time,stddev".split(",")
)


@dataclass
class Source:
    """One recording, with the files that it came from. ``format`` is that of the first."""

    format: str
    files: list[Path]
    recording: Recording
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Files:
    """The files of a command line, each read by its format."""

    profiles: list[Source] = field(default_factory=list)
    ncu: list[Source] = field(default_factory=list)
    nsys: list[Report] = field(default_factory=list)
    tensorrt: list[Path] = field(default_factory=list)

    def read(self, path: Path) -> None:
        kind = recognise(path)
        if kind == "ort":
            self.profiles.append(Source("ort", [path], read_ort_profile(path)))
        elif kind == "sqlite":
            with _unpacked(path) as plain:
                self.nsys.append(read_nsys_sqlite(plain, path))
        elif kind == "ncu-rep":
            with _unpacked(path) as plain, temporary_folder() as folder:
                export_report(plain, folder / "report.csv", path)
                self._read_tables(folder / "report.csv", path)
        elif kind == "ncu-json":
            self.ncu.append(Source("ncu", [path], ncu_recording([read_ncu_json(path)])))
        elif is_tensorrt(path):
            self.tensorrt.append(path)
        elif kind == "json":
            raise unknown_format(path)
        else:
            self._read_tables(path, path)

    def _read_tables(self, path: Path, label: Path) -> None:
        tables = read_tables(path, lambda names: is_ncu_header(names) or is_nsys_header(names))
        if not tables:
            if odd := read_tables(path, lambda names: len(names & _NVIDIA_COLUMNS) > 1):
                raise OtxgraphError(
                    f"{label}: looks like a table of ncu or nsys, but a column is missing or "
                    f"renamed ({', '.join(odd[0].header)[:200]}). Export it again with all columns."
                )
            raise unknown_format(label)
        for table in tables:
            table.path = label
        self.nsys += nsys_reports([t for t in tables if not is_ncu_header(set(t.names))])
        if counted := [table for table in tables if is_ncu_header(set(table.names))]:
            recording = ncu_recording(counted)
            for event in recording.device:
                event.name = demangle(event.name)
            self.ncu.append(Source("ncu", [label], recording))

    def join(self, warnings: list[str]) -> list[Source]:
        """Profiles take their kernels from nsys if they have none, and their counters from ncu."""
        sources = list(self.profiles)
        lacking = [source for source in sources if _lacks_kernels(source.recording)]
        for report in merge_reports(self.nsys):
            if not report.rows:
                raise OtxgraphError(" ".join(dict.fromkeys(report.warnings)))
            if not _add_kernels(lacking, report):
                sources.append(Source("nsys", report.files, nsys_recording(report)))
        targets = [s for s in sources if s.recording.nodes and s.recording.device]
        for counted in self.ncu:
            if targets:
                _add_counters(targets, counted)
                continue
            sources.append(counted)
            if self.profiles:
                warnings.append(
                    f"{counted.files[0]} cannot be joined to nodes, because the profile lists no "
                    "kernels. Add an nsys export of the profiled process."
                )
        return sources


def _lacks_kernels(recording: Recording) -> bool:
    return bool(recording.nodes) and not recording.device


def _add_kernels(profiles: Sequence[Source], report: Report) -> bool:
    """One capture may hold the sessions of several profiles."""
    problems, joined = [], False
    for source in profiles if report.work else ():
        if _lacks_kernels(source.recording):
            try:
                source.recording = join_nsys(source.recording, report)
            except OtxgraphError as error:
                problems.append(_cannot_join(report.files[0], source, error))
                continue
            source.files += report.files
            joined = True
            if others := sum(row.count for row in report.work) - len(source.recording.device):
                source.notes.append(
                    f"{others:,} launches in {report.files[0]} were made outside this profile's "
                    "inferences, and are left out."
                )
    if problems and not joined:
        raise problems[0]
    return joined


def _add_counters(targets: Sequence[Source], counted: Source) -> None:
    """The recording that has the most of ncu's launches gets them."""
    problems, fits = [], []
    for source in targets:
        try:
            fits.append((pair_launches(source.recording, counted.recording), source))
        except OtxgraphError as error:
            problems.append(_cannot_join(counted.files[0], source, error))
    if not fits:
        raise problems[0]
    pairs, source = max(fits, key=lambda fit: (len(fit[0]), "ncu" not in fit[1].details))
    for event, launch in pairs:
        event.counters = launch.counters
    source.files += counted.files
    launches = len(counted.recording.device)
    source.details.setdefault("ncu", []).append(
        {
            "file": str(counted.files[0]),
            "launches": launches,
            "joined": len(pairs),
            "ncu_us": known_sum(launch.duration_us for _, launch in pairs),
            "kernel_us": known_sum(event.duration_us for event, _ in pairs),
        }
    )
    source.notes.append(
        f"{len(pairs):,} of ncu's {launches:,} launches are joined, by order and name. They give "
        "counters only: ncu's durations are not used."
    )


def _cannot_join(path: Path, source: Source, reason: OtxgraphError) -> OtxgraphError:
    return OtxgraphError(
        f"{path}: cannot be joined to {source.files[0]}: {reason}. "
        "To read it by itself, give it alone."
    )


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or an unpacked copy if it is gzipped."""
    with path.open("rb") as file:
        packed = file.read(len(GZIP)) == GZIP
    if not packed:
        yield path
        return
    with temporary_folder() as folder:
        with (folder / "unpacked").open("wb") as copy:
            copy.writelines(read_pieces(path))
        yield folder / "unpacked"
