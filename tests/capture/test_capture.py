import gzip
import json
import subprocess
import sys

import pytest

import otxgraph
from otxgraph.common.files import write_atomically


def test_a_capture_gives_the_same_results(encoder_run):
    result, directory = encoder_run
    assert otxgraph.open_capture(directory).to_dict() == result.to_dict()


def test_report_needs_no_ort_and_no_process(encoder_run, tmp_path):
    script = f"""
import sys
sys.modules["onnxruntime"] = sys.modules["otxgraph.runtime"] = None
sys.argv = ["otxgraph", "report", {str(encoder_run[1])!r}, "-o", {str(tmp_path)!r}]
from otxgraph.cli import main
main()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert "BiasGelu x3" in done.stdout
    assert (tmp_path / "report.html").read_bytes() == (encoder_run[1] / "report.html").read_bytes()


def _edited(change):
    def edit(data):
        capture = json.loads(gzip.decompress(data))
        change(capture)
        return json.dumps(capture).encode()

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: b"{}", "not an otxgraph capture"),
        (_edited(lambda c: c.update(version=99)), "Upgrade otxgraph"),
        (_edited(lambda c: c.update(replicates=[])), "no measurements"),
        (_edited(lambda c: c.pop("outputs")), "outputs"),
        (_edited(lambda c: c.pop("failure")), "failure"),
        (
            _edited(lambda c: c["replicates"][0]["profiles"]["disable"]["calls"].pop()),
            "does not fit",
        ),
        (_edited(lambda c: c["replicates"][0]["profiles"].clear()), "does not fit"),
        (_edited(lambda c: c["executions"]["disable"]["order"].append("x")), "does not fit"),
        (_edited(lambda c: c["replicates"][0]["latency_us"].pop("extended/0")), "lacks timings"),
        (_edited(lambda c: c["replicates"][0].update(rounds=997)), "do not fit their rounds"),
    ],
)
def test_a_bad_capture_is_named(encoder_run, tmp_path, damage, message):
    path = tmp_path / "bad.gz"
    path.write_bytes(damage((encoder_run[1] / "capture.json.gz").read_bytes()))
    with pytest.raises(otxgraph.OtxgraphError, match=rf"bad\.gz.*{message}"):
        otxgraph.open_capture(path)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    target = write_atomically(tmp_path / "report.html", "old")

    def fill_the_disk(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(target), "write_bytes", fill_the_disk)
    with pytest.raises(otxgraph.OtxgraphError, match="No space left"):
        write_atomically(target, "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
