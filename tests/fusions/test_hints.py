import json

import numpy as np
import pytest

from otxgraph.fusions.diagnosis import Diagnosis
from tests.exported import PACKAGES, add_metadata
from tests.fusions.quantized_variants import QDQ
from tests.fusions.variants import VARIANTS
from tests.support import command, parse, save

RMS = """g (float[2,4,8] x) => (float[2,4,8] y) {
    p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e)
    r = Reciprocal(s) n = Mul(x, r) y = Mul(w, n) }"""


def test_a_miss_names_the_line_of_its_blocker_and_what_to_write_there(tmp_path):
    model = parse(RMS, two=np.float32(2), eps=np.float32(1e-6), w=(8,))
    file, code = f"{PACKAGES}/zoo/llama.py", "x = x * torch.rsqrt(variance + eps) [bold]"
    for node in model.graph.node:
        frame = (file, 66, code) if node.name == "r" else (file, 60, "pass")
        add_metadata(node, {"norm": "zoo.llama.LlamaRMSNorm"}, frame)
    path = save(tmp_path, model)
    (miss,) = json.loads(command("advise", path, "--no-timing", "--json").stdout)["missed"]
    assert miss["source"] == {"file": "zoo/llama.py", "line": 66, "code": code}
    printed = " ".join(command("advise", path, "--no-timing").stdout.split())
    assert f"LlamaRMSNorm, llama.py:66: {code}" in printed
    assert "In PyTorch: divide by `torch.sqrt(...)` in place of multiplying by" in printed


@pytest.mark.parametrize(
    ("optimizer", "name", "producer", "words"),
    [
        ("SimplifiedLayerNormFusion", "square", "pytorch", "x.pow(2)"),
        ("SimplifiedLayerNormFusion", "square", "tf2onnx", None),
        ("GeluFusionL2", "rounded", "pytorch", "functional.gelu(x)"),
        ("GeluFusionL2", "far divisor", "pytorch", None),  # That is another function.
        ("ConvActivationFusion", "LeakyRelu", "pytorch", "functional.leaky_relu"),
        ("ConvActivationFusion", "softplus", "pytorch", None),
        ("ConvBNFusion", "listed", "pytorch", "keep_initializers_as_inputs=False"),
        ("MatMulAddFusion", "dynamic", "pytorch", "x.flatten(0, -2)"),
        (QDQ, "16 bits", "onnx.quantize", "QuantType.QUInt8"),
        (QDQ, "16 bits", "pytorch", None),
        (QDQ, "4-bit weights", "onnx.quantize", None),
    ],
)
def test_a_hint_is_for_the_tool_that_wrote_the_model(optimizer, name, producer, words, editor_for):
    model = next(v for v in VARIANTS if (v.optimizer, v.name) == (optimizer, name)).model()
    model.producer_name = producer
    (miss,) = (
        f.miss for f in Diagnosis(editor_for(model)).run(60) if f.miss.optimizer == optimizer
    )
    assert miss.source is None
    assert words in miss.hint if words else miss.hint is None
