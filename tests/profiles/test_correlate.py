import itertools

from hypothesis import given
from hypothesis import strategies as st

from otxgraph.profiles.correlate import Activity, ApiCall, DeviceWork, correlate
from otxgraph.profiles.events import NodeEvent, Recording

EPOCH_NS = 1_800_000_000 * 10**9
LAUNCH = st.fixed_dictionaries(
    {
        "late_us": st.integers(0, 10_000),
        "call_dropped": st.booleans(),
        "kernels": st.integers(0, 2),  # None if their records were dropped; a graph has several.
        "stream": st.integers(0, 2),
        "in_node": st.booleans(),
    }
)


@given(
    threads=st.lists(st.lists(st.lists(LAUNCH, max_size=3), max_size=5), min_size=1, max_size=3),
    offset_ns=st.integers(-(10**15), 10**15),
    phase_ns=st.integers(0, 999),
    shuffle=st.randoms(),
)
def test_work_follows_its_launch_however_late_it_runs(threads, offset_ns, phase_ns, shuffle):
    """The threads' nodes overlap in time. Kernels queue on their stream and overlap the others'."""
    recording, activity, expected = Recording(runs=[(0, 1e6)]), Activity([], [], 0, offset_ns), []
    correlations, free_at = itertools.count(1), {}

    def launch(thread, now_ns, plan, owner):
        correlation, stamp = next(correlations), EPOCH_NS + now_ns - offset_ns
        if not plan["call_dropped"]:
            activity.calls.append(ApiCall(correlation, thread, stamp, stamp + 300))
        for _ in range(plan["kernels"]):
            start = max(stamp + 1000 * plan["late_us"], free_at.get(plan["stream"], 0))
            free_at[plan["stream"]] = start + 2500
            activity.work.append(DeviceWork(correlation, "kernel", "k", start, start + 2500))
            expected.append(None if plan["call_dropped"] else owner)

    for thread, nodes in enumerate(threads):
        now_ns = phase_ns
        for launches in nodes:
            start_ns = now_ns
            for plan in (plan for plan in launches if plan["in_node"]):
                launch(thread, now_ns, plan, len(recording.nodes))
                now_ns += 700
            duration = (now_ns - start_ns) // 1000
            recording.nodes.append(
                NodeEvent("n", "Op", "", 0, thread, start_ns // 1000, duration, duration)
            )
            for plan in (plan for plan in launches if not plan["in_node"]):
                launch(thread, now_ns + 3000, plan, None)
            now_ns += 5000
    shuffle.shuffle(activity.calls)
    shuffle.shuffle(activity.work)

    events = correlate(recording, activity, EPOCH_NS)
    assert [event.owner for event in events] == expected
    assert all((event.duration_us, event.run) == (2.5, 0) for event in events)


def test_the_innermost_node_owns_a_launch_and_unknown_times_stay_unknown():
    body = NodeEvent("body", "Op", "", 0, 1, 20, 10, 10, parent=1)
    loop = NodeEvent("loop", "Loop", "", 0, 1, 10, 90, 80)
    calls = [ApiCall(n, 1, us * 1000, us * 1000 + 9) for n, us in enumerate([12, 25, 60])]
    work = [DeviceWork(n, "copy", "c", 0, 0) for n in range(3)]
    events = correlate(Recording(nodes=[body, loop]), Activity(calls, work, 0, 0), 0)
    assert [(event.owner, event.duration_us) for event in events] == [
        (1, None),
        (0, None),
        (1, None),
    ]
