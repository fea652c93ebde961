"""Training the text finder on synthetic and real pages."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tfkit.models.finder import CELL, Finder, FinderConfig
from tfkit.read_text import geometry, weights
from tfkit.runtime.checkpoint import Checkpoint
from tfkit.training.loop import Batch, Recipe, Sampler
from tfkit.training.real_text import RealPage, load_pages
from tfkit.training.synthetic import effects, pages
from tfkit.training.synthetic.assets import Assets

REAL_SHARE = 0.35
SMALLEST = 4.5
"""Lower text, in pixels, counts as neither text nor background."""
NARROWEST = 0.12
"""A core is at least this many text heights long, or that of "I" would be too thin to find."""


def targets(strips: np.ndarray, ignored: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Maps (5, H / 2, W / 2): the four that the finder should give, and each cell's weight in the loss."""
    cells = shape[0] // CELL, shape[1] // CELL
    owner, weight = np.zeros(cells, np.int32), np.ones(cells, np.float32)

    def fill(canvas: np.ndarray, polygon: np.ndarray, value: float) -> None:
        cv2.fillPoly(canvas, [np.rint((polygon / CELL - 0.5) * 16).astype(np.int32)], (value,), shift=4)

    length, height, direction = geometry.measure(strips)
    # Filling includes the outline, which is half a cell wider all round than the shape.
    ends = np.minimum(geometry.CORE_MARGIN * np.minimum(height, length) + CELL / 2, (length - NARROWEST * height) / 2)
    cores = geometry.grow(strips, -ends, -np.minimum(geometry.CORE_MARGIN * height + CELL / 2, height / 2))
    surrounds = geometry.grow(strips, 0.3 * height, 0.15 * height)
    for polygon in ignored:
        fill(weight, polygon, 0)
    # Small and short words have few cells, and the gaps beside them are what keeps words apart.
    stress = np.where(height >= SMALLEST, np.minimum(4, 0.3 + 50 / height.clip(1)), 0) * (1 + 2 * (length < height))
    for n in np.argsort(stress).tolist():
        fill(weight, geometry.to_polygon(surrounds[n]), float(stress[n]))
        fill(owner, geometry.to_polygon(cores[n]), n + 1)
    table = np.zeros((4, len(strips) + 1), np.float16)
    table[:, 1:] = [np.ones_like(height), np.log(height.clip(1) / 16), *direction.T]
    return np.concatenate([table.take(owner, 1), weight[None].astype(np.float16)])


class Pages(Sampler):
    def __init__(self, sets: list[list[RealPage]], assets: Assets | None, size: int, side: int) -> None:
        self.sets, self.assets, self.size, self.side = sets, assets, size, side

    def batch(self, rng: random.Random) -> Batch:
        side, images, maps = self.side, [], []
        for _ in range(self.size):
            if self.assets and (not self.sets or rng.random() > REAL_SHARE):
                (image, strips), ignored = pages.page(rng, self.assets, side), list[np.ndarray]()
            else:
                (real,) = rng.choices(self.sets, [len(found) ** 0.6 for found in self.sets])
                image, strips, ignored = _piece(rng, rng.choice(real), side)
            for _ in range(rng.randint(1, 3) if rng.random() < 0.22 else 0):
                image = cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE)
                strips, *ignored = (np.stack([side - p[..., 1], p[..., 0]], -1) for p in (strips, *ignored))
            images.append(255 - image if rng.random() < 0.06 else image)
            maps.append(targets(strips, ignored, (side, side)))
        return {"images": np.stack(images), "maps": np.stack(maps)}


def _piece(rng: random.Random, page: RealPage, side: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """A turned and scaled square of a real page, usually near one of its words."""
    h, w = page.image.shape[:2]
    scale, centre = effects.log_uniform(rng, 0.5, 1.3), np.array([rng.uniform(0, w), rng.uniform(0, h)])
    if len(page.strips) and rng.random() < 0.85:
        strip = rng.choice(list(page.strips))
        wanted = effects.log_uniform(rng, 8, 110) / float(geometry.measure(strip)[1])
        scale = min(2.8, max(0.3, math.sqrt(wanted * effects.log_uniform(rng, 0.4, 1.6))))
        centre = strip.mean((0, 1)) + np.array([rng.uniform(-0.4, 0.4) for _ in range(2)]) * side / scale
    half = np.minimum(0.42 * side / scale, (w / 2, h / 2))
    centre = centre.clip(half, np.array([w, h]) - half)
    matrix = cv2.getRotationMatrix2D((0, 0), rng.gauss(0, rng.choice([0, 0, 3, 15])), scale)
    matrix[0] *= effects.log_uniform(rng, 0.8, 1.25)
    matrix[:, 2] = side / 2 - matrix[:, :2] @ centre
    over = 2 if scale < 0.7 else 1  # warping does not average
    sampling = matrix * over
    sampling[:, 2] += sampling[:, :2].sum(1) / 2 - 0.5
    border = page.image[0, 0].tolist() if rng.random() < 0.7 else [rng.randrange(256)] * 3
    image = cv2.warpAffine(page.image, sampling, (side * over, side * over), borderValue=border)
    image = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    mixing = np.eye(3)[rng.sample(range(3), 3) if rng.random() < 0.3 else [0, 1, 2]]
    mixing = (mixing + (1 / 3 - mixing) * rng.choice([0, 0, rng.random(), 1])) * rng.uniform(0.6, 1.2)
    image = cv2.transform(image, np.column_stack([mixing, np.full(3, rng.uniform(-20, 30))]))
    if rng.random() < 0.3:
        image = effects.photographed(rng, image, 10, 100)
    strips, *ignored = (points @ matrix[:, :2].T + matrix[:, 2] for points in (page.strips, *page.ignored))
    return image, strips[((strips.max((1, 2)) > 0) & (strips.min((1, 2)) < side)).all(1)], ignored


class FinderRecipe(Recipe):
    weight_decay = 0.05

    def __init__(
        self, data: Sequence[Path], synthetic: Path | None, start: Path | None, batch_size: int, device: torch.device
    ) -> None:
        self.model = self.finder = weights.load_finder(start).requires_grad_() if start else Finder(FinderConfig())
        if not start:
            self.finder.head.bias.data[:4] = -3  # type: ignore[union-attr]  # most cells are not text
        sets, assets = [load_pages(folder) for folder in data], Assets(synthetic) if synthetic else None
        self.sampler = Pages(sets, assets, batch_size, 448 if device.type == "cuda" else 320)
        self.learning_rate = 3e-3 if not start else 2e-3 if synthetic else 3e-4

    def hidden_matrices(self) -> Iterable[Tensor]:
        parts = (self.finder.stages, self.finder.reduce, self.finder.merge)
        return [p for part in parts for p in part.parameters() if p.ndim == 4]

    def loss(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        maps, wanted = self.finder(batch["images"]).float(), batch["maps"].float()
        core, weight = wanted[:, 0], wanted[:, 4]
        inside = core * weight
        total = inside.sum() + 1000
        entropy = F.binary_cross_entropy_with_logits(maps[:, 0], core, weight, reduction="sum") / total
        found = maps[:, 0].sigmoid() * weight
        dice = 1 - (2 * (found * core).sum((1, 2)) + 100) / ((found + inside).sum((1, 2)) + 100)
        errors = F.smooth_l1_loss(maps[:, 1:], wanted[:, 1:4], reduction="none", beta=0.1)
        shape = ((2 * errors[:, 0] + errors[:, 1] + errors[:, 2]) * inside).sum() / total
        return entropy + dice.mean() + shape * 0.7

    def export(self) -> Checkpoint:
        return Checkpoint("find-text", asdict(self.finder.config), self.finder.state_dict())
