"""Leaving out the feed-forward units that died in training: an eighth of Parakeet TDT's.

Weights alone show them. A LayerNorm's bias holds their input far below where Swish lets anything through, and with no
gradient to sustain them, decay has shrunk their output weights. A few live units have one sign, but none has both.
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
"""The number of units that are kept is a multiple of this, which suits the kernels."""


def _prune(block: dict[str, Tensor], ffn: str, norm: str) -> None:
    inputs, outputs, bias = f"{ffn}.fc1.weight", f"{ffn}.fc2.weight", f"{ffn}.fc1.bias"
    weight, strength = block[inputs].float(), block[outputs].float().norm(dim=0)
    mean = weight @ block[f"{norm}.bias"].float() + block.get(bias, 0)
    highest = mean + DEVIATIONS * (weight * block[f"{norm}.weight"]).norm(dim=1)
    highest[strength >= SHRUNK * strength.quantile(0.9)] = torch.inf
    dead = int((highest < CLOSED).sum()) // MULTIPLE * MULTIPLE
    kept = highest.argsort(stable=True)[dead:].sort().values
    block.update({name: block[name][kept] for name in (inputs, bias) if name in block})
    block[outputs] = block[outputs][:, kept]


def without_dead_units(tensors: Iterator[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """A model's tensors by name, of which only one block's are held at a time."""
    for prefix, members in itertools.groupby(tensors, lambda pair: re.findall(r"^encoder\.blocks\.\d+", pair[0])):
        block = dict(members)
        for name, ffn in itertools.product(prefix, ("ffn1", "ffn2")):
            _prune(block, f"{name}.{ffn}", f"{name}.norm_{ffn}")
        yield from block.items()
