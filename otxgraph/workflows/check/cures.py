"""The settings that avoid a fault, what each costs, and the cheapest as the workaround."""

from collections.abc import Iterator

from msgspec.structs import asdict, replace

from otxgraph.analysis.check.entries import ENTRIES
from otxgraph.analysis.check.rows import CheckResult, Cure, Workaround
from otxgraph.analysis.latencies import Latencies
from otxgraph.common.errors import WorkerError
from otxgraph.report.reproducer import workaround_lines
from otxgraph.runtime.benchmark import Schedule, benchmark
from otxgraph.runtime.causes import is_about_reuse
from otxgraph.runtime.providers import Purpose
from otxgraph.workflows.check.model_under_test import ModelUnderTest

# One process cannot tell closer latencies apart, and the culprits' own cure is the plainest.
_CHEAPER_SHARE, _CHEAPER_US = 0.85, 5.0


def find_workaround(model: ModelUnderTest, result: CheckResult) -> Workaround:
    """Without culprits, the plain cure is the last level before the fault."""
    faulty = result.last_faulty
    sound = result.levels[result.levels.index(result.first_faulty) - 1]
    plain = Cure((faulty if result.culprits else sound).level, result.culprits)
    working = [cure for cure in _candidates(result, plain) if not model.test_cure(cure).faulty]
    today = None if faulty.failure else Cure(faulty.level, [])
    today, (best, *others) = _timed(model, today, [plain, *working])
    for cure in sorted(others, key=lambda cure: cure.latency_us or 0):
        if _is_cheaper(cure, best) and model.confirm(cure):
            others, best, verified = [best, *(c for c in others if c is not cure)], cure, True
            break
    else:
        verified = model.confirm(best)
    return Workaround(
        **asdict(best),
        python=workaround_lines(result.model, model.settings(best)),
        verified=verified,
        faulty_latency_us=today.latency_us if today else None,
        others=others,
    )


def _candidates(result: CheckResult, plain: Cure) -> Iterator[Cure]:
    def apart_from(*names: str) -> list[str]:
        return [name for name in plain.disabled if name not in names]

    for entry in ENTRIES:
        if apart_from(*entry.optimizers) != plain.disabled:
            yield Cure(plain.level, apart_from(*entry.optimizers), {entry.key: entry.value})
    faulty = result.last_faulty
    if faulty.failure and is_about_reuse(faulty.failure.message):
        yield Cure(faulty.level, [], options={"enable_mem_reuse": False})
    for culprit, others in result.alternatives.items():
        yield from (Cure(plain.level, [*apart_from(culprit), other]) for other in others)


def _timed(
    model: ModelUnderTest, today: Cure | None, cures: list[Cure]
) -> tuple[Cure | None, list[Cure]]:
    """With their latencies, unless there is nothing to compare or one cannot be timed."""
    timed, runner = [*cures, *filter(None, [today])], model.runner
    if len(timed) < 2:
        return today, cures
    configurations = [
        runner.configuration(str(index), model.cure_spec(cure, Purpose.TIMING), model.feed)
        for index, cure in enumerate(timed)
    ]
    try:
        with runner.time_limit(model.limit_s()):
            timings = benchmark(configurations, 0, lambda _: True, schedule=Schedule(fewest=1))
    except WorkerError:
        return today, cures
    latencies = Latencies(timings.replicates, "0")
    timed = [replace(c, latency_us=latencies.latency_us(str(i))) for i, c in enumerate(timed)]
    return timed[-1] if today else None, timed[: len(cures)]


def _is_cheaper(cure: Cure, other: Cure) -> bool:
    if cure.latency_us is None or other.latency_us is None:
        return False
    return cure.latency_us < min(_CHEAPER_SHARE * other.latency_us, other.latency_us - _CHEAPER_US)
