"""Finding the words on a page of any size: the finder's maps, at the scales that the page needs, to strips."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from tfkit.models.finder import CELL, MULTIPLE
from tfkit.read_text.geometry import CORE_MARGIN, POINTS, measure, to_polygon

FIRST_LOOK = 900_000
"""Pixels. A larger page is first seen at this size."""
LEAST_PIXELS, MOST_ZOOM = 160_000, 2.0
"""A smaller image is enlarged towards this size, but by no more than this factor."""
MOST_PIXELS = 40_000_000
BLIND, CLOSER = 0.42, 0.6
"""At a scale under the first, small print can vanish altogether, so the page is seen again at the second."""
SMALL, CRAMPED, COMFORTABLE = 7.0, 13.0, 18.0
"""Text heights in pixels: too low to trust; so low that short words are missed; and what either is enlarged to."""
THRESHOLD, LIKELY = 0.45, 0.62
"""The least probability of a cell of a core, and the least mean over a core. Fainter ones are texture."""
TILE, OVERLAP = 1536, 96

Network = Callable[[np.ndarray], np.ndarray]


class Found(NamedTuple):
    strips: np.ndarray
    scores: np.ndarray


def _maps(network: Network, image: np.ndarray) -> np.ndarray:
    """Tiles overlap, and each gives the cells that are well inside it."""
    if image.shape[0] * image.shape[1] <= TILE**2:
        return network(image)
    maps = np.empty((4, image.shape[0] // CELL, image.shape[1] // CELL), np.float16)
    step = TILE - 2 * OVERLAP
    for y, x in itertools.product(range(0, image.shape[0], step), range(0, image.shape[1], step)):
        top, left = max(0, y - OVERLAP), max(0, x - OVERLAP)
        tile = image[top : y + step + OVERLAP, left : x + step + OVERLAP]
        inside = maps[:, y // CELL : (y + step) // CELL, x // CELL : (x + step) // CELL]
        if np.ptp(tile) < 12:
            inside[:] = -10
        else:
            inside[:] = network(tile)[:, (y - top) // CELL :, (x - left) // CELL :][
                :, : inside.shape[1], : inside.shape[2]
            ]
    return maps


def to_strips(maps: np.ndarray) -> Found:
    """Each blob of core is a word. Its middle line is a parabola fitted along the direction that the maps give."""
    count, owners = cv2.connectedComponents(
        (maps[0] > math.log(THRESHOLD / (1 - THRESHOLD))).view(np.uint8), connectivity=4
    )
    rows, columns = np.nonzero(owners)
    word, count = owners[rows, columns] - 1, count - 1
    logit, log_height, cos, sin = maps[:, rows, columns].astype(np.float64)
    p, points = 1 / (1 + np.exp(-logit)), (columns + 0.5 + 1j * (rows + 0.5)) * CELL
    mass = np.bincount(word, p, count)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(word, values * p, count) / mass

    height, centre = 16 * np.exp(mean(log_height).clip(-3, 5)), mean(points.real) + 1j * mean(points.imag)
    offsets = points - centre[word]
    # A long core shows its own axis better than the maps do. Squaring a vector forgets only its sign.
    axis = mean((offsets**2).real) + 1j * mean((offsets**2).imag)
    direction = _settle(mean(cos) + 1j * mean(sin), np.sqrt(axis + 0j), height)
    local = offsets / direction[word] / height[word]
    u, v = local.real, local.imag
    first, last = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, word, u)
    np.maximum.at(last, word, u)
    core = last - first + CELL / height
    reach = np.minimum(CORE_MARGIN, core / 2) + CELL / 2 / height

    powers = np.stack([mean(u**n) for n in range(5)], -1)
    normal = powers[:, np.add.outer(range(3), range(3))] + np.diag([0, 0.05, 0.05])
    fit = np.linalg.solve(normal, np.stack([mean(v * u**n) for n in range(3)], -1)[..., None])[..., 0]
    fit[abs(fit[:, 2]) * (core / 2) ** 2 < 0.15] = 0  # straight, but for ascenders and noise
    at = np.linspace(first - reach, last + reach, POINTS, axis=1)
    middle, tangent = (
        at + 1j * (fit[:, :1] + fit[:, 1:2] * at + fit[:, 2:] * at**2),
        1 + 1j * (fit[:, 1:2] + 2 * fit[:, 2:] * at),
    )
    edges = middle[:, None] + 0.5j * (tangent / abs(tangent))[:, None] * np.array([-1, 1])[:, None]
    edges = edges * (direction * height)[:, None, None] + centre[:, None, None]
    # A real core is half as high as its text; specks on a large letter claim a height that they lack.
    scores = mass / np.bincount(word, minlength=count)
    # The core of "a" or of a bullet is all edge, and so is faint. Among real words it is worth reading.
    likely = (scores >= LIKELY) | ((core < 0.8) & (np.count_nonzero(scores > 0.8) >= 6))
    solid = (mass * CELL**2 > 0.025 * height**2) & likely
    return Found(np.stack([edges.real, edges.imag], -1).astype(np.float32)[solid], scores[solid])


def _settle(claimed: np.ndarray, axis: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Unit reading directions. Where a page's words lie along one axis they all run one way, by their vote."""
    is_long, weights = abs(axis) > 0.4 * height, np.minimum(abs(axis) / height, 2) + 0.05
    unit = claimed / (abs(claimed) + 1e-9) + (claimed == 0)
    axis = np.where(is_long, axis / (abs(axis) + 1e-9), unit)
    shared = (axis**2 * weights).sum() / (weights.sum() + 1e-9)
    if abs(shared) > 0.6:
        usual = np.sqrt(shared / abs(shared))
        usual *= 1 if ((claimed / usual).real * weights).sum() >= 0 else -1
        # A short word, such as "8" or "NO", shows no axis of its own.
        axis = np.where(is_long, axis, usual)
        unit = np.where(abs((axis / usual).real) > 0.8, usual, unit)
    return axis * np.where((axis / unit).real < 0, -1, 1)


def _look(network: Network, image: np.ndarray, scale: float) -> Found:
    h, w = image.shape[:2]
    size = max(1, round(w * scale)), max(1, round(h * scale))
    scaled = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    scaled = cv2.copyMakeBorder(scaled, 0, -size[1] % MULTIPLE, 0, -size[0] % MULTIPLE, cv2.BORDER_REPLICATE)
    strips, scores = to_strips(_maps(network, scaled)[:, : -(-size[1] // CELL), : -(-size[0] // CELL)])
    return Found(strips * np.array([w / size[0], h / size[1]], np.float32), scores)


def _outside(found: Found, kept: Found, shape: tuple[int, ...]) -> np.ndarray:
    """Which of `found` have their middle in none of `kept`."""
    scale = min(1.0, 2000 / math.sqrt(shape[0] * shape[1]))
    covered = np.zeros((math.ceil(shape[0] * scale), math.ceil(shape[1] * scale)), np.uint8)
    for strip in kept.strips:
        cv2.fillPoly(covered, [(to_polygon(strip) * scale).astype(np.int32)], (1,))
    x, y = (found.strips[:, :, POINTS // 2].mean(1) * scale).astype(int).clip(0, np.array(covered.shape[::-1]) - 1).T
    return covered[y, x] == 0


def _add(kept: Found, found: Found, shape: tuple[int, ...]) -> Found:
    new = _outside(found, kept, shape) if len(kept.strips) else slice(None)
    return Found(np.concatenate([kept.strips, found.strips[new]]), np.concatenate([kept.scores, found.scores[new]]))


def find_words(network: Network, image: np.ndarray) -> Found:
    """Look at the whole page, and then closer for as long as there may be text too small to make out."""
    pixels = image.shape[0] * image.shape[1]
    scale = min(math.sqrt(FIRST_LOOK / pixels), max(1, min(MOST_ZOOM, math.sqrt(LEAST_PIXELS / pixels))))
    if max(image.shape) > 4 * min(image.shape[:2]):  # a long screenshot's text is no larger for its length
        scale = max(scale, min(1, 1200 / min(image.shape[:2])))
    closest = min(MOST_ZOOM, math.sqrt(MOST_PIXELS / pixels))
    kept = Found(np.empty((0, 2, POINTS, 2), np.float32), np.empty(0))
    while True:
        found = _look(network, image, scale)
        heights = measure(found.strips)[1] * scale
        small = heights[heights < (CRAMPED if scale < 0.85 else SMALL)]
        closer = CLOSER if scale < BLIND else 0.0
        if len(small) > 12 or np.count_nonzero(heights < SMALL) > 0.1 * len(heights):
            closer = max(closer, scale * COMFORTABLE / float(np.median(small)))
        if (closer := min(closer, closest if scale >= 0.95 else min(1, closest))) < 1.2 * scale:
            return _add(kept, found, image.shape)
        is_clear = (heights >= COMFORTABLE) & (found.scores > 0.75)
        kept, scale = _add(kept, Found(found.strips[is_clear], found.scores[is_clear]), image.shape), closer
