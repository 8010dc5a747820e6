"""How a model does on the user's own data at each level, as the capture holds it."""

from typing import Annotated

from msgspec import Meta, Struct

from otxgraph.common.bounds import Count, Figure, Integer


class LevelScore(Struct):
    """One level over the whole dataset. What was not measured is None.

    Attributes:
        accuracy: The entry of ``scores`` of that name, or else its first.
        agreement: The ``agreement_ratio`` of ``comparison``, or else its first entry.
        scores: The numbers from the model's ``score_output``.
        comparison: The numbers from its ``compare_outputs``, against ``disable``.
        differing: Samples whose raw outputs are outside the tolerance of those at ``disable``.
        latency_us: The median over the samples, with copies to and from a device.
        host_bytes: How far loading and running raised the peak memory of a fresh process.
        device_bytes: The most that this process took on an NVIDIA GPU, its context included.
        same_as: The level that was run in place of this one, having the same graph.
        failure: Why it has no figures.
    """

    level: str
    accuracy: float | None = None
    agreement: float | None = None
    scores: dict[str, int | float | None] = {}
    comparison: dict[str, int | float | None] = {}
    differing: Count | None = None
    latency_us: Figure | None = None
    host_bytes: Integer | None = None
    device_bytes: Count | None = None
    same_as: str | None = None
    failure: str | None = None


class DatasetScores(Struct):
    """A dataset run at every level.

    Attributes:
        task: The name of the model's class.
        unreadable: Why each file that was left out could not be read.
        columns: The keys of ``scores`` that a table should show.
        agreement_name: The key of ``comparison`` that ``agreement`` is.
        interleaved: Whether the levels took turns on each sample. If not, their latencies drift.
        worst_sample: The position of the sample on which a level failed, or else differed most.
        worst_name: Its file, where it has one.
    """

    task: str
    samples: Count
    levels: Annotated[list[LevelScore], Meta(min_length=1)]
    unreadable: dict[str, str] = {}
    columns: list[str] = []
    agreement_name: str | None = None
    interleaved: bool = True
    worst_sample: Count | None = None
    worst_name: str | None = None
