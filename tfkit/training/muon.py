"""Muon: momentum, with each matrix's update made nearly orthogonal.

`torch.optim.Muon` always multiplies in bf16, which takes half a minute a step on a CPU without it,
and it takes neither convolution kernels nor several matrices at once.
"""

import collections
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tfkit.runtime.precision import has_fast_bf16

MOMENTUM = 0.95


def orthogonal(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps on a stack of matrices, which bring every singular value near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if has_fast_bf16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = collections.defaultdict(list)
        for weight in group["params"]:
            alike[weight.shape].append(weight)
        for weights in alike.values():
            gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            updates = orthogonal(gradients.lerp_(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM))
            rate = group["lr"] * 0.2 * math.sqrt(max(updates.shape[1:]))  # steps as large as AdamW's
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=rate)
