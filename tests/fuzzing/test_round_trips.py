"""Made-up recordings, written as each tool writes them, give back the figures that went in."""

import gzip
import json
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import otxgraph
from otxgraph.browser.config import read_config
from otxgraph.capture.file import read_capture, save_capture
from otxgraph.workflows.sweep.plan import make_plan
from tests.fuzzing import formats
from tests.fuzzing.test_damage import TIMES
from tests.trt import engines

few = settings(max_examples=20 * TIMES, suppress_health_check=list(HealthCheck))
# The readers of tables strip a cell, so a name begins and ends with a letter.
NAMES = st.text("a1 ,;\t\"'\\/<>&%\u00b5\u6f22", max_size=6).map("k{}z".format)
SAVED = st.sampled_from(
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
    ]
)
LAUNCHES = st.lists(st.tuples(NAMES, st.integers(1, 10**10)), min_size=1, max_size=5)
# A node is its name, its own time, and the nodes of its subgraph.
NODES = st.recursive(
    st.tuples(NAMES, st.integers(3, 10**6), st.just([])),
    lambda inner: st.tuples(NAMES, st.integers(3, 99), st.lists(inner, min_size=1, max_size=3)),
    max_leaves=5,
)


def resave(path, save):
    path.write_bytes(save(path.read_bytes().decode().replace("\r\n", "\n")))
    return path


def summed(pairs):
    totals = Counter()
    for name, value in pairs:
        totals[name] += value
    return dict(totals)


def by_kernel(path):
    rows = otxgraph.trace(path).to_dict()["by_kernel"]
    return summed((row["name"], round(row["duration_us"] * 1000)) for row in rows)


@few
@given(
    st.lists(NODES, min_size=1, max_size=3),
    st.sampled_from([formats.write_profile, formats.write_json]),
    st.sampled_from([None, lambda event: event["ts"], lambda event: -event["dur"]]),
    SAVED,
)
def test_a_node_keeps_its_own_time_however_a_profile_is_sorted(tmp_path, tree, write, order, save):
    events, own = [], []

    def run(nodes, now):
        for name, own_us, inner in nodes:
            end = run(inner, now + 1) + own_us - 1
            events.append(formats.node(name, now, end - now))
            own.append((name, own_us))
            now = end
        return now

    events.append(formats.event("Session", "model_run", 0, run(tree, 1)))
    write(tmp_path / "p", sorted(events, key=order) if order else events)
    result = otxgraph.trace(resave(tmp_path / "p", save)).to_dict()
    assert summed((node["name"], node["host_us"]) for node in result["nodes"]) == summed(own)
    assert not result["warnings"]


@few
@given(
    LAUNCHES,
    st.sampled_from(["raw", "details", "transposed", "trace", "summary"]),
    st.sampled_from([("ns", 0), ("us", 3), ("ms", 6)]),
    st.sampled_from([",.", ".,", " ,"]),
    SAVED,
)
def test_a_table_gives_its_durations_in_any_unit_and_locale(
    tmp_path, launches, layout, scale, marks, save
):
    (unit, digits), metric = scale, "gpu__time_duration.sum"
    locale = str.maketrans(",.", marks)
    # One decimal more than is needed, so that no figure can be read in two ways.
    rows = [
        (number, name, f"{ns / 10**digits:,.{digits + 1}f}".translate(locale))
        for number, (name, ns) in enumerate(launches)
    ]
    numbers, names, times = zip(*rows, strict=True)
    table = {
        "raw": [["ID", "Kernel Name", metric], ["", "", unit], *rows],
        "details": [["ID", "Kernel Name", "Metric Value", "Metric Name", "Metric Unit"]]
        + [[*row, "Duration", unit] for row in rows],
        "transposed": [["ID", *numbers], ["Function Name", *names], [f"{metric} [{unit}]", *times]],
        "trace": [["CorrId", "Name", f"Duration ({unit})", "Start (ns)"]]
        + [[*row, 7] for row in rows],
        "summary": [["Name", f"Total Time ({unit})", "Instances"]]
        + [[*row[1:], 2] for row in rows],
    }[layout]
    formats.write_csv(tmp_path / "t", list(map(list, table)))
    assert by_kernel(resave(tmp_path / "t", save)) == summed(launches)


@few
@given(LAUNCHES, st.integers(-(10**6), 10**18))
def test_a_database_gives_its_durations(tmp_path, launches, start):
    strings = [[key, name] for key, (name, _) in enumerate(launches)]
    kernels = [[start, start + ns, key] for key, (_, ns) in enumerate(launches)]
    tables = {
        "StringIds": [["id", "value"], *strings],
        "CUPTI_ACTIVITY_KIND_KERNEL": [["start", "end", "demangledName"], *kernels],
    }
    formats.write_sqlite(tmp_path / "d", tables)
    assert by_kernel(tmp_path / "d") == summed(launches)


@few
@given(LAUNCHES, st.booleans(), SAVED)
def test_an_engines_layers_get_their_times_by_name(tmp_path, launches, escaped, save):
    times = [(f"{name}{index}", ns / 1000) for index, (name, ns) in enumerate(launches)]
    graph = engines.write(tmp_path, [engines.layer(n, "x", "y") for n, _ in times], times[::-1])
    profile = tmp_path / "m.engine.profile.json"
    if escaped:
        profile.write_text(json.dumps([{"name": n, "averageMs": us / 1000} for n, us in times]))
    rows = otxgraph.trace(resave(graph, save), resave(profile, save)).to_dict()["by_kernel"]
    assert {row["name"]: row["duration_us"] for row in rows} == pytest.approx(dict(times))


@few
@given(st.lists(st.floats(0.001, 1e12), min_size=1, max_size=3), NAMES, st.booleans(), SAVED)
def test_a_capture_is_read_as_it_was_written(tmp_path, runs, name, sort, save):
    capture = read_capture(formats.CAPTURE)
    capture.model = name
    capture.replicates[0].latency_us["basic"] = runs
    capture.replicates[0].waited_us.pop("basic", None)
    path = save_capture(capture, tmp_path / "c")
    text = json.dumps(json.loads(gzip.decompress(path.read_bytes())), sort_keys=sort)
    path.write_bytes(save(text))
    found = read_capture(path)
    assert found == capture and list(found.executions) == list(capture.executions)


@few
@given(NAMES, st.lists(st.integers(0, 2**40), min_size=1, max_size=3), SAVED)
def test_settings_are_read_as_they_were_written(tmp_path, name, sizes, save):
    formats.write_toml(tmp_path / "s", {"models": "example:cnn", "dims": {name: sizes}})
    assert make_plan(resave(tmp_path / "s", save), {}).dims == {name: sizes}
    formats.write_json(tmp_path / "s", {"ortweb": {"shape": {name: sizes}}})
    assert read_config(resave(tmp_path / "s", save), []).ortweb.shape == {name: sizes}
