"""Layers in int8 on x86, with weights scaled per output.

Each row of a dense layer's input is quantised alone, so a result does not depend on its neighbours in a batch.
"""

import functools
import itertools
import platform
import time
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

Range = Literal["full", "paired"]
"""Which weights a CPU multiplies exactly. Without VNNI it adds the products of two neighbouring
inputs in 16 bits, which is exact only while their weights, where of one sign, sum to at most 128."""
PACK_AFTER = 8
"""Products. Packing a layer's weights makes each 5% faster, or more if it has few rows."""
FEW_ROWS, SMALL = 16, 1 << 20
"""Large layers are packed only for few rows. A whole Conformer would take seconds, and be in memory twice meanwhile."""


def quantize(weight: Tensor, allowed: Range) -> tuple[Tensor, Tensor]:
    """Integers, and the scale of each output."""
    weight = weight.float()
    peak = weight.abs().amax(1)
    if allowed == "paired":
        peak = torch.maximum(peak, (weight[:, 0:-1:2] + weight[:, 1::2]).abs().amax(1))
    scale = peak.clamp(min=1e-12) / 127  # rounding adds at most 1 to a pair
    return (weight / scale[:, None]).round_().to(torch.int8), scale


class Int8Dense(nn.Module):
    """Takes its weight as (inputs, outputs). With `overwrites`, an fp32 input is used as scratch space."""

    def __init__(self, weight: Tensor, scale: Tensor, bias: Tensor | None, overwrites: bool = False) -> None:
        super().__init__()
        self.overwrites = overwrites
        self.integers, self._products = weight.contiguous().to_mkldnn(), itertools.count()
        self.scale, self.bias = scale, None if bias is None else bias.detach().float()
        self.zeros = torch.zeros(len(scale), dtype=torch.long)
        self.offset = torch.full((len(weight),), 128.5)  # as a scalar it would keep addcmul from vectorising

    def multiply(self, rows: Tensor) -> Tensor:
        """Rows of bytes in which 128 stands for zero."""
        if (len(rows) < FEW_ROWS or self.integers.numel() < SMALL) and next(self._products) == PACK_AFTER:
            weight = self.integers.to_dense().T.contiguous()
            self.integers = torch.ops.onednn.qlinear_prepack(weight, [256, weight.shape[1]])
        return torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 128, self.integers, self.scale, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1]).float()
        # numpy starts small operations sooner than torch, and its cast is vectorised.
        with np.errstate(invalid="ignore"):  # a NaN reaches the result through its step
            steps = np.maximum(rows.amax(1).numpy(), -rows.amin(1).numpy())[:, None] / 127 + 1e-20
            step, inverse = torch.from_numpy(steps), torch.from_numpy(1 / steps)
            scaled = torch.addcmul(self.offset, rows, inverse, out=rows if self.overwrites else None)
            y = self.multiply(torch.from_numpy(scaled.numpy().astype(np.uint8)))
        y = y.mul_(step) if self.bias is None else torch.addcmul(self.bias, y, step, out=y)
        return y.view(*x.shape[:-1], -1)


class Int8Conv(nn.Module):
    """Takes bytes, channels last, each worth `step` above `zero`. Gives bytes after a ReLU, or else plain floats."""

    def __init__(self, conv: nn.Conv2d, step: float, zero: int, output_step: float | None) -> None:
        super().__init__()
        inputs = conv.in_channels
        # Neighbours are channels of one pixel. The narrower range is exact on any CPU, and costs little here.
        weight = F.pad(conv.weight.detach().permute(0, 2, 3, 1), (0, inputs % 2))
        integers, scale = quantize(weight.flatten(1), "paired")
        integers = integers.view(weight.shape)[..., :inputs].permute(0, 3, 1, 2).contiguous()
        self.layout = conv.stride, conv.padding, conv.dilation, conv.groups
        packed = torch.ops.onednn.qconv_prepack(integers, scale, step, zero, *self.layout, [1, inputs, 256, 256])
        self.operands = step, zero, packed, scale, torch.zeros(len(scale), dtype=torch.long)
        self.bias, self.output_step = None if conv.bias is None else conv.bias.detach(), output_step

    def forward(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """Before the ReLU, the result is added to any `onto`, which is overwritten."""
        convolve, step = torch.ops.onednn.qconv2d_pointwise, self.output_step
        if onto is not None:
            added = step, 0, "sum", None, "relu"
            return convolve.binary(x, *self.operands, onto, self.bias, *self.layout, step, 0, None, *added, [], "")
        output = (step, 0, None, "relu") if step else (1.0, 0, torch.float32, "none")
        return convolve(x, *self.operands, self.bias, *self.layout, *output, [], "")


@functools.cache
def exact_range() -> Range | None:
    """The widest range whose worst case this machine gets right, if any."""
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():
        return None
    generator = torch.Generator().manual_seed(0)
    signs = torch.randint(2, (64, 128), generator=generator).repeat_interleave(2, 1) * 2 - 1
    shares = torch.randint(1, 128, (64, 128), generator=generator)
    worst: dict[Range, Tensor] = {
        "full": signs * 127,
        "paired": signs * torch.stack([shares, 128 - shares], 2).flatten(1),
    }
    for allowed, weight in worst.items():
        try:
            layer = Int8Dense(weight.T.to(torch.int8), torch.ones(64), None)
            wanted = 127 * weight.sum(1).float()
            # One row and many take different kernels, and so may packed weights.
            sizes = itertools.islice(itertools.cycle((1, 5, 96)), PACK_AFTER + 3)
            if all((layer.multiply(torch.full((n, 256), 255, dtype=torch.uint8)) == wanted).all() for n in sizes):
                return allowed
        except (RuntimeError, AttributeError):  # the operators are private, and a build may lack them
            return None
    return None


@functools.cache
def is_faster() -> bool:
    """A real int8 kernel wins by two to five times and an emulated one loses by more, so noise cannot tip this."""
    x, weight = torch.ones(128, 512), torch.ones(512, 512)
    layer, rows = Int8Dense(weight.to(torch.int8), torch.ones(512), None), x.to(torch.uint8)

    def best(product: Callable[[], Tensor]) -> float:
        times = []
        for _ in range(6):
            start = time.perf_counter()
            product()
            times.append(time.perf_counter() - start)
        return min(times)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, threads that wait for each other time the scheduler
    try:
        return best(lambda: layer.multiply(rows)) < best(lambda: F.linear(x, weight))
    finally:
        torch.set_num_threads(threads)
