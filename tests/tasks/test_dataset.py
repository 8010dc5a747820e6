"""A Model's dataset at every level."""

import io

import numpy as np
import pytest
from rich.console import Console

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.common.progress import silent
from otxgraph.report.views.dataset import show_dataset
from otxgraph.runtime import machine
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks import YOLOModel
from otxgraph.tasks.dataset import TaskDataset
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.job import job_for
from tests.support import save
from tests.tasks import zoo

pytestmark = pytest.mark.slow

OPTIONS = RunOptions("cpu", threads=1)
# At basic, DivMulFusion turns 1 / x * y into y / x, which for integers is the same only if x is 1.
DIVIDES = """g (int64[1] x, int64[1] y) => (int64[1] z) <int64 one = {1}> {
    inverse = Div(one, x) z = Mul(inverse, y) }"""


class Division(otxgraph.Model):
    dataset = (1, 4, 1, 2)

    def prepare_input_feed(self, data, session):
        x, y = session.get_inputs()
        assert (x.shape, x.type, session.get_outputs()[0].name) == ([1], "tensor(int64)", "z")
        return {x.name: np.array([data]), y.name: np.array([8])}

    def score_output(self, outputs):
        right = [
            result[0][0] == 1 // x * 8 for x, result in zip(self.dataset, outputs, strict=True)
        ]
        return {"[/]right": np.mean(right), "each": right, "undefined": np.nan}

    def compare_outputs(self, outputs_a, outputs_b):
        return {"agreement_ratio": np.mean(np.equal(outputs_a, outputs_b))}


def scored(model, options=OPTIONS):
    """The scores, the worst sample's feed and the warnings."""
    job = job_for(model, options, InputOptions())
    with job.open() as runner:
        found = job.score(runner, silent, record_levels(runner, silent)[0])
        return found, job.input_options(runner, found.worst_sample or 0).given, runner.warnings


def shown(scores):
    console = Console(file=io.StringIO(), width=120)
    show_dataset(console, scores)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


@pytest.mark.parametrize("roomy", [True, False])
def test_a_wrong_rewrite_shows_from_its_level_on(tmp_path, monkeypatch, roomy):
    monkeypatch.setattr(machine, "available_bytes", lambda: 2**40 * roomy)
    scores, inputs, _ = scored(Division(save(tmp_path, DIVIDES)))
    found = [(r.level, r.accuracy, r.agreement, r.differing, r.same_as) for r in scores.levels]
    assert found[:2] == [("disable", 1, 1, 0, None), ("basic", 0.5, 0.5, 2, None)]
    assert found[-1] == ("all", 0.5, 0.5, 2, "basic")
    assert scores.levels[0].scores == {"[/]right": 1, "undefined": None}
    assert (scores.interleaved, scores.worst_sample, inputs["x"].tolist()) == (roomy, 3, [2])
    lines = shown(scores)
    assert lines[2] == "Level [/]right Agreement Differing Latency Memory"
    assert lines[4].startswith("basic 0.5000 0.5000 2 ") and "Worst: sample 3" in lines[-2]


def test_a_level_that_fails_is_a_row_and_not_the_end(tmp_path):
    class Bare(otxgraph.Model):
        dataset = (np.ones(2),)

        def prepare_input_feed(self, data, session):
            return {"x": data}

    text = "g (double[2] x) => (double[2] y) <double low = {0}> { a = Relu(x) y = Clip(a, low) }"
    scores, *_ = scored(Bare(save(tmp_path, text)))
    first, *rest = scores.levels
    assert (first.failure, first.accuracy, first.latency_us > 0) == (None, None, True)
    assert all(row.failure.startswith("does not load") and not row.latency_us for row in rest)
    assert any(line.startswith("Level basic does not load") for line in shown(scores))


def test_memory_is_that_of_the_levels_own_process(tmp_path):
    class Wide(otxgraph.Model):
        dataset = (np.ones((4096, 1), "f"),)

        def prepare_input_feed(self, data, session):
            return {"x": data}

    text = """g (float[4096,1] x) => (float[1,1] y) {
        t = Transpose(x) square = MatMul(x, t) y = ReduceMax(square) }"""
    scores, *_ = scored(Wide(save(tmp_path, text)))
    assert all(2**26 * 0.9 < row.host_bytes < 2**28 for row in scores.levels)


def test_a_detector_is_scored_from_its_boxes_alone(tmp_path):
    model = YOLOModel(zoo.yolo_v4(tmp_path))
    model.setup_dataset(zoo.scenes(tmp_path / "data"))
    scores, *_ = scored(model)
    assert [row.accuracy for row in scores.levels] == pytest.approx([zoo.MAP["mAP"]] * 5)
    assert {(row.agreement, row.differing) for row in scores.levels} == {(1, 0)}
    assert scores.columns == ["mAP", "mAP_50", "mAP_75"]


def test_a_feed_that_does_not_fit_names_its_sample(tmp_path):
    model = Division(save(tmp_path, DIVIDES))
    model.dataset = (1, 0.5)
    with pytest.raises(OtxgraphError, match=r"fails on sample 1: .*Division fits this model"):
        scored(model)


def test_a_models_own_settings_stand_in_for_defaults(tmp_path):
    model = Division(
        save(tmp_path, DIVIDES), provider="cuda", provider_options={"a": "b"}, threads=3
    )
    assert TaskDataset(model).options(RunOptions(threads=1)) == RunOptions("cuda", 0, {"a": "b"}, 1)
    assert TaskDataset(model).options(RunOptions("cpu")) == RunOptions("cpu", threads=3)
