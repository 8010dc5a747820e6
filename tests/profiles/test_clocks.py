import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from otxgraph import OtxgraphError
from otxgraph.profiles.clocks import find_offsets
from otxgraph.profiles.events import NodeEvent, Recording


def simulate(seed, pause_us=200, runs=8):
    """A profile, and the true start and duration of each launch. Every run has its own jitter."""
    dice, now = random.Random(seed), 1000.0
    profile, calls = Recording(), []
    for run in range(runs):
        begun = now
        calls.append((now + 5, 12.0))  # The copy of an input, outside every node.
        now += 30
        for slot in range(30):
            start = now
            now += dice.uniform(1, 9) * (300 if run == 0 and slot % 7 == 0 else 1)
            for _ in range(slot % 3):
                calls.append((now, dice.uniform(3, 7)))
                now += calls[-1][1] + dice.uniform(0.3, 4)
            times = int(start), int(now - start), int(now - start)
            profile.nodes.append(NodeEvent(f"n{slot}", "Op", "", slot, 7, *times, run=run))
            now += dice.uniform(4, 9)
        profile.runs.append((int(begun), int(now)))
        now += pause_us
    return profile, calls


@pytest.mark.slow
@settings(max_examples=25, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    offset_us=st.floats(-1e9, 1e9),
    drift=st.floats(-1e-4, 1e-4),
    pause_us=st.sampled_from([50, 5_000, 500_000]),
    part=st.sampled_from([slice(None), slice(93, None), slice(None, 155)]),
)
def test_the_offset_is_found_through_drift_pauses_and_partial_captures(
    seed, offset_us, drift, pause_us, part
):
    profile, calls = simulate(seed, pause_us)
    calls = calls[part]
    seen = [(7, start * (1 + drift) - offset_us, duration) for start, duration in calls]
    found = find_offsets(profile, seen)

    def node_at(time_us):
        running = (
            n for n in profile.nodes if n.start_us <= time_us < n.start_us + n.duration_us + 2
        )
        return next((id(node) for node in running), None)

    warm = []
    for (start, duration), (_, there, _), offset in zip(calls, seen, found, strict=True):
        if offset and offset.sure:
            assert node_at(there + offset.offset_us + duration / 2) == node_at(start + duration / 2)
        if start > profile.runs[0][1]:
            warm.append(bool(offset and offset.sure))
    # After a long pause, one short run may fit at two offsets, and is then unsure.
    assert sum(warm) >= (0.95 if pause_us < 100_000 else 0.7) * len(warm)


@pytest.mark.parametrize("seed", range(10))
def test_another_run_of_the_same_program_is_refused(seed):
    calls = simulate(seed + 100)[1]
    with pytest.raises(OtxgraphError, match="in one process"):
        find_offsets(simulate(seed)[0], [(7, *call) for call in calls])


def test_a_thread_with_few_launches_takes_the_clock_of_another():
    profile, calls = simulate(0)
    profile.nodes.append(NodeEvent("other", "Op", "", 0, 8, 100, 90, 90))
    found = find_offsets(profile, [(8, 5140, 5), *((7, at + 5000, us) for at, us in calls)])
    assert found[0].sure and found[0].offset_us == pytest.approx(-5000, abs=5)


def test_a_few_launches_fit_anywhere_and_are_refused():
    profile, calls = simulate(0)
    with pytest.raises(OtxgraphError, match="too few"):
        find_offsets(profile, [(7, *call) for call in calls[100:105]])
