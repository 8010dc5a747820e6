"""Joining the recordings that describe one run: ORT's nodes, nsys's kernels, ncu's counters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.rows import Row
from otxgraph.profiles.counters import pair_launches
from otxgraph.profiles.events import Recording, known_sum
from otxgraph.profiles.nsys import join_nsys, nsys_recording
from otxgraph.profiles.nsys_rows import Report, merge_reports


class CountersRow(Row, frozen=True):
    """A file of ncu's, with the time of its joined launches there and in the recording."""

    file: str
    launches: int
    joined: int
    ncu_us: float | None
    kernel_us: float | None


@dataclass
class Source:
    """One recording, with the files that it came from.

    Attributes:
        format: That of the first file.
        left_out: By file of nsys's that was joined, its launches outside these inferences.
    """

    format: str
    files: list[Path]
    recording: Recording
    left_out: dict[Path, int] = field(default_factory=dict)
    counted: list[CountersRow] = field(default_factory=list)


def join(read: Sequence[Source], reports: Sequence[Report], warnings: list[str]) -> list[Source]:
    """Profiles take their kernels from nsys if they have none, and their counters from ncu.

    Raises:
        OtxgraphError: A file that should belong to one of the others does not.
    """
    profiles = [source for source in read if source.format != "ncu"]
    sources = list(profiles)
    for report in merge_reports(reports):
        if not report.rows:
            raise OtxgraphError(" ".join(dict.fromkeys(report.warnings)))
        if not _add_kernels(profiles, report):
            sources.append(Source("nsys", report.files, nsys_recording(report)))
    targets = [s for s in sources if s.recording.nodes and s.recording.device]
    for ncu in (source for source in read if source.format == "ncu"):
        if targets:
            _add_counters(targets, ncu)
            continue
        sources.append(ncu)
        if profiles:
            warnings.append(
                f"{ncu.files[0]} cannot be joined to nodes, because the profile lists no "
                "kernels. Add an nsys export of the profiled process."
            )
    return sources


def _add_kernels(profiles: Sequence[Source], report: Report) -> bool:
    """Whether any profile took kernels. One capture may hold the sessions of several."""
    problems, joined = [], False
    for source in profiles if report.work else ():
        if source.recording.nodes and not source.recording.device:
            try:
                source.recording = join_nsys(source.recording, report)
            except OtxgraphError as error:
                problems.append(_cannot_join(report.files[0], source, error))
                continue
            source.files += report.files
            joined = True
            if others := sum(row.count for row in report.work) - len(source.recording.device):
                source.left_out[report.files[0]] = others
    if problems and not joined:
        raise problems[0]
    return joined


def _add_counters(targets: Sequence[Source], ncu: Source) -> None:
    """Give the counters to the recording that has the most of ncu's launches."""
    problems, fits = [], []
    for source in targets:
        try:
            fits.append((pair_launches(source.recording, ncu.recording), source))
        except OtxgraphError as error:
            problems.append(_cannot_join(ncu.files[0], source, error))
    if not fits:
        raise problems[0]
    pairs, source = max(fits, key=lambda fit: (len(fit[0]), not fit[1].counted))
    for event, launch in pairs:
        event.counters = launch.counters
    source.files += ncu.files
    ncu_us = known_sum(launch.duration_us for _, launch in pairs)
    kernel_us = known_sum(event.duration_us for event, _ in pairs)
    launches = len(ncu.recording.device)
    source.counted.append(CountersRow(str(ncu.files[0]), launches, len(pairs), ncu_us, kernel_us))


def _cannot_join(path: Path, source: Source, reason: OtxgraphError) -> OtxgraphError:
    return OtxgraphError(
        f"{path}: cannot be joined to {source.files[0]}: {reason}. "
        "To read it by itself, give it alone."
    )
