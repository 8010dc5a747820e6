"""`explain`, `check` and `bench` with a Model, and with --task and --data."""

import json
import runpy

import pytest
from click.testing import CliRunner

import otxgraph
from otxgraph.cli.group import group
from tests.support import ROOT, save
from tests.tasks import zoo
from tests.tasks.test_dataset import DIVIDES, Division

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "custom_model.py"


def run(*arguments):
    return CliRunner().invoke(group, [*map(str, arguments), "--provider=cpu", "--threads=1"])


@pytest.fixture
def data(tmp_path):
    (zoo.class_folders(tmp_path / "data") / "7" / "broken.JPG").write_text("no image")
    return tmp_path / "data"


def test_explain_keeps_the_table_in_its_capture_and_its_page(resnet, data, tmp_path):
    resnet.setup_dataset(data)
    result = otxgraph.explain(resnet, budget=0, output_dir=tmp_path / "out")
    table = result.dataset
    assert table.level.tolist() == ["disable", "basic", "extended", "layout", "all"]
    assert (set(table.accuracy), set(table.agreement)) == ({0.6}, {1})
    assert (table.latency_us > 0).all() and (table.host_bytes > 0).all()
    assert any("broken.JPG" in warning for warning in result.warnings)
    assert (
        otxgraph.open_capture(tmp_path / "out").to_dict()["dataset"] == result.to_dict()["dataset"]
    )
    assert "ResnetModel on 5 samples" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_check_searches_the_sample_that_went_wrong(tmp_path):
    result = otxgraph.check(Division(save(tmp_path, DIVIDES), provider="cpu")).to_dict()
    assert (result["verdict"], result["culprits"]) == ("differs", ["DivMulFusion"])
    assert result["dataset"]["levels"][-1]["agreement"] == 0.5


def test_bench_prints_the_table(resnet_file, data):
    done = run("bench", resnet_file, "--task=ResNet", "--data", data, "--budget=0")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.exit_code == 0 and "broken.JPG" in done.stderr
    assert "ResnetModel on 5 samples (1 unreadable file left out)" in lines
    assert "Level Top-1 Top-5 Agreement Differing Latency Memory" in lines
    assert any(line.startswith("basic 0.6000 0.8000 1.0000 0 ") for line in lines)


def test_a_class_of_ones_own_is_named_by_its_file(tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    example["write_model"](tmp_path / "tones.onnx")
    example["write_recordings"](tmp_path / "data")
    task = f"{EXAMPLE}:ToneModel"
    done = run(
        "check", tmp_path / "tones.onnx", "--task", task, "--data", tmp_path / "data", "--json"
    )
    dataset = json.loads(done.stdout)["dataset"]
    assert (done.exit_code, dataset["task"], dataset["samples"]) == (0, "ToneModel", 20)
    assert {row["accuracy"] for row in dataset["levels"]} == {0.95}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task=resnet"], "--data is missing"),
        (["--data=."], "--task is missing"),
        (["--task=vgg", "--data=."], "--task vgg: is not known. Use resnet, "),
        (["--task=resnet", "--data=gone"], "--data gone: no such folder"),
        (["--task=resnet", "--data=.", "--limit=0"], "--limit 0"),
        (["--task=gone.py:A", "--data=."], "there is no file gone.py"),
        (["--task=gone:A", "--data=."], "cannot be imported"),
        ([f"--task={EXAMPLE}:Path", "--data=."], "no subclass of otxgraph.Model named Path"),
        ([f"--task={EXAMPLE}:ToneModel", "--data=.", "--limit=1"], "keyword argument 'limit'"),
    ],
)
def test_bad_flags_end_with_a_line(resnet_file, flags, message):
    done = run("explain", resnet_file, *flags)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1) and message in done.stderr
