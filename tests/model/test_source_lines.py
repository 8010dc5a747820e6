import pytest
from onnx import helper

import otxgraph
from otxgraph.model.graph import Place, SourceLine
from otxgraph.model.source_lines import read_place
from otxgraph.report.words.source import where
from tests.exported import LINEAR, PACKAGES, add_metadata
from tests.support import parse, save

LLAMA = f"{PACKAGES}/transformers/models/llama/modeling_llama.py"


def neg(doc_string=""):
    return helper.make_node("Neg", ["x"], ["y"], "/block/mlp/Neg", doc_string)


def place(modules, *frames):
    return read_place(add_metadata(neg(), modules, *frames), "n")


def test_the_innermost_frame_that_is_not_torchs_is_chosen():
    modules = {
        "": "__main__.Text",
        "mlp": "transformers.models.llama.modeling_llama.LlamaMLP",
        "mlp.up": "torch.nn.modules.linear.Linear",
    }
    outer = "/home/alice/export.py", 3, "return self.mlp(x)"
    found = place(modules, outer, (LLAMA, 164, "y = self.up(x)"), LINEAR)
    line = SourceLine("transformers/models/llama/modeling_llama.py", 164, "y = self.up(x)")
    assert found == Place("mlp.up", "LlamaMLP", line)
    assert where(found) == "LlamaMLP, modeling_llama.py:164"
    assert where(found, code=True) == "LlamaMLP, modeling_llama.py:164: y = self.up(x)"


def test_a_decorators_frame_is_passed_over():
    wrapper = f"{PACKAGES}/kernels/layer.py", 856, "return func(*args, **kwargs)"
    assert place({"": "a.B"}, (LLAMA, 249, "q = rotate(q)"), wrapper).source.line == 249


def test_torchs_own_code_is_no_source_line():
    assert place({"0": "torch.nn.modules.linear.Linear"}, LINEAR) == Place("0")
    hook = "_empty_nn_module_stack_from_metadata_hook"
    assert place({hook: hook}, ("torch/fx/passes/runtime_assert.py", 24, "")) == Place()


@pytest.mark.parametrize(
    ("path", "module", "shown"),
    [
        ("/home/alice/work/nets/blocks.py", "nets.blocks", "nets/blocks.py"),
        ("/home/alice/work/nets/__init__.py", "nets", "nets/__init__.py"),
        ("/home/alice/train.py", "__main__", "train.py"),
        ("/home/alice/net.py", "alice.net", "net.py"),
        ("/Users/alice/torch/net.py", "__main__", "net.py"),
        (r"C:\Users\Alice B\work\nets\blocks.py", "nets.blocks", "nets/blocks.py"),
        (r"C:\Users\alice\env\Lib\site-packages\timm\vit.py", "timm.vit", "timm/vit.py"),
        ("/usr/lib/python3/dist-packages/torchvision/resnet.py", "x", "torchvision/resnet.py"),
        ("/mnt/nfs/alice/a/../net.py", "__main__", "net.py"),
    ],
)
def test_paths_start_at_the_package_or_project(path, module, shown):
    assert place({"": f"{module}.Net"}, (path, 7, "y = -x")).source.file == shown


def test_the_older_exporters_doc_string_gives_a_line_without_code():
    frames = [
        f"{PACKAGES}/torch/nn/modules/linear.py(134): forward",
        f"{PACKAGES}/torch/nn/modules/module.py(1789): _call_impl",
        "/home/alice/work/nets/blocks.py(15): forward",
        f"{PACKAGES}/torch/jit/_trace.py(131): wrapper",
        "/home/alice/work/export.py(4): <module>",
    ]
    found = read_place(neg("\n".join(frames) + "\n"), "/block/mlp/Neg")
    assert found == Place("block/mlp", "", SourceLine("nets/blocks.py", 15, ""))
    assert where(found, code=True) == "block/mlp, blocks.py:15"
    del frames[2]  # The call of the exporter is not a line of the model.
    assert read_place(neg("\n".join(frames)), "n").source is None


def test_a_scripted_function_gives_its_marked_line():
    text = '  File "/srv/net.py", line 9\n  def f(x):\n    return -x\n           ~~ <--- HERE\n'
    assert read_place(neg(text), "n").source == SourceLine("net.py", 9, "return -x")


@pytest.mark.parametrize("text", ["", "Negates x.", "[", "[1, (", "{'a': 1}", "(" * 5000])
def test_other_text_leaves_the_module_from_the_name(text):
    node = neg(text)
    for key in ("name_scopes", "class_hierarchy", "stack_trace"):
        node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=text)
    found = read_place(node, node.name)
    assert found == Place("block/mlp")
    assert where(found, code=True) == "block/mlp"


def test_the_lineage_gives_the_place_of_nodes_that_ort_made(tmp_path):
    text = """g (float[1,16,8,8] x) => (float[1,16,8,8] y) {
      a = Neg(x)  c = Conv(a, w)  r = Relu(c)  y = Sin(r) }"""
    model = parse(text, w=(16, 16, 1, 1))
    for line, node in enumerate(model.graph.node, 1):
        add_metadata(node, {node.name: "net.Net"}, ("/home/alice/net.py", line, node.op_type))
    history = otxgraph.diff(save(tmp_path, model), provider="cpu")._history
    for level in ("extended", "all"):
        nodes = history.graph(level).nodes
        codes = {node.op: history.place(level, [node.name]).source.code for node in nodes}
        assert (codes.pop("Neg"), codes.pop("Sin")) == ("Neg", "Sin")
        assert set(codes.values()) == {"Conv"}  # The fused node, and any copies to its layout.
