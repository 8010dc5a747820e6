"""``diff`` of two files."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import otxgraph
from otxgraph.model import pairs
from otxgraph.model.examples import build_example
from tests.generated import renamed
from tests.plain_ort import optimized
from tests.support import assert_accounts_exactly, cli, ops, parse, save

LINEAR = "g (float[1,200] x) => (float[1,200] y) { a = MatMul(x, w) s = Softmax(a) y = Neg(s) }"


def places(first, second):
    """Each rewrite by the names of its old nodes and the ops of its new ones."""
    found = otxgraph.diff(first, second)
    assert_accounts_exactly(found)
    assert not found.to_dict()["lineage"]["unexplained"]
    return Counter(
        (frozenset(m["name"] for m in r["before"]), tuple(ops(r["after"])))
        for r in found.to_dict()["rewrites"]
    )


def test_a_graph_that_ort_saved_with_and_without_its_names(tmp_path):
    first = save(tmp_path, build_example("encoder"))
    second = optimized(first, tmp_path / "saved.onnx", "ORT_ENABLE_EXTENDED")
    named = places(first, second)
    made = Counter(after for _, after in named)
    assert (made["BiasGelu",], made["FusedMatMul",]) == (3, 3)
    assert places(first, save(tmp_path, renamed(onnx.load(second)), "renamed.onnx")) == named


def test_layout_changes_with_and_without_names(tmp_path):
    first = save(tmp_path, build_example("cnn"))
    second = optimized(first, tmp_path / "saved.onnx", "ORT_ENABLE_ALL")
    named = places(first, second)
    assert sorted(sum("Conv" in op for op in after) for _, after in named)[-7:] == [1] * 7
    assert places(first, save(tmp_path, renamed(onnx.load(second)), "renamed.onnx")) == named


def test_a_quantized_copy_with_and_without_its_names(tmp_path):
    first, second = save(tmp_path, build_example("encoder")), tmp_path / "int8.onnx"
    quantize_dynamic(first, second, op_types_to_quantize=["MatMul"])
    named = places(first, second)
    weighted = [n for n in onnx.load(second).graph.node if n.op_type == "MatMulInteger"]
    assert [(len(before), after.count("MatMulInteger")) for before, after in named] == [
        (1, 1)
    ] * len(weighted)
    assert places(first, save(tmp_path, renamed(onnx.load(second)), "renamed.onnx")) == named


def test_fusions_that_share_a_by_product_stay_apart(tmp_path):
    """As every Attention reads one mask index, which the unfused graph lacks."""
    head = "g (float[2] x, float[2] m) => (float[2] y)"
    body = "k = Neg(m) a = Add(x, k) b = Exp(a) c = Add(b, k) y = Exp(c)"
    first = save(tmp_path, parse(f"{head} {{ {body} }}"))
    fused = "i = Sign(m) b = Pow(x, i) y = Pow(b, i)"
    second = save(tmp_path, parse(f"{head} {{ {fused} }}"), "other.onnx")
    assert set(places(first, second)) == {
        (frozenset("kab"), ("Pow", "Sign")),
        (frozenset("cy"), ("Pow",)),
    }


def test_names_that_only_seem_to_match_are_not_believed(tmp_path):
    def chain(first, kinds):
        body = " ".join(f"t{first + i + 1} = {op}(t{first + i})" for i, op in enumerate(kinds))
        return parse(f"g (float[2] t{first}) => (float[2] t{first + len(kinds)}) {{ {body} }}")

    kinds = "Sin Cos Sin Exp Cos Sin".split()
    first = save(tmp_path, chain(0, kinds))
    second = save(tmp_path, chain(2, [op.replace("Exp", "Abs") for op in kinds]), "other.onnx")
    assert list(places(first, second)) == [({"t4"}, ("Abs",))]


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_compared_by_content_wherever_they_are(tmp_path, external):
    def write(folder, weight, **options):
        (tmp_path / folder).mkdir()
        return save(tmp_path / folder, parse(LINEAR, w=weight), **options)

    weight = np.ones((200, 200), "f")
    outside = {"save_as_external_data": True, "location": "w.bin"}
    first, same = write("a", weight, **(outside if external else {})), write("b", weight, **outside)
    assert otxgraph.diff(first, same).rewrites.empty
    weight[77, 77] = 2
    found = otxgraph.diff(first, write("c", weight, **outside))
    assert list(found.lineage.fate) == ["changed", "kept", "kept"]
    assert found.lineage.steps[0][0]["detail"] == "weight w"


def test_very_large_weights_are_sampled_and_the_user_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "_HASHED_BYTES", 1000)
    first = save(tmp_path, parse(LINEAR, w=np.ones((200, 200), "f")))
    found = otxgraph.diff(first, save(tmp_path, parse(LINEAR, w=(200, 200)), "other.onnx"))
    assert list(found.rewrites.kind) == ["changed MatMul"]
    assert "compared by samples" in found.warnings[0]


def test_a_graph_saved_away_from_its_external_data(tmp_path):
    first = save(
        tmp_path, parse(LINEAR, w=(200, 200)), save_as_external_data=True, location="w.bin"
    )
    (tmp_path / "away").mkdir()
    (tmp_path / "away" / "copy.onnx").write_bytes(first.read_bytes())
    found = otxgraph.diff(first, tmp_path / "away" / "copy.onnx")
    assert found.rewrites.empty
    assert "copy.onnx: its weights in w.bin are missing" in found.warnings[0]


def test_an_attribute_only_change_and_a_default_spelled_out(tmp_path):
    first = save(tmp_path, parse(LINEAR, w=(200, 200)))
    for axis, expected in ((-1, []), (0, ["attribute axis"])):
        other = parse(LINEAR.replace("Softmax", f"Softmax<axis={axis}>"), w=(200, 200))
        steps = otxgraph.diff(first, save(tmp_path, other, "other.onnx")).lineage.steps
        assert [step["detail"] for row in steps for step in row] == expected


def test_unrelated_files_are_called_so():
    found = otxgraph.diff("example:encoder", "example:cnn")
    assert_accounts_exactly(found)
    assert "Check that example:cnn was made from example:encoder" in found.warnings[0]


@pytest.mark.slow
def test_the_command(tmp_path):
    first = save(tmp_path, parse(LINEAR, w=(200, 200)))
    second = save(tmp_path, parse(LINEAR.replace("Neg", "Abs"), w=(200, 200)), "other.onnx")
    shown = cli("diff", first, second, "--node", "y", "-o", tmp_path / "out").stdout
    assert "changed (into Abs)" in shown
    result = json.loads((tmp_path / "out" / "diff.json").read_text())
    assert result["levels"] == [{"level": "before", "nodes": 3}, {"level": "after", "nodes": 3}]
    assert [(r["level"], r["optimizers"]) for r in result["rewrites"]] == [("after", [])]
    missing = cli("diff", first, tmp_path / "absent.onnx")
    assert missing.returncode == 2 and "absent.onnx: no such file" in missing.stderr
