"""What needs no browser: configurations, log lines, the trace, the server and npm."""

import json
import os
import sys
import tarfile
import urllib.error
import urllib.request

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import otxgraph
from otxgraph.browser import packages
from otxgraph.browser.config import TfjsSection, read_config
from otxgraph.browser.server import Server
from otxgraph.browser.spans import Span, chrome_trace, read_log
from otxgraph.browser.specs import _tfjs_files, tfjs_spec
from otxgraph.common.errors import OtxgraphError
from tests.browser.models import config, dense_layers
from tests.support import cli


def webgl(category, text):
    return f"\x1b[34;40mv\x1b[0m \x1b[35mProfiler.{category}\x1b[0m 2026-01-01T00:00:00.000Z|{text}"


@pytest.mark.parametrize(
    ("line", "span"),
    [
        (webgl("node", "1.25ms on event 'it's|a' at 10.00"), Span("node", "it's|a", 8750, 1250)),
        (
            webgl("op", "0.50ms on event 'ProgramManager.run Conv (packed) for c' at 0.50"),
            Span("gpu", "Conv (packed)", None, 500, "c"),
        ),
        ('[profiling] kernel "7|n" execution time: 1500 ns', Span("gpu", "n", None, 1.5, "n")),
        (
            '[profiling] kernel "7|[Add] n" input[0]: [1,8] | float32, execution time: 2000 ns',
            Span("gpu", "Add", None, 2, "n", "Add"),
        ),
        (
            '[profiling] kernel "7|Conv|a|"b"|MatMul" output[0]: [1] | float32, '
            "start time: 4000 ns, execution time: 10 ns\r",
            Span("gpu", "MatMul", 4, 0.01, 'a|"b"', "Conv"),
        ),
    ],
)
def test_log_lines_are_read_in_microseconds(line, span):
    assert read_log(f"Running op:x\n{line}\n") == [span]


@given(st.lists(st.tuples(st.sampled_from(["node", "gpu"]), *[st.integers(0, 50)] * 2)))
def test_events_on_a_track_always_nest(drawn):
    spans = [Span(category, "n", start, length) for category, start, length in drawn]
    events = [e for e in json.loads(chrome_trace({"s": spans}))["traceEvents"] if e["ph"] == "X"]
    assert len(events) == len(spans)
    for a in events:
        assert min(a["ts"], a["dur"]) >= 0
        for b in events:
            assert a["tid"] != b["tid"] or not (
                a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]
            )


def test_empty_strings_are_unset_and_unknown_options_are_named(tmp_path):
    options = {"pack": True, "contextId": "", "matmulMaxBatchSize": "8", "fast": 1}
    file = config(tmp_path, runIteration="", ortweb={"path": "", "webgl": options}, tfjs="")
    file.write_bytes(file.read_text().encode("utf-8-sig"))
    found = read_config(file, warnings := [])
    assert (found.run_iteration, found.ortweb.path) == (None, None)
    assert msgspec.to_builtins(found.ortweb.webgl) == {"pack": True, "matmulMaxBatchSize": 8}
    assert [warning.split()[1] for warning in warnings] == ["ortweb.webgl.fast"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ("[]", "Expected `object`"),
        ('{"name": "a package.json"}', "ortweb.path"),
        ('{"runIteration": 0}', "runIteration"),
        ('{"ortweb": {"shape": {"x": [1, -1]}}}', "ortweb.shape"),
    ],
)
def test_a_bad_configuration_names_the_file_and_the_cause(tmp_path, text, cause):
    (file := tmp_path / "bad.json").write_text(text)
    with pytest.raises(OtxgraphError, match=f"bad.json: .*{cause}"):
        otxgraph.web(run_config=file)


@pytest.mark.slow
def test_bad_arguments_end_briefly(tmp_path):
    done = cli("web", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "run_config.json: no such file" in done.stderr
    with pytest.raises(OtxgraphError, match="--backend cuda: must be one of"):
        otxgraph.web("example:cnn", backends="cuda")
    with pytest.raises(OtxgraphError, match="no-browser: is not a program"):
        otxgraph.web("example:cnn", chromium="no-browser")
    with pytest.raises(OtxgraphError, match="neither a version"):
        packages.ort_web(tmp_path)


def test_weights_outside_a_tfjs_models_folder_are_not_served(tmp_path):
    model = dense_layers(tmp_path)
    (tmp_path / "private.bin").write_bytes(b"")
    model.write_text(model.read_text().replace("weights.bin", "../private.bin"))
    with Server() as server, pytest.raises(OtxgraphError, match="not in its folder"):
        tfjs_spec(server, TfjsSection(str(model)), "wasm")


def test_the_server_has_only_what_was_published(tmp_path):
    for name in ("a b.wasm", "beside.txt"):
        (tmp_path / name).write_text(name)
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with Server() as server:
        (url,) = server.publish({"a b.wasm": tmp_path / "a b.wasm"})
        with get(url) as reply:
            assert (reply.read(), reply.headers["Content-Type"]) == (
                b"a b.wasm",
                "application/wasm",
            )
        folder = url.rpartition("/")[0]
        assert folder.startswith("http://127.0.0.1:")
        for other in ("/", "/beside.txt", "/../a%20b.wasm"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                get(folder + other)


NPM = """#!{python}
import shutil, sys
if sys.argv[1] == "view":
    print('["1.9.0", "1.10.0"]')
elif sys.argv[2] == "onnxruntime-web@1.10.0":
    shutil.copy({archive!r}, sys.argv[sys.argv.index("--pack-destination") + 1])
else:
    sys.exit("npm error code ETARGET\\nnpm error notarget No matching version found.")
"""


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for npm is a script")
def test_a_version_is_fetched_once(tmp_path, monkeypatch):
    npm, archive = tmp_path / "npm", tmp_path / "package.tgz"
    npm.write_text(NPM.format(python=sys.executable, archive=str(archive)))
    npm.chmod(0o755)
    with tarfile.open(archive, "w:gz") as tar:
        for name in ("dist/ort.min.js", "dist/ort.min.js.map", "dist/../../out.min.js"):
            tar.addfile(tarfile.TarInfo(f"package/{name}"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OTXGRAPH_CACHE", str(tmp_path / "cache"))
    with pytest.raises(OtxgraphError, match=r"onnxruntime-web@9\.9\.9: notarget No matching"):
        packages.ort_web("9.9.9")
    folder = packages.ort_web("1")
    assert [*(tmp_path / "cache" / "npm").rglob("*")] == [folder, folder / "ort.min.js"]
    npm.unlink()
    assert packages.ort_web("1.10.0") == folder
    with pytest.raises(OtxgraphError, match="npm is not on PATH"):
        packages.ort_web("1.9.0")


@pytest.mark.parametrize("shard", ["../w.bin", "..\\w.bin", "C:w.bin", "\\w.bin"])
def test_tfjs_weights_stay_in_their_folder_on_any_system(tmp_path, shard):
    (folder := tmp_path / "tfjs").mkdir()
    (folder / shard).touch()
    model = {"modelTopology": {}, "weightsManifest": [{"paths": [shard]}]}
    (folder / "model.json").write_text(json.dumps(model))
    with pytest.raises(OtxgraphError, match="are not in its folder"):
        _tfjs_files(str(folder))
