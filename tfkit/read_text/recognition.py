"""Reading crops of any shape with PTIE, in batches of one width."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from tfkit.errors import UsageError
from tfkit.models.ptie import Ptie, Sure
from tfkit.read_text import geometry
from tfkit.read_text.alphabet import END, Alphabet
from tfkit.runtime.device import stack_on
from tfkit.runtime.pipeline import finite

SURE = Sure(early=0.9, expert=0.8, hopeless=0.05)
GLANCE = Sure(early=0, expert=0)
"""The first reading stands, however unlikely."""
LONGEST = 12
"""A crop more than this many times as wide as high is read in pieces."""


class Reading(NamedTuple):
    text: str
    confidence: float


def _pieces(crop: np.ndarray, longest: float) -> list[tuple[np.ndarray, str]]:
    """Each with what follows it: a space if the cut was between words, else nothing."""
    h, w = crop.shape
    if w <= longest * h:
        return [(crop, "")]
    gaps = geometry.ink_gaps(crop, with_edges=True) or geometry.ink_gaps(crop)
    start, end = next(((a, b) for a, b in gaps if 0.3 * w < (a + b) / 2 < 0.7 * w), (w // 2, w // 2))
    usual = np.median([b - a for a, b in gaps] or [0])
    margin = min((end - start) // 2, h // 4)
    *left, (last, _) = _pieces(crop[:, : start + margin], longest)
    space = " " if end - start > max(0.2 * h, 2.2 * usual) else ""
    return [*left, (last, space), *_pieces(crop[:, end - margin :], longest)]


class Recognizer:
    def __init__(self, network: Ptie, alphabet: Alphabet, device: torch.device, allow: str | None) -> None:
        self.network, self.alphabet, self.device, self.banned = network, alphabet, device, None
        if allow is not None:
            if not allow:
                raise UsageError("no characters are allowed")
            if unknown := "".join(character for character in allow if character not in alphabet):
                raise UsageError(f"the model cannot read {unknown!r}")
            self.banned = torch.ones(len(alphabet), dtype=torch.bool, device=device)
            self.banned[[END, *alphabet.encode(allow + " " * (" " in alphabet))]] = False

    def read(self, crops: Sequence[np.ndarray], sure: Sure = SURE) -> list[Reading]:
        """Grey crops. A confidence is the product of the characters' probabilities."""
        config = self.network.config
        longest = min(LONGEST, 1.5 * config.image_widths[-1] / config.image_height)
        pieces = [_pieces(crop if len(crop) >= 4 else geometry.fit(crop, 4, crop.shape[1]), longest) for crop in crops]
        readings = iter(self._read_words([piece for parts in pieces for piece, _ in parts], sure))
        joined = []
        for parts in pieces:
            read = [(next(readings), after) for _, after in parts]
            text = "".join(reading.text + after for reading, after in read)
            joined.append(Reading(" ".join(text.split()), math.prod(reading.confidence for reading, _ in read)))
        return joined

    def _read_words(self, crops: list[np.ndarray], sure: Sure) -> list[Reading]:
        height, widths = self.network.config.image_height, self.network.config.image_widths
        fitted = [geometry.fit(c, height, geometry.fitting_width(c.shape[1] / len(c), height, widths)) for c in crops]
        order = sorted(range(len(crops)), key=lambda n: fitted[n].shape[1])
        # A batch's keys and values are what takes memory, and they grow with its crops' total width.
        totals = itertools.accumulate(fitted[n].shape[1] for n in order)
        budget = 20_000 if self.device.type == "cpu" else 300_000
        readings: dict[int, Reading] = {}
        for _, members in itertools.groupby(zip(order, totals, strict=True), lambda pair: pair[1] // budget):
            batch = [n for n, _ in members]
            alike = itertools.groupby((fitted[n] for n in batch), np.shape)
            words, scores = self.network.read([stack_on(self.device, list(g)) for _, g in alike], sure, self.banned)
            for n, word, score in zip(batch, words.tolist(), finite(scores).tolist(), strict=True):
                readings[n] = Reading(self.alphabet.decode(word), score)
        return [readings[n] for n in range(len(crops))]
