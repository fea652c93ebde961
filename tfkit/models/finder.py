"""The text finder: a small feature pyramid that marks the core of each word, as DB does.

Beside the core it gives the text's height and reading direction, so a word's outline
follows from its core, and turned or upside-down text needs no second model.
"""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from tfkit.models.layers import conv_bn_relu

CELL = 2
"""Pixels per cell of the output maps, along each side."""
MULTIPLE = 32
"""The input's sides are multiples of this."""
PIXEL_STEP = 1 / 64
"""What one level of a pixel is worth. 128 is zero."""


@dataclass(frozen=True)
class FinderConfig:
    widths: tuple[int, ...] = (24, 48, 96, 128)
    blocks: tuple[int, ...] = (1, 1, 2, 2)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_bn_relu(width, width), conv_bn_relu(width, width)[:2])

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(x).relu_()


class Finder(nn.Module):
    def __init__(self, config: FinderConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        self.stem: nn.Module = conv_bn_relu(3, 16, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_bn_relu(before, width, stride=2), *(Residual(width) for _ in range(blocks)))
            for before, width, blocks in zip((16, *widths), widths, config.blocks, strict=False)
        )
        self.reduce = nn.ModuleList(conv_bn_relu(a, b, 1) for a, b in zip(widths[1:], widths, strict=False))
        self.merge = nn.ModuleList(conv_bn_relu(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * 4, 3, padding=1)

    def _pixels(self, images: Tensor) -> Tensor:
        return images.to(self.head.weight.dtype).sub_(128).mul_(PIXEL_STEP)

    def _add(self, x: Tensor, level: Tensor) -> Tensor:
        return x.add_(level)

    def forward(self, images: Tensor) -> Tensor:
        """Bytes (B, H, W, 3) to maps (B, 4, H / 2, W / 2): core logit, log height, cos and sin of the direction."""
        x = self.stem(self._pixels(images.permute(0, 3, 1, 2)))
        levels = []
        for stage in self.stages:
            x = stage(x)
            levels.append(x)
        for n in reversed(range(len(self.merge))):
            x = self.merge[n](self._add(F.interpolate(self.reduce[n](x), scale_factor=2), levels[n]))
        return F.pixel_shuffle(self.head(x), 2)
