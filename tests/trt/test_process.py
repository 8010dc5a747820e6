import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from otxgraph import OtxgraphError, trt
from otxgraph.model.examples import build_example
from otxgraph.trt.trtexec import find_trtexec
from tests.support import cli, save

SUFFIXES = """.build.log .build.metadata.json .graph.json .graph.json.svg .profile.json
.profile.log .profile.metadata.json .timing.json""".split()


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Puts the stand-in on PATH and a model in the working folder. Gives the calls so far."""
    if os.name == "nt":
        pytest.skip("the stand-in is started by its #! line")
    program = tmp_path / "bin" / "trtexec"
    program.parent.mkdir()
    program.write_text(
        f"#!{sys.executable} -S\n" + Path(__file__).with_name("stand_in.py").read_text()
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    save(tmp_path, "g (float[1] x) => (float[1] y) { y = Relu(x) }", "m.onnx")
    record = program.with_name("calls")
    record.touch()
    return lambda: list(map(json.loads, record.read_text().splitlines()))


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.slow
def test_all_steps_write_all_files(calls):
    done = cli("trt", "process", "m.onnx", "out", "int8", "shapes=input_ids:32x512")
    assert (done.returncode, done.stderr) == (0, "")
    assert set(contents()) == {f"m.onnx.engine{suffix}" for suffix in ("", *SUFFIXES)}
    build, profile = calls()
    assert {"--onnx=m.onnx", "--skipInference"} <= set(build)
    assert {"--loadEngine=out/m.onnx.engine", "--separateProfileRun"} <= set(profile)
    assert build[-2:] == profile[-2:] == ["--int8", "--shapes=input_ids:32x512"]
    assert "250 µs" in contents()["m.onnx.engine.graph.json.svg"].decode()
    result = trt.layers("out").to_dict()
    assert (result["precision"], result["device"]) == ("FP32+INT8", "Stand-in")
    assert (result["detailed"], result["gap_us"]) == (True, 50)


@pytest.mark.parametrize("version", ["8", "10", "11"])
def test_each_version_takes_the_flags(version, calls, monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", version)
    assert len(trt.process("m.onnx", "out").files) == 9


def test_tensorrt_11_has_no_precision_flags(calls, monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", "11")
    with pytest.raises(
        OtxgraphError, match=r"Unknown option: --fp16. TensorRT 11 takes precisions"
    ):
        trt.process("m.onnx", "out", ["fp16"])


@pytest.mark.slow
def test_print_only_prints_what_would_run_and_touches_nothing(calls):
    odd = "shapes='a b':1x2;$(touch made)"
    printed = cli("trt", "process", "--print_only", "m.onnx", "o ut", odd).stdout
    assert (calls(), Path("o ut").exists()) == ([], False)
    trt.process("m.onnx", "o ut", [odd])
    final = [[re.sub(r"=/.*/\.otxgraph-tmp-\w+", "=o ut", a) for a in call] for call in calls()]
    assert [shlex.split(line)[1:] for line in printed.splitlines()] == final
    assert calls()[0][-1] == f"--{odd}"
    assert not Path("made").exists()


@pytest.mark.slow
def test_steps_one_by_one(calls):
    for steps, message in ((["profile"], "Build it first"), (["draw"], "Profile the engine first")):
        with pytest.raises(OtxgraphError, match=message):
            trt.process("m.onnx", "out", steps=steps)
    for flag, runs, files in (("-b", 1, 4), ("--profile_engine", 2, 8), ("-d", 2, 9)):
        assert cli("trt", "process", "m.onnx", "out", flag).returncode == 0
        assert (len(calls()), len(contents())) == (runs, files)


def test_an_engine_is_profiled_and_left_alone(calls):
    Path("e.plan").write_text("ftrt")
    trt.process("e.plan", "out")
    assert set(contents()) == {f"e.plan{suffix}" for suffix in SUFFIXES[2:]}
    assert [call[1] for call in calls()] == ["--loadEngine=e.plan"]
    with pytest.raises(OtxgraphError, match="cannot be built"):
        trt.process("e.plan", "out", steps=["build"])


def test_the_users_flag_replaces_ours(calls):
    result = trt.process("m.onnx", "out", ["verbose", "profilingVerbosity=layer_names_only"])
    assert "without detail" in result.warnings[0]


@pytest.mark.parametrize("option", ["--int8", "", "saveEngine=x", "skipInference"])
def test_options_that_cannot_be_passed_on(option, calls):
    with pytest.raises(OtxgraphError, match=r"without dashes|Leave it out"):
        trt.process("m.onnx", "out", [option])
    assert not calls()


@pytest.mark.slow
def test_a_missing_trtexec_gives_the_cause_and_the_log(calls):
    done = cli("trt", "process", "m.onnx", "out", "--trtexec", "./absent")
    assert done.returncode == 2
    assert done.stderr.startswith("Error: ./absent: not found.")
    assert done.stderr.endswith("Log: out/m.onnx.engine.build.log\n")
    assert contents() == {"m.onnx.engine.build.log": b"./absent: not found\n"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("build:error", "While parsing node number 3 .Foo.: ERROR: no plugin Foo"),
        ("build:killed", "it was killed by signal 9"),
        ("build:loader", "trtexec: error while loading shared libraries"),
        ("build:silent", "it wrote no m.onnx.engine.graph.json"),
        ("profile:silent", "it wrote no m.onnx.engine.profile.json"),
    ],
)
def test_a_failure_gives_the_cause_and_keeps_the_earlier_files(fault, cause, calls, monkeypatch):
    trt.process("m.onnx", "out")
    before, step = contents(), fault.partition(":")[0]
    log = f"m.onnx.engine.{step}.unfinished.log"
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(OtxgraphError, match=f"could not {step} m.onnx: {cause}.* Log: out/{log}$"):
        trt.process("m.onnx", "out", ["int8"], steps=[step])
    assert contents() == before | {log: Path("out", log).read_bytes()}
    monkeypatch.delenv("STAND_IN_FAULT")
    trt.process("m.onnx", "out", steps=["profile" if step == "profile" else "build"])
    assert log not in contents()


@pytest.mark.slow
def test_being_killed_leaves_the_earlier_files_in_their_places(calls, monkeypatch):
    trt.process("m.onnx", "out")
    before = contents()
    monkeypatch.setenv("STAND_IN_FAULT", "build:parent_killed")
    assert cli("trt", "process", "m.onnx", "out", "-b", "int8").returncode == -9
    assert {name: Path("out", name).read_bytes() for name in before} == before


def test_trtexecs_warnings_reach_the_user_with_those_on_timing_first(calls, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "profile:unstable")
    for warnings in (trt.process("m.onnx", "out").warnings, trt.layers("out").warnings):
        assert warnings[0].endswith(
            "trtexec warns: GPU compute time is unstable, with coefficient of variance = 9.1%. "
            "If not already in use, lock the clocks."
        )
        assert warnings[1].endswith("Skipping tactic 0 (29 more like it)")
        assert warnings[6].endswith("has 22 more warnings.") and len(warnings) == 7
    assert len(trt.log("out/m.onnx.engine.profile.log")["log_warnings"]) == 58


def test_a_new_engine_is_not_given_the_old_ones_times(calls):
    trt.process("m.onnx", "out")
    result = trt.process("m.onnx", "out", ["int8"], steps=["build", "draw"])
    assert "µs" not in contents()["m.onnx.engine.graph.json.svg"].decode()
    assert "m.onnx.engine.profile.json.previous" in contents()
    assert ".previous" in result.warnings[0]
    assert trt.layers("out").to_dict()["latency_us"] is None


@pytest.mark.slow
def test_log_prints_json_and_can_write_it(calls):
    trt.process("m.onnx", "out")
    printed = json.loads(cli("trt", "log", "out/m.onnx.engine.profile.log", "-o", "meta").stdout)
    assert printed["performance_summary"] == {"GPU Compute Time": [0.1, 0.3, 0.2, 0.2]}
    assert printed == json.loads(contents("meta")["m.onnx.engine.profile.metadata.json"])


@pytest.mark.gpu
def test_the_real_trtexec(tmp_path):
    if not find_trtexec():
        pytest.skip("trtexec is not installed")
    model = save(tmp_path, build_example("cnn"), "m.onnx")
    trt.process(model, tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {f"m.onnx.engine{s}" for s in ("", *SUFFIXES)}
    result = trt.layers(tmp_path / "out", model=model).to_dict()
    assert result["detailed"] and result["device"] and result["samples"] > 1
    assert 0.2 < result["layer_us"] / result["latency_us"] < 20
    assert all(cluster["tensorrt"] for cluster in result["clusters"])
