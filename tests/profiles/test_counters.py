import pytest

from otxgraph import OtxgraphError
from otxgraph.profiles.counters import pair_launches
from otxgraph.profiles.events import DeviceEvent, NodeEvent, Recording


def pair(runs, counted):
    """A letter is a kernel, with a node of its own. Returns (run, node, ncu's launch) per pair."""
    profile = Recording()
    for run, letters in enumerate(runs.split()):
        for slot, letter in enumerate(letters):
            owner = len(profile.nodes)
            profile.nodes.append(NodeEvent(f"n{slot}", "Op", "", slot, 1, 0, 1, 1, run=run))
            profile.device.append(DeviceEvent("MemcpyHostToDevice", "copy", 1, owner, run))
            profile.device.append(DeviceEvent(f"void ns::{letter}<1>()", "kernel", 1, owner, run))
    theirs = Recording(device=[DeviceEvent(name, "kernel", i) for i, name in enumerate(counted)])
    return [
        (ours.run, profile.nodes[ours.owner].slot, launch.duration_us)
        for ours, launch in pair_launches(profile, theirs)
    ]


@pytest.mark.parametrize(
    ("runs", "counted", "expected"),
    [
        ("ab ab", "abab", [(0, 0, 0), (0, 1, 1), (1, 0, 2), (1, 1, 3)]),
        ("xab ab ab", "ab", [(2, 0, 0), (2, 1, 1)]),
        ("ab", "xababa", [(0, 0, 3), (0, 1, 4)]),
        ("xayb ab", "xayb", [(0, 0, 0), (0, 1, 1), (0, 2, 2), (0, 3, 3)]),
        ("abc abc", "bc", [(1, 1, 0), (1, 2, 1)]),
        ("aa", "aaaa", [(0, 0, 2), (0, 1, 3)]),
    ],
    ids=["everything", "one run", "more runs", "the cold run", "part of a run", "one kernel"],
)
def test_ncu_may_have_seen_more_or_less_than_the_profile(runs, counted, expected):
    assert pair(runs, counted) == expected


@pytest.mark.parametrize(
    ("runs", "counted", "reason"),
    [
        ("abc", "acb", "launch 2 is c to ncu but was b"),
        ("abc", "ac", "saw 2 kernels where 3"),
        ("abac", "a", "several nodes"),
        ("aa", "aaa", "where an inference starts"),
    ],
)
def test_launches_that_differ_or_fit_twice_are_refused(runs, counted, reason):
    with pytest.raises(OtxgraphError, match=reason):
        pair(runs, counted)
