import json
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.cli.group import group
from otxgraph.runtime.locks import exclusive
from otxgraph.workflows.sweep.plan import make_cells, make_plan
from tests.support import DATA, command, parse, save, unavailable

GEMM = "g (float[rows,32] x) => (float[rows,32] y) { h = MatMul(x, w) y = Add(h, b) }"


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("OTXGRAPH_LOCK_DIR", str(tmp_path / "locks"))


@pytest.fixture
def model(tmp_path):
    options = {"save_as_external_data": True, "location": "weights.data"}
    return save(tmp_path, parse(GEMM, w=(32, 32), b=(32,)), **options)


@pytest.mark.slow
def test_a_dask_worker_is_killed_and_every_cell_ends_once(model, tmp_path, monkeypatch):
    try:
        from distributed import LocalCluster
    except ImportError as error:
        unavailable(str(error))
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)  # Where the workers start, and the model's path means nothing.
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(elsewhere)}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local, **quiet) as cluster:
        monkeypatch.chdir(tmp_path)
        workers, killed = [nanny.pid for nanny in cluster.workers.values()], []

        def kill_one_that_is_measuring(stage, done):
            while done and not killed:
                killed.extend(pid for pid in workers if psutil.Process(pid).children())
                time.sleep(0.01)
                for pid in killed:
                    os.kill(pid, signal.SIGKILL)

        settings = {"dims": {"rows": [1, 2, 3]}, "threads": 1, "providers": "cpu", "budget": 0}
        result = otxgraph.sweep(
            model.name,
            scheduler=cluster.scheduler_address,
            output_dir="out",
            progress=kill_one_that_is_measuring,
            **settings,
        )
    cells = result.cells
    assert len(killed) == 1 and not psutil.pid_exists(killed[0])
    assert list(cells.dim_rows) == [1, 2, 3] and cells.error.isna().all()
    assert list(result.table.query("kind == 'total'").cell) == list(cells.cell)
    assert sorted(os.listdir("out/cells")) == sorted(cells.cell)
    assert os.getpid() not in set(cells.pid) and cells.host.notna().all()
    spans = sorted(zip(cells.started, cells.finished, strict=True))
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert otxgraph.open_capture(f"out/cells/{cells.cell[0]}").model == model.name
    # The cluster is gone, and is not needed.
    again = otxgraph.sweep(model.name, output_dir="out", **settings)
    assert again.resumed == 3 and again.table.equals(result.table)


@pytest.mark.slow
def test_a_stopped_sweep_resumes_and_failures_stop_nothing(model, tmp_path):
    (tmp_path / "broken.onnx").write_text("no model")
    plan = tmp_path / "plan.toml"
    plan.write_text(
        'models = ["broken.onnx", "model.onnx"]\nproviders = ["cpu", "none"]\n'
        "threads = 1\nbudget = 0\n[dims]\nrows = [4]\n"
    )
    out = tmp_path / "out"

    def stop_after_one(stage, done):
        if any(out.glob("cells/*/cell.json")):
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        otxgraph.sweep(plan, executor=pool, output_dir=out, progress=stop_after_one)
    done = CliRunner().invoke(group, ["sweep", str(plan), "-o", str(out), "--json"])
    result = json.loads(done.stdout)
    assert done.exit_code == 0 and result["resumed"] == 1
    errors = [cell["error"] for cell in result["cells"]]
    assert "not an ONNX model" in errors[0] and errors[2] is None and "--provider none" in errors[3]
    assert [row["kind"] for row in result["rows"] if not row["error"]] == [
        "total",
        "Gemm",
        "remainder",
    ]
    assert "not an ONNX model" in (out / "sweep.html").read_text("utf-8")


def test_cells_follow_each_models_dimensions_and_content(model, tmp_path):
    def cells(**more):
        dims = {"rows": range(1, 3), "sequence": (8, 16, 16)}
        return make_cells(
            make_plan(None, {"models": [model, "example:encoder"], "dims": dims} | more)
        )

    first = cells()
    assert [c.dims for c in first] == [{"rows": 1}, {"rows": 2}, {"sequence": 8}, {"sequence": 16}]
    assert not {c.key for c in first} & {c.key for c in cells(budget=1)}
    (tmp_path / "weights.data").write_bytes(bytes(4096))
    assert [a.key == b.key for a, b in zip(first, cells(), strict=True)] == [
        False,
        False,
        True,
        True,
    ]
    with pytest.raises(OtxgraphError, match="--dim colums: no model has"):
        cells(dims={"colums": 1})


@pytest.mark.parametrize(
    "text, words",
    [("thread = 1", "unknown field `thread`"), ("models = [", "not valid TOML"), ("", "no model")],
)
def test_a_bad_file_is_named(tmp_path, text, words):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(OtxgraphError, match=rf"plan\.toml: .*{words}"):
        otxgraph.sweep(tmp_path / "plan.toml")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("setting", ["inputs", "custom_ops"])
def test_a_pipe_is_refused_without_waiting_for_it(model, tmp_path, setting):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OtxgraphError, match="pipe: is a pipe"):
        otxgraph.sweep(model, **{setting: tmp_path / "pipe"})


def test_a_released_sweep_resumes_and_says_what_it_said(tmp_path, monkeypatch):
    """Version 0.1 wrote the folder, and printed its sweep.json on resuming it."""
    monkeypatch.chdir(shutil.copytree(DATA / "released-sweep", tmp_path / "sweep"))
    table = Path("sweep.csv").read_text("utf-8")
    Path("sweep.csv").unlink()
    flags = "--dim rows=1,64 --threads 1 --provider cpu --budget 0 -o . --json"
    result = json.loads(command("sweep", "gemm.onnx", *flags.split()).stdout)
    assert result["resumed"] == 2 and result == json.loads(Path("sweep.json").read_bytes())
    assert Path("sweep.csv").read_text("utf-8") == table
    for cell in result["cells"]:
        assert list(otxgraph.open_capture(f"cells/{cell['cell']}").gains.kind) == ["Gemm"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "first, second, together",
    [
        ("a", "b", True),
        ("a", "a", False),
        ("a", None, False),
        (None, "a", False),
        (None, None, False),
    ],
)
def test_only_different_gpus_are_held_at_once(first, second, together):
    entered = threading.Event()

    def hold():
        with exclusive(lambda: second):
            entered.set()

    with ThreadPoolExecutor(1) as pool, exclusive(lambda: first):
        pool.submit(hold)
        assert entered.wait(30 if together else 0.3) == together
    assert entered.is_set()


def test_a_sweep_that_measures_nothing_keeps_the_earlier_table(tmp_path):
    for name in ("sweep.html", "sweep.csv"):
        (tmp_path / name).write_text("earlier")
    result = otxgraph.sweep(tmp_path / "absent.onnx", output_dir=tmp_path)
    assert "no such file" in result.cells.error[0]
    assert [file.read_text() for file in tmp_path.glob("sweep.*")] == ["earlier"] * 2
