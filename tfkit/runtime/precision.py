"""Which numbers to compute in, and turning a model over to them."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from tfkit.errors import ModelError, UsageError
from tfkit.models.layers import Dense, Down, Stepwise
from tfkit.runtime import int8

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.float32}
"""For int8, what the layers that are not quantised stay in."""

M = TypeVar("M", bound=nn.Module)


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN also claims bf16 on AVX-512 processors that only emulate it.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return device.type == "cpu" and native() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def pick_precision(name: str, device: torch.device) -> str:
    if name != "auto" and name not in DTYPES:
        raise UsageError(f"unknown precision {name!r}: choose auto, {', '.join(DTYPES)}")
    has_int8 = device.type == "cpu" and name in ("auto", "int8") and int8.exact_range() is not None
    if name == "int8" and not has_int8:
        raise ModelError(f"int8 needs an x86 CPU on which it is exact, and this device is {device}; use auto")
    if name != "auto":
        return name
    if has_int8 and int8.is_faster():
        return "int8"
    if has_fast_bf16(device):
        return "bf16"
    return "fp32" if device.type == "cpu" else "fp16"


def dense_layers(model: nn.Module) -> dict[str, Dense]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Dense)}


class PackedLinear(nn.Module):
    """For a layer that int8 would harm. A plain Linear spends most of a small product rearranging its weights."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.dtype = torch.bfloat16 if has_fast_bf16(layer.weight.device) else torch.float32
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(self.dtype), 32)
        self.offset = layer.bias.detach().to(self.dtype)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2).to(self.dtype)
        if (count := len(rows)) > 8:  # each count of rows gets a kernel, which stays in memory
            rows = F.pad(rows, (0, 0, 0, -count % 8))
        y = torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.offset, "none", [], "")
        return y[:count].float().view(*x.shape[:-1], -1)


def set_int8(model: nn.Module, name: str, weight: Tensor, scale: Tensor, bias: Tensor | None) -> None:
    """`weight` is (inputs, outputs)."""
    overwrites = isinstance(model.get_submodule(name), Down)
    model.set_submodule(name, int8.Int8Dense(weight, scale, bias, overwrites))


def convert(model: M, device: torch.device, precision: str) -> M:
    """Move an fp32 model to its device and precision, in place, with BatchNorms folded into their convolutions."""
    for block in list(model.modules()):
        if isinstance(block, nn.Sequential) and [type(layer) for layer in block][:2] == [nn.Conv2d, nn.BatchNorm2d]:
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()  # type: ignore[arg-type, type-var]
    if precision == "int8" and (allowed := int8.exact_range()):
        for name, layer in dense_layers(model).items():
            integers, scale = int8.quantize(layer.weight, allowed)
            set_int8(model, name, integers.T, scale, layer.bias)
        for name, module in list(model.named_modules()):
            if isinstance(module, Stepwise):
                model.set_submodule(name, PackedLinear(module))
    return model.to(device, DTYPES[precision])
