"""The cells of a backend while it is measured, and their rows once it has been."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import figures, optional_figures
from otxgraph.browser.rows import CellRow, GainOverTfjsRow, OutputsRow
from otxgraph.browser.survey import Trial
from otxgraph.capture.records import OutputDifference


@dataclass
class Cell:
    """One framework at one level, if it has levels. :class:`CellRow` describes its fields.

    Attributes:
        differences: Its outputs against native ORT's. Empty if they cannot be compared.
    """

    framework: str
    level: str | None = None
    status: str = "ok"
    message: str | None = None
    same_as: str | None = None
    trial: Trial = field(default_factory=Trial)
    differences: list[OutputDifference] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.level or self.framework

    @property
    def timed_as(self) -> str:
        return self.same_as or self.key

    @property
    def outputs(self) -> OutputsRow | None:
        if not self.differences:
            return None
        errors = [found.max_abs for found in self.differences if found.max_abs is not None]
        largest = max(errors, default=None)
        if wrong := next((found for found in self.differences if not found.same), None):
            return OutputsRow("differs", largest, f"{wrong.output}, {wrong.detail}")
        return OutputsRow("same", largest, None)

    def fail(self, status: str, message: object) -> "Cell":
        self.status, self.message = status, str(message).rstrip(".")
        return self

    def row(self, backend: str, latencies: Latencies | None) -> CellRow:
        timed, key = latencies if self.status == "ok" else None, self.timed_as
        gain = None
        if timed and self.level and self.key != timed.baseline:
            gain = timed.gain(timed.baseline, key)
        return CellRow(
            *optional_figures(gain),
            framework=self.framework,
            backend=backend,
            level=self.level,
            status=self.status,
            message=self.message,
            version=self.trial.build.version,
            threads=self.trial.build.threads,
            nodes=self.trial.nodes,
            same_as=self.same_as,
            latency_us=timed.latency_us(key) if timed else None,
            runs=len(timed.runs(key)) if timed else None,
            percentiles_us=timed.percentiles_us(key) if timed else None,
            outputs=self.outputs,
        )


def gain_over_tfjs(working: Sequence[Cell], latencies: Latencies) -> GainOverTfjsRow | None:
    """None unless both frameworks work. ORT's cells come first."""
    last = {cell.framework: cell for cell in working}
    if len(last) < 2:
        return None
    ours, other = last.values()
    return GainOverTfjsRow(*figures(latencies.gain(other.key, ours.timed_as)), ours.level)
