import pytest

from otxgraph.analysis.attribution.work import node_work
from tests.support import graph_of


@pytest.mark.parametrize(
    ("inputs", "result", "node", "flops", "moved"),
    [
        ("float[2,3,4] a, float[4,5] b", "float[2,3,5]", "MatMul(a, b)", 240, 4 * (24 + 20 + 30)),
        ("float[4,3] a, float[4,5] b", "float[3,5]", "Gemm<transA=1>(a, b)", 120, 4 * 47),
        ("uint8[3,4] a, int8[4,5] b", "int32[3,5]", "MatMulInteger(a, b)", 120, 12 + 20 + 60),
        ("float16[3,64] a, uint8[5,2,16] b", "float16[3,5]", "MatMulNBits(a, b)", 1920, 574),
        ("float[1,4,8,8] a, float[6,2,3,3] b", "float[1,6,6,6]", "Conv<group=2>(a, b)", 7776, 2320),
        (
            "uint8[1,2,4,4] a, float s, uint8 z, uint8[3,2,1,1] b",
            "uint8[1,3,4,4]",
            "QLinearConv(a, s, z, b, s, z, s, z)",
            192,
            32 + 5 + 6 + 48,
        ),
        ("float[2,8] a, float[8] b", "float[2,8]", "BiasGelu(a, b)", 96, 160),
        ("float[2,8] a", "float[2,8]", "Mul(a, a)", 16, 128),
        ("float[1000,8] a, int64[2] b", "float[2,8]", "Gather(a, b)", 0, 64 + 16 + 64),
        ("float[2,8] a, int64[1] b", "float[16]", "Reshape(a, b)", 0, 0),
        (
            "float[1,6,8] a, float[8,24] b",
            "float[1,6,8]",
            "com.microsoft.Attention(a, b)",
            2 * 6 * 8 * 24 + 4 * 6 * 6 * 8,
            4 * (48 + 192 + 48),
        ),
        ("float[2] a", "float[2]", "Unheard(a)", None, 16),
        ("float[n,4] a, float[4,5] b", "float[n,5]", "MatMul(a, b)", None, None),
        ("string[2] a", "string[2]", "Transpose(a)", 0, None),
    ],
)
def test_work_from_shapes(inputs, result, node, flops, moved):
    graph = graph_of(f"g ({inputs}) => ({result} y) {{ y = {node} }}")
    work = node_work(graph, graph.nodes[0])
    assert (work.flops, work.bytes) == (flops, moved)
