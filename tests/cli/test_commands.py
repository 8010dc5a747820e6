import json
import os
import subprocess
import sys

import pytest

from tests.support import cli, command, save


@pytest.mark.slow
def test_explain_prints_only_json_and_writes_its_files(tmp_path):
    done = cli(
        "explain",
        "example:cnn",
        "--provider=cpu",
        "--shape=image=2x3x96x96",
        "--budget=0",
        "--json",
        cwd=tmp_path,
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["inputs"][0]["shape"], result["assumed"]) == (
        0,
        [2, 3, 96, 96],
        {},
    )
    written = sorted(path.name for path in (tmp_path / "otxgraph-out" / "cnn").iterdir())
    assert written == ["capture.json.gz", "report.html"]


def test_diff_folds_repeated_layers(tmp_path):
    done = command(
        "diff", "example:encoder", "--provider=CPUExecutionProvider", "--threads=1", "-o", tmp_path
    )
    assert "BiasGelu x3 GeluFusionL2, BiasGeluFusion 18 to 3" in " ".join(done.stdout.split())
    assert len(json.loads((tmp_path / "diff.json").read_text())["rewrites"]) == 13


def test_clusters_writes_its_two_files(tmp_path):
    assert (
        "24 clusters in the file" in command("clusters", "example:encoder", "-o", tmp_path).stdout
    )
    result = json.loads(command("clusters", "example:encoder", "--json").stdout)
    lines = (tmp_path / "grouped_execution_order.txt").read_text().splitlines()
    assert [json.loads(line) for line in lines] == result["groups"]
    assert (tmp_path / "matmul_related_nodes.txt").read_text().count("anchor: ") == 24


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "absent.onnx"], "absent.onnx: no such file"),
        (["explain", "example:nope"], "example:encoder or example:cnn"),
        (["explain", "example:cnn", "--dim", "size=2"], "--dim size"),
        (["explain", "example:cnn", "--dim", "batch"], "'--dim'"),
        (["explain", "example:cnn", "--provider", "cuda"], "--provider cuda"),
        (["explain", "example:cnn", "--provider", "nope"], "--provider nope"),
        (["explain", "example:cnn", "--python", "absent"], "--python absent"),
        (["explain", "example:cnn", "--provider", "cpu", "--ncu"], "--ncu"),
        (["explain", "example:cnn", "--threads", "0"], "--threads 0"),
        (["clusters", "example:cnn", "--level", "most"], "--level most"),
        (["clusters", "example:cnn", "-o", __file__], "cannot be a directory"),
        (["report", "absent"], "absent: no such file"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = command(*arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def test_doctor_tries_each_provider():
    done = command("doctor", "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    checks = {check["name"]: check["status"] for check in json.loads(done.stdout)["checks"]}
    assert (checks["ONNX Runtime"], checks["Package"], checks["Provider cpu"]) == ("ok", "ok", "ok")
    assert checks.get("Provider cuda", "absent") == checks["CUPTI"] == "absent"


def test_doctor_finds_a_double_install(tmp_path):
    import onnxruntime

    (tmp_path / "onnxruntime").symlink_to(onnxruntime.__path__[0])
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "RECORD").write_text("onnxruntime/__init__.py,,\n")
    done = cli("doctor", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert "overwrite each other's files" in " ".join(done.stdout.split())


def test_help_imports_only_click_and_our_thin_modules():
    script = """
import sys
before = set(sys.modules)
from otxgraph.cli import main
from otxgraph.cli.group import group
for words in ([], ["trt", "process"], *([name] for name in group.commands)):
    sys.argv[1:] = [*words, "--help"]
    try:
        main()
    except SystemExit as end:
        assert end.code == 0
print(*set(sys.modules) - before, file=sys.stderr)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Usage: otxgraph sweep" in done.stdout
    loaded = [name.split(".") for name in done.stderr.split()]
    assert {name[0] for name in loaded} - sys.stdlib_module_names == {"click", "otxgraph"}
    ours = {name[1] for name in loaded if name[0] == "otxgraph" and name[1:]}
    assert ours <= {"cli", "common"}


def test_names_in_errors_cannot_drive_the_terminal(tmp_path):
    path = save(tmp_path, "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    assert "--dim \\x1b[2J" in cli("explain", path, "--dim", "\x1b[2J=1", cwd=tmp_path).stderr
