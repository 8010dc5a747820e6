"""The sites of the outside optimizers' real results."""

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

from otxgraph.fusions.editor import Editor
from otxgraph.fusions.replacements import apply_replacements, find_replacements
from otxgraph.fusions.rewrites.core.opset import raise_opset
from otxgraph.model.weights import embed_weights
from otxgraph.runtime.outside import OutsideTools
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from tests.support import parse

TOOLS = ["onnxruntime.transformers bert", "onnxslim", "onnxscript", "onnxsim"]


def run(model, folder):
    embed_weights(model, folder)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ids = np.arange(10).reshape(2, 5)
    return session.run(
        None,
        {
            value.name: np.minimum(ids + 1, 1) if "mask" in value.name else ids
            for value in session.get_inputs()
        },
    )


@pytest.mark.slow
def test_any_of_a_tools_sites_can_be_taken_without_the_others():
    with open_runner("example:encoder", RunOptions(provider="cpu")) as runner:
        editor = Editor(runner)
        # onnxscript writes attributes that a lower opset lacks.
        model, folder = raise_opset(editor.model, 18), editor.data_folder
        source = runner.folder / "source.onnx"
        onnx.save(model, source)
        with OutsideTools(source, folder, TOOLS) as tools:
            tools.wait(100, tools.runs[:1])
            with tools.paused():
                (busy,) = (p for p in psutil.Process().children() if "outside" in p.cwd())
                psutil.wait_procs([busy], 0.1)
                assert busy.status() == psutil.STATUS_STOPPED
            tools.wait(100, tools.runs[: len(TOOLS)])
        assert not busy.is_running()
        assert set(TOOLS) <= {each.tool for each in tools.runs[len(TOOLS) :]}
        want = run(apply_replacements(model, [])[0], folder)
        random = np.random.default_rng(0)
        for each in tools.runs[: len(TOOLS)]:
            assert each.result.stat().st_size < runner.model.weight_bytes / 2, each.tool
            sites = find_replacements(model, onnx.load(each.result, load_external_data=False))
            assert sites or each.tool == "onnxslim", each.tool  # That one finds nothing here.
            for share in (0.3, 0.7, 1):
                some = [site for site in sites if random.random() < share]
                mixed, applied = apply_replacements(model, some)
                assert applied == some
                np.testing.assert_allclose(run(mixed, folder)[0], want[0], atol=1e-4)


def test_renamed_constants_and_nodes_are_no_site():
    text = "g (float[4] x) => (float[4] y) {{ a = Add(x, {0}) {1} }}"
    before = parse(text.format("b", "n = Neg(a) m = Neg(n) y = Sin(m)"), b=(4,))
    after = parse(text.format("other", "y = Sin(a)"), other=(4,))
    after.graph.node[0].name = "renamed"
    (site,) = find_replacements(before, after)
    assert (site.nodes, site.new_ops) == (("n", "m", "y"), ("Sin",))


def test_an_initializer_that_can_be_overridden_is_not_folded():
    text = "g (float[4] x, float[4] b) => (float[4] y) {{ {} }}"
    before = parse(text.format("n = Neg(b) y = Add(x, n)"), b=(4,))
    assert not find_replacements(before, parse(text.format("y = Sub(x, c)"), c=(4,)))


@pytest.mark.slow
def test_a_tool_that_fails_does_not_stop_the_others(tmp_path):
    with OutsideTools(tmp_path / "absent.onnx", tmp_path) as tools:
        tools.wait(100)
    assert len(tools.runs) > len(TOOLS) and all("absent.onnx" in each.error for each in tools.runs)
