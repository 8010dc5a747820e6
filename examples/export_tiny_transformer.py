"""Export the model that slowest_cluster.ipynb reads. Unlike otxgraph, this needs torch.

python examples/export_tiny_transformer.py
"""

import sysconfig
from pathlib import Path

import onnx
import torch
from torch import nn

WIDTH, HEADS, TOKENS = 32, 2, 64


class RMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(WIDTH))

    def forward(self, x):
        variance = x.pow(2).mean(-1, keepdim=True)
        return self.weight * (x * torch.rsqrt(variance + 1e-6))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = torch.softmax(q @ k.mT * (WIDTH // HEADS) ** -0.5, -1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        hidden = nn.functional.gelu(self.up(x))
        return self.down(hidden)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention = RMSNorm(), Attention()
        self.norm2, self.mlp = RMSNorm(), MLP()

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Block(), Block())

    def forward(self, x):
        return self.layers(x)


if __name__ == "__main__":
    torch.manual_seed(0)
    tokens = torch.randn(1, TOKENS, WIDTH)
    model = torch.onnx.export(Transformer().eval(), (tokens,), dynamo=True).model_proto
    # The stack traces hold whole paths, and this file is published.
    folder = Path(__file__).absolute().parent
    for entry in (entry for node in model.graph.node for entry in node.metadata_props):
        for private in (folder, sysconfig.get_path("purelib")):
            entry.value = entry.value.replace(f"{private}/", "")
    onnx.save(model, folder / "tiny_transformer.onnx")
