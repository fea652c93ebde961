"""Batches of labelled photos for the segmenter."""

import itertools
import math
import random
from collections.abc import Callable

import cv2
import numpy as np
from tqdm import tqdm

from tfkit.training import datasets
from tfkit.training.loop import Batch, Sampler
from tfkit.training.synthetic.effects import log_uniform

VIEWS = 400
"""How many views to encode in all, if there are fewer photos."""


class Photos(Sampler):
    """Labels count on from one set's classes to the next's; the last number means "ignore"."""

    def __init__(self, sets: list[datasets.MaskSet], side: int, cells: int, size: int) -> None:
        self.side, self.cells, self.size = side, cells, size
        self.photos: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.ignore = sum(len(found.classes) for found in sets)
        self.areas = np.zeros(self.ignore + 1)
        chances, first = [], 0
        for found in sets:
            numbers = np.full(256, self.ignore)
            numbers[: len(found.classes)] = first + np.arange(len(found.classes))
            present = []
            for n, image in enumerate(datasets.load_images(found.images)):
                mask = found.mask(n, image.shape[:2])
                if (scale := 2 * side / math.sqrt(mask.size)) < 1:
                    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                    mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                self.photos.append((image, mask, numbers))
                shares = np.bincount(mask[::3, ::3].ravel(), minlength=256) / mask[::3, ::3].size
                np.add.at(self.areas, numbers, shares)
                present.append(shares[: datasets.IGNORE] > 0.002)
            # Photos with a rare class come up more often, and small sets count for more than their size.
            rarity = (0.04 / np.mean(present, axis=0).clip(1e-6)).clip(1, 9) ** 0.5
            repeats = (np.array(present) * rarity).max(1).clip(1)
            chances += list(repeats / repeats.sum() * len(repeats) ** 0.8)
            first += len(found.classes)
        self.cumulative = list(itertools.accumulate(chances))

    def _labels(self, mask: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        cells = cv2.resize(mask, (self.cells, self.cells), interpolation=cv2.INTER_NEAREST_EXACT)
        return numbers[cells.astype(int)]

    def whole(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """All of a photo, squeezed into the square, and its labels."""
        image, mask, numbers = self.photos[n]
        image = cv2.resize(image, (self.side, self.side), interpolation=cv2.INTER_AREA)
        return image, self._labels(mask, numbers)

    def varied(self, rng: random.Random, n: int) -> tuple[np.ndarray, np.ndarray]:
        (image, mask, numbers), side = self.photos[n], self.side
        h, w = mask.shape
        scale, stretch = side / math.sqrt(h * w) * log_uniform(rng, 0.85, 1.75), log_uniform(rng, 0.87, 1.15)
        size = max(1, round(w * scale * stretch)), max(1, round(h * scale / stretch))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR)
        mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.choice([0, rng.gauss(0, 7)]), 1)
        matrix[:, 2] += [round(rng.random() * (side - length)) for length in size]
        image = cv2.warpAffine(image, matrix, (side, side), borderValue=(124, 116, 104))
        mask = cv2.warpAffine(mask, matrix, (side, side), flags=cv2.INTER_NEAREST, borderValue=(datasets.IGNORE,))
        mixing = np.eye(3) + (1 / 3 - np.eye(3)) * (1 if rng.random() < 0.04 else rng.uniform(-0.35, 0.35))
        gains = rng.uniform(0.75, 1.25) * np.array([[rng.uniform(0.94, 1.06)] for _ in range(3)])
        image = cv2.transform(image, np.column_stack([mixing * gains, np.full(3, rng.uniform(-20, 20))]))
        mirror = rng.choice([1, -1])
        return image[:, ::mirror], self._labels(mask, numbers)[:, ::mirror]

    def draw(self, rng: random.Random) -> list[int]:
        return rng.choices(range(len(self.photos)), cum_weights=self.cumulative, k=self.size)

    def batch(self, rng: random.Random) -> Batch:
        images, labels = zip(*(self.varied(rng, n) for n in self.draw(rng)), strict=True)
        return {"images": np.stack(images), "labels": np.stack(labels)}


class Encoded(Sampler):
    """A few fixed views of each photo, put through a frozen encoder once. On a CPU that is nearly all the work."""

    def __init__(self, photos: Photos, encode: Callable[[np.ndarray], np.ndarray]) -> None:
        self.photos, rng = photos, random.Random(0)
        count = max(1, min(8, VIEWS // len(photos.photos)))
        self.views = []
        for n in tqdm(range(len(photos.photos)), "encoding photos", leave=False, disable=None):
            views = [photos.whole(n), *(photos.varied(rng, n) for _ in range(count - 1))]
            self.views.append([(encode(image), labels) for image, labels in views])

    def batch(self, rng: random.Random) -> Batch:
        taps, labels = zip(*(rng.choice(self.views[n]) for n in self.photos.draw(rng)), strict=True)
        return {"images": np.stack(taps), "labels": np.stack(labels)}
