"""Parts that the three transformers share."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["gelu", "silu"]


class Dense(nn.Linear):
    """A Linear that carries enough of the work to be worth running in int8."""


def gelu(x: Tensor) -> Tensor:
    return F.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: Activation, bias: bool = True) -> None:
        super().__init__()
        self.fc1 = Dense(width, hidden, bias)
        self.act = gelu if activation == "gelu" else nn.SiLU(inplace=True)
        self.fc2 = Dense(hidden, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(-2, -3)  # (B, N, H d) -> (B, H, N, d)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(-2, -3).flatten(-2)  # (B, H, N, d) -> (B, N, H d)


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def upsample(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear") if factor > 1 else x
