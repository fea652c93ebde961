"""Parts that the three transformers share."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["gelu", "silu"]
_MOST_SCORES = 1 << 23


class Dense(nn.Linear):
    """A Linear that carries enough of the work to be worth running in int8."""


class Down(Dense):
    """The second layer of a feed-forward module. Nothing else reads its wide input, which it may overwrite."""


class Stepwise(nn.Linear):
    """A Linear that sees a few rows at each step of decoding."""


def gelu(x: Tensor) -> Tensor:
    return F.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: Activation, bias: bool = True) -> None:
        super().__init__()
        self.fc1 = Dense(width, hidden, bias)
        self.act = gelu if activation == "gelu" else nn.SiLU(inplace=True)
        self.fc2 = Down(hidden, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(-2, -3)  # (B, N, H d) -> (B, H, N, d)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(-2, -3).flatten(-2)  # (B, H, N, d) -> (B, N, H d)


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, scale: float | None = None) -> Tensor:
    """softmax(q k^T scale + bias) v, from (B, H, N, d) to (B, N, H d). The default scale is 1 / sqrt(d)."""
    # On a CPU, plain products take under half the time of torch's fused kernel for one query, or in bf16 without AMX.
    is_plain = q.is_cpu and (q.shape[-2] == 1 or q.dtype == torch.bfloat16) and not q.requires_grad
    if not is_plain or math.prod(q.shape[:-1]) * k.shape[-2] > _MOST_SCORES:
        return merge_heads(F.scaled_dot_product_attention(q, k, v, bias, scale=scale))
    scores, scale = q.contiguous() @ k.contiguous().mT, scale or 1 / math.sqrt(q.shape[-1])
    scores = scores * scale if bias is None else torch.add(bias, scores, alpha=scale)
    return merge_heads(scores.softmax(-1) @ v.contiguous())


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def upsample(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear") if factor > 1 else x
