"""SETR: a plain ViT under a Naive, PUP or MLA decoder (Zheng et al., arXiv 2012.15840).

Shapes: B images, h x w patches, N tokens, D width, K classes.
"""

from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tfkit.models.layers import Dense, FeedForward, attention, conv_bn_relu, split_heads, upsample

Decoder = Literal["linear", "naive", "pup", "mla", "pup+linear"]


@dataclass(frozen=True)
class SetrConfig:
    """The defaults are the paper's ViT-L/16 under PUP."""

    outputs: int = 150
    width: int = 1024
    depth: int = 24
    heads: int = 16
    patch: int = 16
    grid: int = 32
    """Side of the stored position table, in patches."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    class_token: bool = True
    layer_scale: bool = False
    decoder: Decoder = "pup"
    channels: int = 256
    stages: int = field(default=4, metadata={"least": 0})
    """How many times PUP doubles the resolution."""

    @property
    def taps(self) -> list[int]:
        """The blocks whose output the decoder reads: MLA has four, evenly spaced."""
        return [self.depth * m // 4 - 1 for m in (1, 2, 3, 4)] if self.decoder == "mla" else [self.depth - 1]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = Dense(width, 3 * width), Dense(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = split_heads(self.qkv(x), 3 * self.heads).chunk(3, 1)
        return self.proj(attention(q, k, v))


class Block(nn.Module):
    def __init__(self, config: SetrConfig) -> None:
        super().__init__()
        width = config.width
        self.norm1, self.attn = nn.LayerNorm(width, 1e-6), Attention(width, config.heads)
        self.norm2, self.mlp = nn.LayerNorm(width, 1e-6), FeedForward(width, 4 * width, "gelu")
        self.gamma1 = nn.Parameter(torch.ones(width)) if config.layer_scale else None
        self.gamma2 = nn.Parameter(torch.ones(width)) if config.layer_scale else None

    def forward(self, z: Tensor) -> Tensor:
        z = _residual(z, self.attn(self.norm1(z)), self.gamma1)
        return _residual(z, self.mlp(self.norm2(z)), self.gamma2)


def _residual(z: Tensor, update: Tensor, gamma: Tensor | None) -> Tensor:
    return z + update if gamma is None else torch.addcmul(z, update, gamma)


class Encoder(nn.Module):
    def __init__(self, config: SetrConfig) -> None:
        super().__init__()
        self.config = config
        self.patch_embed = nn.Conv2d(3, config.width, config.patch, config.patch)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, config.width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + config.grid**2, config.width))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))

    def positions(self, h: int, w: int) -> Tensor:
        table = self.pos_embed[:, 1:].unflatten(1, (self.config.grid, -1)).permute(0, 3, 1, 2)
        return F.interpolate(table.float(), (h, w), mode=self.config.interpolation).to(table.dtype)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Normalised images (B, 3, H, W) to the tapped blocks' patch tokens Z^l, each (B, h, w, D)."""
        e = self.patch_embed(images)
        h, w = e.shape[2:]
        z = (e + self.positions(h, w)).flatten(2).mT
        if self.config.class_token:
            z = torch.cat([(self.cls_token + self.pos_embed[:, :1]).expand(len(z), -1, -1), z], 1)
        taps = []
        for n, block in enumerate(self.blocks):
            z = block(z)
            if n in self.config.taps:
                taps.append(z[:, -h * w :].unflatten(1, (h, w)))
        return taps


class TokensToMap(nn.LayerNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, 1e-6)

    def forward(self, z: Tensor) -> Tensor:
        return super().forward(z).permute(0, 3, 1, 2)  # (B, h, w, D) -> (B, D, h, w)


class Upsampling(nn.Module):
    """Naive is one 1 x 1 stage and x4; PUP is several 3 x 3 stages, each x2; a linear probe has none."""

    def __init__(self, config: SetrConfig) -> None:
        super().__init__()
        stages, kernel, self.factor = {"linear": (0, 1, 1), "naive": (1, 1, 4)}.get(
            config.decoder, (config.stages, 3, 2)
        )
        widths = [config.width] + [config.channels] * stages
        self.norm = TokensToMap(config.width)
        self.stages = nn.ModuleList(conv_bn_relu(width, config.channels, kernel) for width in widths[:-1])
        self.classifier = nn.Conv2d(widths[-1], config.outputs, 1)

    def forward(self, taps: list[Tensor]) -> Tensor:
        x = self.norm(taps[-1])
        for n, stage in enumerate(self.stages):
            x = stage(upsample(x, self.factor) if n else x)
        return self.classifier(x)


class PupAndLinear(Upsampling):
    """Not in the paper: the mean of PUP's scores and a linear probe's, which fits rare classes less closely."""

    def __init__(self, config: SetrConfig) -> None:
        super().__init__(config)
        self.probe = nn.Conv2d(config.width, config.outputs, 1)

    def forward(self, taps: list[Tensor]) -> Tensor:
        # Each learns alone, from half of a batch, so that they make different mistakes.
        first, second = taps[-1].chunk(2) if self.training else (taps[-1], taps[-1])
        pup = super().forward([first])
        linear = F.interpolate(self.probe(self.norm(second)), pup.shape[2:], mode="bilinear")
        return torch.cat([pup, linear]) if self.training else (pup + linear) / 2


class MultiLevelAggregation(nn.Module):
    """One stream per tap, shallowest first, each of which also hears the deeper ones."""

    factor = 4

    def __init__(self, config: SetrConfig) -> None:
        super().__init__()
        c, half = config.channels, config.channels // 2
        self.project = nn.ModuleList(
            nn.Sequential(TokensToMap(config.width), conv_bn_relu(config.width, c, 1)) for _ in config.taps
        )
        self.streams = nn.ModuleList(
            nn.Sequential(conv_bn_relu(c, c), conv_bn_relu(c, half), conv_bn_relu(half, half)) for _ in config.taps
        )
        self.classifier = nn.Conv2d(len(config.taps) * half, config.outputs, 1)

    def forward(self, taps: list[Tensor]) -> Tensor:
        total, outputs = taps[0].new_zeros(()), []
        for n in reversed(range(len(taps))):
            total = total + self.project[n](taps[n])
            outputs.append(self.streams[n](total))
        return self.classifier(torch.cat(outputs, 1))


class Setr(nn.Module):
    def __init__(self, config: SetrConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.decoder = {"mla": MultiLevelAggregation, "pup+linear": PupAndLinear}.get(config.decoder, Upsampling)(
            config
        )

    def forward(self, images: Tensor) -> Tensor:
        """Class scores (B, K, h', w'), short of the decoder's last bilinear upsampling by `decoder.factor`.

        That step commutes with the 1 x 1 classifier, so it is left to the caller, who resizes anyway.
        """
        return self.decoder(self.encoder(images))
