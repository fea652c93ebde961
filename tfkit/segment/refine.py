"""From coarse class scores to edges that follow the photo's own pixels.

This is the guided filter (He, Sun and Tang): near any point, a class's probability is taken to be
linear in the colour. The lines are fitted on a small copy and applied at full size, a tile at a
time and only where classes meet, so no score is ever resized whole to the photo's size.
A GPU does better without tiles.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

RADIUS = 3
"""Half the side of a fit's neighbourhood, in pixels of the small copy."""
SMOOTHNESS = 1e-3
"""Colour variance under which a neighbourhood counts as flat."""
TILE = 128
RIVAL = 0.25
"""A class can win pixels of a tile only if somewhere there it has this share of the best one's probability."""
GPU_VALUES = 64_000_000
"""The most that a GPU enlarges at once, unless one class alone has more."""

Array = Any
"""An array or a tensor."""


def _mean(image: Array, radius: int) -> Array:
    """Over a square: of an array (h, w, ...), or of a tensor (..., h, w)."""
    side = 2 * radius + 1
    if isinstance(image, np.ndarray):
        return cv2.blur(image, (side, side), borderType=cv2.BORDER_REPLICATE)
    planes = F.pad(image.reshape(1, -1, *image.shape[-2:]), [radius] * 4, "replicate")
    return F.avg_pool2d(planes, side, 1).view(image.shape)


class Guide:
    """Of a small copy (h, w, 3): an array, or a tensor on a GPU, where `fit` takes many classes at once."""

    def __init__(self, small: Array, radius: int = RADIUS, smoothness: float = SMOOTHNESS) -> None:
        self.radius = radius
        self.colours: Sequence[Array] = (
            cv2.split(small.astype(np.float32) / 255) if isinstance(small, np.ndarray) else (small / 255).unbind(-1)
        )
        self.means = [_mean(plane, radius) for plane in self.colours]
        rr, rg, rb, gg, gb, bb = (
            _mean(self.colours[i] * self.colours[j], radius) - self.means[i] * self.means[j] + smoothness * (i == j)
            for i, j in itertools.combinations_with_replacement(range(3), 2)
        )
        first = gg * bb - gb * gb, gb * rb - rg * bb, rg * gb - gg * rb
        second = first[1], rr * bb - rb * rb, rb * rg - rr * gb
        third = first[2], second[2], rr * gg - rg * rg
        determinant = (rr * first[0] + rg * first[1] + rb * first[2]).clip(min=smoothness**3 / 2)
        self.inverse = [[entry / determinant for entry in row] for row in (first, second, third)]

    def fit(self, p: Array) -> Array:
        """What to multiply a pixel's R, G, B and 255 by, for the sum to be `p`: (h, w, 4), or (classes, 4, h, w)."""
        mean = _mean(p, self.radius)
        r, g, b = (_mean(p * plane, self.radius) - mean * m for plane, m in zip(self.colours, self.means, strict=True))
        slopes = [x * r + y * g + z * b for x, y, z in self.inverse]
        offset = mean - sum(slope * m for slope, m in zip(slopes, self.means, strict=True))
        lines = [*slopes, offset]
        return _mean(cv2.merge(lines) if isinstance(p, np.ndarray) else torch.stack(lines, 1), self.radius) / 255


class _Tile:
    def __init__(self, box: tuple[int, int, int, int], size: tuple[int, int], coarse: tuple[int, ...]) -> None:
        x0, y0, x1, y1 = self.box = box
        self.pixels = np.s_[y0:y1, x0:x1]
        sx, sy = coarse[1] / size[0], coarse[0] / size[1]
        self.cells = np.s_[
            max(0, int(y0 * sy) - 1) : math.ceil(y1 * sy) + 1, max(0, int(x0 * sx) - 1) : math.ceil(x1 * sx) + 1
        ]
        left, top = (x0 + 0.5) * sx - 0.5 - self.cells[1].start, (y0 + 0.5) * sy - 0.5 - self.cells[0].start
        self._to_cells = np.array([[sx, 0, left], [0, sy, top]])

    def colours(self, photo: Image.Image) -> np.ndarray:
        return np.asarray(photo.crop(self.box).convert("RGBX"), np.float32)

    def apply(self, lines: np.ndarray, colours: np.ndarray) -> np.ndarray:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        here = cv2.warpAffine(
            lines[self.cells], self._to_cells, colours.shape[1::-1], None, flags, cv2.BORDER_REPLICATE
        )
        return cv2.transform(cv2.multiply(here, colours), np.ones((1, 4), np.float32)).reshape(colours.shape[:2])


def _tiles(size: tuple[int, int], coarse: tuple[int, ...]) -> Iterator[_Tile]:
    for y, x in itertools.product(range(0, size[1], TILE), range(0, size[0], TILE)):
        yield _Tile((x, y, min(x + TILE, size[0]), min(y + TILE, size[1])), size, coarse)


def label(photo: Image.Image, guide: Guide, probabilities: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The id of the likeliest class at each pixel. `probabilities` is (classes, h, w), of the guide's size."""
    mask = np.empty(photo.size[::-1], np.uint8)
    contends = probabilities >= RIVAL * probabilities.max(0)
    lines: dict[int, np.ndarray] = {}
    for tile in _tiles(photo.size, probabilities.shape[1:]):
        rivals = np.flatnonzero(contends[:, *tile.cells].any((1, 2))).tolist()
        mask[tile.pixels] = ids[rivals[0]]
        if len(set(ids[rivals])) == 1:
            continue
        colours, best = tile.colours(photo), None
        for n in rivals:
            if n not in lines:
                lines[n] = guide.fit(probabilities[n])
            score = tile.apply(lines[n], colours)
            if best is not None:
                np.copyto(mask[tile.pixels], ids[n], where=score > best)
            best = score if best is None else np.maximum(best, score, out=best)
    return mask


def label_on_gpu(photo: Tensor, guide: Guide, probabilities: Tensor, ids: Tensor) -> Tensor:
    """The same for a photo (height, width, 3), in a few large operations."""
    (height, width, _), device = photo.shape, photo.device
    rivals = (probabilities >= RIVAL * probabilities.amax(0)).float()
    for side in (width, height):  # from cells to tiles, along one side and then the other
        starts, scale = torch.arange(0, side, TILE, device=device)[:, None], rivals.shape[2] / side
        cells = torch.arange(rivals.shape[2], device=device)
        is_near = (cells >= (starts * scale).floor() - 1) & (cells <= ((starts + TILE) * scale).ceil())
        rivals = is_near.float() @ rivals.mT
    rows, columns = (torch.arange(side, device=device) // TILE for side in (height, width))
    colours = F.pad(photo, (0, 1), value=255).permute(2, 0, 1)
    best, mask = torch.full((height, width), -math.inf, device=device), torch.zeros_like(photo[..., 0])
    count = max(1, GPU_VALUES // (4 * height * width))
    for lines, near, names in zip(*(x.split(count) for x in (guide.fit(probabilities), rivals, ids)), strict=True):
        scores = F.interpolate(lines, (height, width), mode="bilinear").mul_(colours).sum(1)
        score, winner = scores.masked_fill_((near == 0)[:, rows][:, :, columns], -math.inf).max(0)
        mask, best = torch.where(score > best, names[winner], mask), torch.maximum(score, best)
    return mask


def _apply(photo: Image.Image, guide: Guide, p: np.ndarray, gain: float) -> np.ndarray:
    """`p` at full size, as bytes, with its distance from one half multiplied by `gain`."""
    alpha, lines = np.empty(photo.size[::-1], np.uint8), guide.fit(p)
    for tile in _tiles(photo.size, p.shape):
        if (cells := p[tile.cells]).max() < 0.02 or cells.min() > 0.98:
            alpha[tile.pixels] = 255 * (cells.min() > 0.98)
        else:
            alpha[tile.pixels] = ((tile.apply(lines, tile.colours(photo)) - 0.5) * (255 * gain) + 128).clip(0, 255)
    return alpha


def matte(photo: Image.Image, guide: Guide, p: np.ndarray) -> np.ndarray:
    """Soft alpha. The outline is found at a middling size, and then fitted again, closely, to the finest edges."""
    scale = min(1.0, 800 / math.sqrt(photo.width * photo.height))
    middling = photo.resize([max(1, round(side * scale)) for side in photo.size], Image.Resampling.BOX)
    outline = _apply(middling, guide, p, 6).astype(np.float32) / 255
    radius = max(1, round(math.sqrt(outline.size) / 200))
    return _apply(photo, Guide(np.asarray(middling.convert("RGB")), radius, 3e-4), outline, 1.6)
