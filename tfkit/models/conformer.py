"""The Conformer encoder (Gulati et al., arXiv 2005.08100) behind FastConformer's 8x subsampling.

Windows of any length lie end to end as rows, so the matrix products see no padding.
Shapes: R rows in all; a group of B windows of T frames; D width; H heads of d each.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tfkit.models.layers import Dense, FeedForward, attention, split_heads

SUBSAMPLING = 8
_CHUNK = 32 * SUBSAMPLING


@dataclass(frozen=True)
class ConformerConfig:
    """The defaults are Parakeet TDT 0.6B's."""

    mels: int = 128
    width: int = 1024
    hidden: int = 4096
    layers: int = 24
    heads: int = 8
    kernel: int = 9
    channels: int = 256
    bias: bool = False
    convolution_bias: bool = False
    scale_input: bool = False


class Group(NamedTuple):
    """Windows padded to one length. A CPU is fastest with one window a group, a GPU with all in one."""

    windows: int
    frames: int
    padding: Tensor | None
    """(B, T), true past a window's end."""


def unpack(x: Tensor, groups: list[Group]) -> list[Tensor]:
    parts = x.split([group.windows * group.frames for group in groups])
    return [part.unflatten(0, (group.windows, group.frames)) for part, group in zip(parts, groups, strict=True)]


def pack(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten(0, 1) for part in parts]) if len(parts) > 1 else parts[0].flatten(0, 1)


def _past_end(lengths: Tensor, frames: int) -> Tensor:
    return torch.arange(frames, device=lengths.device) >= lengths[:, None]


class Subsampling(nn.Module):
    """Three convolutions of stride 2, the last two of them separable."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        c = config.channels
        self.strided = nn.ModuleList(nn.Conv2d(c if n else 1, c, 3, 2, 1, groups=c if n else 1) for n in range(3))
        self.pointwise = nn.ModuleList(nn.Linear(c, c) for _ in range(2))
        self.linear = nn.Linear(c * config.mels // SUBSAMPLING, config.width)

    def forward(self, features: Tensor, lengths: Tensor | None) -> tuple[Tensor, Group]:
        if lengths is None and features.is_cpu:
            # A whole window's first maps take 100 MB. An output frame needs only the one before it as context.
            starts = range(0, features.shape[1], _CHUNK)
            chunks = (self._convolve(features[:, max(0, at - SUBSAMPLING) : at + _CHUNK], None)[0] for at in starts)
            x, padding = torch.cat([chunk[:, bool(n) :] for n, chunk in enumerate(chunks)], 1), None
        else:
            x, padding = self._convolve(features, lengths)
        return self.linear(x), Group(len(x), x.shape[1], padding)

    def _convolve(self, features: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        x, padding = features.unsqueeze(-1).permute(0, 3, 1, 2), None  # one channel, last in memory
        for n, strided in enumerate(self.strided):
            x = strided(x)
            x = (self.pointwise[n - 1](x.movedim(1, -1)).movedim(-1, 1) if n else x).relu_()
            if lengths is not None:
                lengths = (lengths + 1) // 2
                padding = _past_end(lengths, x.shape[2])
                x.masked_fill_(padding[:, None, :, None], 0)
        return x.transpose(1, 2).flatten(2), padding


class RelativeAttention(nn.Module):
    """Transformer-XL's score: (q_i + u) k_j + (q_i + v) W_R r_(i - j), over sqrt(d), in the precision of u and v."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.heads, self.width = config.heads, config.width
        self.qkv = Dense(self.width, 3 * self.width, config.bias)
        self.relative = Dense(self.width, self.width, bias=False)
        self.proj = Dense(self.width, self.width, config.bias)
        self.u = nn.Parameter(torch.zeros(self.heads, self.width // self.heads))
        self.v = nn.Parameter(torch.zeros(self.heads, self.width // self.heads))
        self._table: Tensor | None = None

    def relative_keys(self, frames: int) -> Tensor:
        """W_R r / sqrt(d) for distances T - 1 down to 1 - T, as (H, d, 2 T - 1), kept between calls."""
        table = self._table
        if table is None or table.shape[2] < 2 * frames - 1:
            reach, device = 128 * math.ceil(frames / 128), self.u.device
            rates = 10000.0 ** (torch.arange(0, self.width, 2, device=device) / -self.width)
            angles = torch.arange(reach - 1, -reach, -1, device=device)[:, None] * rates
            r = torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(self.u.dtype)
            keys = split_heads(self.relative(r), self.heads).mT / math.sqrt(self.u.shape[1])
            self._table = table = keys.to(self.u.dtype).contiguous()
        middle = table.shape[2] // 2
        return table[:, :, middle - frames + 1 : middle + frames]

    def forward(self, x: Tensor, groups: list[Group]) -> Tensor:
        outputs = []
        for qkv, (count, frames, padding) in zip(unpack(self.qkv(x), groups), groups, strict=True):
            heads = split_heads(qkv, 3 * self.heads).to(self.u.dtype, memory_format=torch.contiguous_format)
            q, k, v = heads.chunk(3, 1)
            queries = (q + self.v[:, None]).transpose(0, 1).flatten(1, 2)
            by_distance = torch.bmm(queries, self.relative_keys(frames))  # (H, B T, 2 T - 1)
            # Frame i finds frame j at column T - 1 - i + j: each row starts one column earlier.
            span = 2 * frames - 1
            strides = frames * span, count * frames * span, span - 1, 1
            bias = by_distance.as_strided((count, self.heads, frames, frames), strides, frames - 1)
            if padding is not None:
                bias = bias.masked_fill(padding[:, None, None], -math.inf)
            elif bias.device.type != "cpu":
                bias = bias.contiguous()
            outputs.append(attention(q + self.u[:, None], k, v, bias))
        return self.proj(pack(outputs).to(x.dtype))


class Convolution(nn.Module):
    """Pointwise, GLU, depthwise, BatchNorm, Swish, pointwise."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, bias = config.width, config.convolution_bias
        self.pointwise1 = Dense(width, 2 * width, bias)
        self.depthwise = nn.Conv2d(width, width, (1, config.kernel), padding="same", groups=width, bias=bias)
        self.norm = nn.BatchNorm1d(width)
        self.pointwise2 = Dense(width, width, bias)

    def forward(self, x: Tensor, groups: list[Group]) -> Tensor:
        outputs = []
        for y, group in zip(unpack(F.glu(self.pointwise1(x)), groups), groups, strict=True):
            if group.padding is not None:
                y = y.masked_fill(group.padding[..., None], 0)
            # As an image one pixel high with its channels last, so that nothing is transposed in memory.
            outputs.append(self.depthwise(y[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0])
        return self.pointwise2(F.silu(self.norm(pack(outputs)), inplace=True))


class Block(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.ffn1, self.ffn2 = (FeedForward(config.width, config.hidden, "silu", config.bias) for _ in range(2))
        self.mhsa, self.conv = RelativeAttention(config), Convolution(config)
        self.norm_ffn1, self.norm_mhsa, self.norm_conv, self.norm_ffn2, self.norm_out = (
            nn.LayerNorm(config.width) for _ in range(5)
        )

    def forward(self, x: Tensor, groups: list[Group]) -> Tensor:
        x = x.add_(self.ffn1(self.norm_ffn1(x)), alpha=0.5)
        x = x.add_(self.mhsa(self.norm_mhsa(x), groups))
        x = x.add_(self.conv(self.norm_conv(x), groups))
        return self.norm_out(x.add_(self.ffn2(self.norm_ffn2(x)), alpha=0.5))


class Conformer(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.config = config
        self.subsampling = Subsampling(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))

    def forward(self, batches: list[tuple[Tensor, Tensor | None]]) -> tuple[Tensor, list[Group]]:
        """Features (B, 8 T, mels), each with its windows' lengths or None if unpadded, to rows (R, D)."""
        subsampled = [self.subsampling(x.to(self.subsampling.linear.weight.dtype), lengths) for x, lengths in batches]
        x, groups = pack([x for x, _ in subsampled]).to(batches[0][0].dtype), [group for _, group in subsampled]
        if self.config.scale_input:
            x = x * math.sqrt(self.config.width)
        for block in self.blocks:
            x = block(x, groups)
        return x, groups
