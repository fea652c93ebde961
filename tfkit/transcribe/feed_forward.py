"""Rewriting the Conformer's feed-forward modules, so that in int8 they do the same with less work and less error.

The bias of the LayerNorm before one has a few huge entries, which would use up the range of a byte. It is folded into
the first layer's. That shows which units died in training: the bias holds their input far below where Swish lets
anything through, and decay has shrunk their output weights. Some live units have one of these signs, but not both.
"""

import itertools
import re
from collections.abc import Iterator

import torch
from torch import Tensor

DEVIATIONS, CLOSED = 3, -5
"""A dead unit's input stays under the second even this many deviations above its mean."""
SHRUNK = 0.7
"""And the length of its output weights is under this share of a strong unit's."""
MULTIPLE = 64
"""Units are left out this many at a time, which suits the kernels."""


def _rewrite(block: dict[str, Tensor], ffn: str, norm: str) -> None:
    first, second = block[f"{ffn}.fc1.weight"].float(), block[f"{ffn}.fc2.weight"].float()
    bias = first @ block[f"{norm}.bias"].float() + block.get(f"{ffn}.fc1.bias", 0)
    highest, strength = bias + DEVIATIONS * (first * block[f"{norm}.weight"]).norm(dim=1), second.norm(dim=0)
    highest[strength >= SHRUNK * strength.quantile(0.9)] = torch.inf
    dead = int((highest < CLOSED).sum()) // MULTIPLE * MULTIPLE
    kept = highest.argsort(stable=True)[dead:].sort().values
    block[f"{norm}.bias"] = torch.zeros(first.shape[1])
    block[f"{ffn}.fc1.weight"], block[f"{ffn}.fc1.bias"] = first[kept], bias[kept]
    block[f"{ffn}.fc2.weight"] = second[:, kept]


def rewritten(tensors: Iterator[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """A model's tensors by name, of which only one block's are held at a time."""
    for prefix, members in itertools.groupby(tensors, lambda pair: re.findall(r"^encoder\.blocks\.\d+", pair[0])):
        block = dict(members)
        for name, ffn in itertools.product(prefix, ("ffn1", "ffn2")):
            _rewrite(block, f"{name}.{ffn}", f"{name}.norm_{ffn}")
        yield from block.items()
