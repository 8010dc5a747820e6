"""What ORT keeps in NCHWc, its layout with blocks of channels."""

import numpy as np

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.sizes import is_open
from otxgraph.fusions.rewrites.core.view import View

FUSED_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip")
_LARGEST_BLOCK = 16


def fills_blocks(view: View, tensor: str) -> bool:
    """Whether its channels do, as a depthwise Conv needs."""
    channels = view.sizes[tensor][1]
    return not is_open(channels) and channels % _LARGEST_BLOCK == 0


def scaled_by_conv(builder: Builder, image: str, factor: float) -> str:
    """A scaling as a depthwise Conv, whose result is in NCHWc and can take in an activation."""
    channels = builder.view.sizes[image][1]
    weight = builder.floats(np.full([channels, 1, 1, 1], factor))
    return builder.op("Conv", image, weight, group=channels, kernel_shape=[1, 1])
