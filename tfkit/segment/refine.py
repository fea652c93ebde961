"""From coarse class scores to edges that follow the photo's own pixels.

This is the guided filter (He, Sun and Tang): near any point, a class's probability is taken to be
linear in the colour. The lines are fitted on a small copy and applied at full size, a tile at a
time and only where classes meet, so no score is ever resized whole to the photo's size.
"""

import itertools
import math
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

RADIUS = 3
"""Half the side of a fit's neighbourhood, in pixels of the small copy."""
SMOOTHNESS = 1e-3
"""Colour variance under which a neighbourhood counts as flat."""
TILE = 128


def _mean(image: np.ndarray, radius: int) -> np.ndarray:
    return cv2.blur(image, (2 * radius + 1,) * 2, borderType=cv2.BORDER_REFLECT)


class Guide:
    def __init__(self, small: np.ndarray, radius: int = RADIUS, smoothness: float = SMOOTHNESS) -> None:
        self.radius = radius
        self.colours = list(cv2.split(small.astype(np.float32) / 255))
        self.means = [_mean(plane, radius) for plane in self.colours]
        rr, rg, rb, gg, gb, bb = (
            _mean(self.colours[i] * self.colours[j], radius) - self.means[i] * self.means[j] + smoothness * (i == j)
            for i, j in itertools.combinations_with_replacement(range(3), 2)
        )
        first = gg * bb - gb * gb, gb * rb - rg * bb, rg * gb - gg * rb
        second = first[1], rr * bb - rb * rb, rb * rg - rr * gb
        third = first[2], second[2], rr * gg - rg * rg
        determinant = np.maximum(rr * first[0] + rg * first[1] + rb * first[2], smoothness**3 / 2)
        self.inverse = [[entry / determinant for entry in row] for row in (first, second, third)]

    def fit(self, p: np.ndarray) -> np.ndarray:
        """(h, w, 4): what to multiply a pixel's R, G, B and 255 by, for the sum to be `p`."""
        mean = _mean(p, self.radius)
        r, g, b = (_mean(p * plane, self.radius) - mean * m for plane, m in zip(self.colours, self.means, strict=True))
        slopes = [x * r + y * g + z * b for x, y, z in self.inverse]
        offset = mean - sum(slope * m for slope, m in zip(slopes, self.means, strict=True))
        return _mean(cv2.merge([*slopes, offset]), self.radius) / 255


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
    # Colour can move an edge only as far as the model was in doubt.
    contends = probabilities >= 0.25 * probabilities.max(0)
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
