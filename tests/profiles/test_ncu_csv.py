import gzip

import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.capture.records import Counters
from otxgraph.profiles.ncu_csv import read_ncu_csv

OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
METRICS = [
    ("gpu__time_duration.sum", "us", "1,234.5", "2"),
    (OCCUPANCY, "%", "12.5", "n/a"),
    ("dram__bytes_read.sum", "Kbyte", "3.25", "0"),
    ("dram__bytes_write.sum", "byte", "1,000", "0"),
]
NAMES = ["void a<1, 2>(int)", "b"]


def quoted(rows):
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


RAW = quoted(
    [["ID", "Kernel Name", *(m[0] for m in METRICS)], ["", "", *(m[1] for m in METRICS)]]
    + [[i, name, *(m[2 + i] for m in METRICS)] for i, name in enumerate(NAMES)]
)
DETAILS = quoted(
    [["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value", "Rule Name"]]
    + [[i, name, m[0], m[1], m[2 + i]] for i, name in enumerate(NAMES) for m in METRICS]
)
TRANSPOSED = quoted(
    [["ID", 0, 1], ["Function Name", *NAMES], *([f"{m[0]} [{m[1]}]", *m[2:]] for m in METRICS)]
)


def german(text):
    for point in ("1,234.5", "12.5", "3.25", "1,000"):
        text = text.replace(point, point.translate(str.maketrans(",.", ".,")))
    return text


def write(tmp_path, content):
    (tmp_path / "n.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "n.csv"


@pytest.mark.parametrize("layout", [RAW, DETAILS, TRANSPOSED], ids=["raw", "details", "transposed"])
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: f'==PROF== Connected\nthe "program, too\n{text}==PROF== Disconnected\n',
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        german,
        lambda text: german(text).replace('","', '";"'),
        lambda text: text.replace('","', '"\t"').replace("1,234", "1\u202f234"),
        lambda text: text.replace('"us"', '"usecond"').replace("\n", ",,\n\n"),
    ],
    ids="plain output utf16 gzip german semicolons tabs padded".split(),
)
def test_every_layout_and_spelling_gives_the_same_launches(tmp_path, layout, respell):
    path = write(tmp_path, respell(layout))
    assert read_ncu_csv(path) == [
        (NAMES[0], Counters(occupancy_percent=12.5, dram_bytes=4250)),
        (NAMES[1], Counters(dram_bytes=0)),
    ]
    assert list(otxgraph.trace(path).kernels.duration_us) == [1234.5, 2]


def test_a_summary_counts_every_invocation_of_every_grid(tmp_path):
    header = ["Kernel Name", "Grid Size", "Invocations", "Metric Name", "Metric Unit", "Average"]
    rows = [["k", "(1)", 3, "Duration", "us", "2.5"], ["k", "(8)", 2, "Duration", "ms", "1"]]
    result = otxgraph.trace(write(tmp_path, quoted([header, *rows]))).to_dict()
    assert (result["kernels"], result["kernel_us"]) == (5, 2007.5)


def test_outputs_of_two_commands_in_one_file(tmp_path):
    header = ["ID", "Process ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"]
    text = "".join(quoted([header, [0, pid, "k", "Duration", "us", 4]]) for pid in (71, 70))
    assert otxgraph.trace(write(tmp_path, text)).kernel_us == 8


def test_traffic_comes_from_the_rate_where_only_that_was_measured(tmp_path):
    text = RAW.replace("dram__bytes_read.sum", "dram__bytes.sum.per_second")
    path = write(tmp_path, text.replace("Kbyte", "Gbyte/s"))
    assert read_ncu_csv(path)[0][1].dram_bytes == 3.25 * 1234.5 * 1000


def test_durations_that_were_not_measured_are_missing(tmp_path):
    result = otxgraph.trace(write(tmp_path, RAW.replace("gpu__time_duration", "other__metric")))
    assert (result.to_dict()["kernels"], result.kernel_us) == (2, None)
    assert "no duration for 2 of its launches" in result.warnings[0]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (DETAILS[: DETAILS.index("234.5")], "cut off"),
        (RAW[: RAW.rindex(",")], "not whole"),
        (RAW + RAW.splitlines()[-1], "launch 1 is there twice"),
        (RAW.replace('"us"', '"cycle"'), "'cycle' is not a unit of time"),
        (RAW.replace('"us"', '""'), "has no unit"),
        (RAW.replace("12.5", "12,5"), "'1,000' may be a fraction or a number of thousands"),
        (RAW.replace("12.5", "-12.5"), "line 3: '-12.5' is not"),
        (RAW.replace("12.5", "1e999"), "line 3: '1e999' is not"),
        (RAW.splitlines()[0], "names no kernel"),
        ("==WARNING== No kernels were profiled.\n", "no table of kernels"),
    ],
    ids=lambda value: value[-20:],
)
def test_damage_is_refused_with_its_place(tmp_path, content, problem):
    with pytest.raises(OtxgraphError, match=rf"n\.csv.*{problem}"):
        read_ncu_csv(write(tmp_path, content))


def test_nanoseconds_with_a_point_are_not_taken_for_a_fraction(tmp_path):
    text = "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,Duration,ns,292.928\n"
    with pytest.raises(OtxgraphError, match="fraction or a number of thousands"):
        read_ncu_csv(write(tmp_path, text))
