"""A dataset's table of levels, in words."""

from otxgraph.capture.scores import DatasetScores
from otxgraph.common.units import count, duration


def dataset_title(dataset: DatasetScores) -> str:
    unreadable = len(dataset.unreadable)
    left_out = f" ({count(unreadable, 'unreadable file')} left out)" if unreadable else ""
    return f"{dataset.task} on {count(dataset.samples, 'sample')}{left_out}"


def dataset_table(dataset: DatasetScores) -> tuple[list[str], list[list[str]]]:
    """The headers and the cells, as plain text."""
    name = dataset.agreement_name
    headers = [
        "Level",
        *(_title(column) for column in dataset.columns or ["accuracy"]),
        "Agreement" if name in (None, "agreement_ratio") else _title(name),
        "Differing",
        "Latency",
        "Memory",
    ]
    rows = [
        [
            row.level + (f" (= {row.same_as})" if row.same_as else ""),
            *(_score(row.scores.get(column)) for column in dataset.columns or [""]),
            _score(row.agreement),
            _score(row.differing),
            duration(row.latency_us),
            _mebibytes(row.host_bytes),
        ]
        for row in dataset.levels
    ]
    if any(row.device_bytes is not None for row in dataset.levels):
        headers.append("GPU memory")
        for cells, row in zip(rows, dataset.levels, strict=True):
            cells.append(_mebibytes(row.device_bytes))
    return headers, rows


def dataset_notes(dataset: DatasetScores) -> list[str]:
    """The sentences that go under the table."""
    levels = dataset.levels
    notes = [
        f"Level {row.level} {row.failure}." for row in levels if row.failure and not row.same_as
    ]
    if levels[0].scores.get("labelled") == 0:
        notes.append("No image has a usable label, so there is no accuracy. See --labels.")
    if any(row.differing for row in levels):
        worst = dataset.worst_name or f"sample {dataset.worst_sample}"
        notes.append(
            f"Differing counts samples whose raw outputs are not those at disable. Worst: {worst}."
        )
    drift = "" if dataset.interleaved else " The levels ran one after another, so it may drift."
    latency = "Latency is the median over the samples, so small differences may be noise."
    return [*notes, f"Agreement is with disable. {latency}{drift}"]


def _mebibytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 2**20:,.0f} MiB"


def _title(key: str) -> str:
    known = {"top1_accuracy": "Top-1", "top5_accuracy": "Top-5", "accuracy": "Accuracy"}
    return known.get(key, key.replace("_", " "))


def _score(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    # One sample in a million that disagrees must not round to full agreement.
    if 0.9999 < value < 1:
        return "0.9999"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e3 else f"{value:.4g}"
