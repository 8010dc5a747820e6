import numpy as np
import pytest

from otxgraph.analysis.choice import (
    Change,
    TimedPiece,
    best_compatible,
    paying,
    timed_sites,
    total_gain,
)
from otxgraph.fusions.site import Fix


def change(number, *nodes):
    return Change((Fix("rewrite", str(number)),), "rewrite", "otxgraph", frozenset(nodes))


def piece(changes, gains, likeness="", is_shared=False):
    executed = frozenset(node for each in changes for node in each.nodes)
    return TimedPiece(
        frozenset(changes), is_shared, executed, likeness, 100, np.array(gains, float)
    )


def test_repeats_share_their_evidence_and_other_sizes_do_not():
    a, b, c = changes = [change(n, f"node {n}") for n in range(3)]
    pieces = [piece([a], [30, -20, 30, -20]), piece([b], [-20, 30, -20, 30])]
    sites = timed_sites(changes, [*pieces, piece([c], [-9] * 4, "wider")], 0)
    assert [site.gain.gain_us for site in sites] == [5, 5, -9]
    assert [site.changes for site in paying(sites, 300)] == [(a,), (b,)]
    assert not paying(sites, 1e5)


def test_changes_in_one_piece_are_one_site_but_shared_shape_work_joins_none():
    a, b, c, idle = changes = [change(n, f"node {n}") for n in range(4)]
    shared = piece([a, c], [8] * 4, is_shared=True)
    sites = timed_sites(changes, [piece([a, b], [10] * 4), piece([c], [-1] * 4), shared], 0)
    assert {site.changes: site.gain.gain_us for site in sites} == {(a, b): 14, (c,): 3}
    assert total_gain(sites).gain_us == 17 and all(idle not in site.changes for site in sites)


@pytest.mark.parametrize(("large_us", "winners"), [(25, ["a", "b", "c"]), (35, ["abc"])])
def test_a_large_site_must_gain_more_than_its_rivals_together(large_us, winners):
    gains = {"abc": large_us, "a": 10, "b": 10, "c": 10}
    changes = {name: change(name, *name) for name in gains}
    sites = [timed_sites([c], [piece([c], [gains[n]] * 4)], 0)[0] for n, c in changes.items()]
    assert [site.changes[0] for site in best_compatible(sites)] == [changes[n] for n in winners]
