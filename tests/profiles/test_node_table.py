from otxgraph.model.graph import Graph, Node
from otxgraph.profiles.events import DeviceEvent, NodeEvent, Recording
from otxgraph.profiles.node_table import node_table
from otxgraph.profiles.placement import place_events


def event(name, self_us=1, run=0, slot=None):
    return NodeEvent(name, "Relu", "", slot, 1, 0, self_us, self_us, run=run)


RECORDING = Recording(
    nodes=[
        *(event("b", 100, 0), event("a", 50, 0)),
        *(event("b", 10, 1), event("b", 11, 1), event("a", 5, 1), event("unknown", 7, 1)),
        event("a", 3, None),
    ],
    device=[
        DeviceEvent("gemm", "kernel", 20, owner=2, run=1),
        DeviceEvent("gemm", "kernel", None, owner=3, run=1),
        DeviceEvent("upload", "copy", 9, run=0, launches=3),
    ],
)
KEYS = ["b", "a", "b", "b", "a", None, "a"]


def test_each_run_is_a_row_and_what_has_no_node_is_the_last_column():
    table = node_table(RECORDING, KEYS, [1, 0], ["a", "b", "idle"])
    assert table.host_us.tolist() == [[5, 21, 0, 7], [50, 100, 0, 0]]
    assert table.calls.tolist() == [[1, 2, 0, 1], [1, 1, 0, 0]]
    assert table.device_us.tolist() == [[0, 20, 0, 0], [0, 0, 0, 9]]
    assert table.launches.tolist() == [[0, 2, 0, 0], [0, 0, 0, 3]]


def test_without_runs_the_whole_recording_is_one_row_even_if_it_is_cut_off():
    table = node_table(RECORDING, KEYS)
    assert list(table.by_node(table.host_us[0]).items()) == [("b", 121), ("a", 58)]


def test_placing_events_takes_work_in_proportion_to_their_number():
    class Name(str):
        hashed = 0

        def __hash__(self):
            Name.hashed += 1
            return str.__hash__(self)

    names = [f"node{index}" for index in range(500)]
    graph = Graph([Node(name, "Relu") for name in names], {}, [], [])
    events = [event(Name(name), slot=slot) for slot, name in enumerate(names)]
    assert place_events(events, graph) == graph.nodes
    assert Name.hashed < 20 * len(names)
