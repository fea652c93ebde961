"""The finder in int8, with bytes between its layers.

Every map has been through a BatchNorm, whose weights say how large it gets. So one step serves them all, with no
calibration, and a page's result does not depend on any other page.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from tfkit.models.finder import PIXEL_STEP, Finder, Residual
from tfkit.runtime.int8 import Int8Conv

DEVIATIONS = 10
"""How far above its mean the widest channel can go before it is clipped."""


def _fused(block: nn.Module, step: float, input_step: float | None = None, zero: int = 0) -> Int8Conv:
    conv, norm, *_ = block.children()
    return Int8Conv(fuse_conv_bn_eval(conv, norm), input_step or step, zero, step)  # type: ignore[arg-type, type-var]


class _Residual(nn.Module):
    def __init__(self, block: Residual, step: float) -> None:
        super().__init__()
        self.first, self.second = (_fused(layer, step) for layer in block.body)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x)


class Int8Finder(Finder):
    def __init__(self, finder: Finder) -> None:
        nn.Module.__init__(self)
        norms = [module for module in finder.modules() if isinstance(module, nn.BatchNorm2d)]
        step = max(float((norm.bias + DEVIATIONS * norm.weight.abs()).max()) for norm in norms) / 255

        def converted(block: nn.Module) -> nn.Module:
            return _Residual(block, step) if isinstance(block, Residual) else _fused(block, step)

        self.config, self.stem = finder.config, _fused(finder.stem, step, PIXEL_STEP, 128)
        self.stages = nn.ModuleList(nn.Sequential(*map(converted, stage.children())) for stage in finder.stages)
        self.reduce, self.merge = (nn.ModuleList(map(converted, blocks)) for blocks in (finder.reduce, finder.merge))
        self.head = Int8Conv(finder.head, step, 0, None)  # type: ignore[assignment]

    def _pixels(self, images: Tensor) -> Tensor:
        return images

    def _add(self, x: Tensor, level: Tensor) -> Tensor:
        return x.add_(torch.minimum(level, ~x))  # stops at 255
