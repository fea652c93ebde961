"""Words as strips: an upper and a lower edge of a few points each, in reading direction.

A strip is an array (2, points, 2) of x and y, where pixel (0, 0) covers 0 to 1 on both axes.
"""

import itertools

import cv2
import numpy as np

POINTS = 5
CORE_MARGIN = 0.25
"""How far a word's core lies inside its outline, in text heights."""
SQUEEZE = 0.72
"""Crops are read narrower than they are: at 32 pixels high, characters have width to spare."""


def resample(edge: np.ndarray, count: int = POINTS) -> np.ndarray:
    """`count` evenly spaced points along a line of points."""
    along = np.concatenate([[0], np.hypot(*np.diff(edge, axis=0).T).cumsum()])
    stops = np.linspace(0, along[-1], count)
    return np.stack([np.interp(stops, along, edge[:, 0]), np.interp(stops, along, edge[:, 1])], 1)


def from_polygon(polygon: np.ndarray) -> np.ndarray:
    """The strip of an outline with an even number of points, clockwise from the word's top left."""
    half = len(polygon) // 2
    return np.stack([resample(polygon[:half]), resample(polygon[half:][::-1])]).astype(np.float32)


def to_polygon(strip: np.ndarray) -> np.ndarray:
    return np.concatenate([strip[0], strip[1, ::-1]])


def measure(strips: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Length, height and unit reading direction of one strip or of many."""
    middle = strips.mean(-3)
    length = np.linalg.norm(np.diff(middle, axis=-2), axis=-1).sum(-1)
    height = np.linalg.norm(strips[..., 1, :, :] - strips[..., 0, :, :], axis=-1).mean(-1)
    chord = middle[..., -1, :] - middle[..., 0, :]
    return length, height, chord / (np.linalg.norm(chord, axis=-1, keepdims=True) + 1e-6)


def grow(strips: np.ndarray, ends: np.ndarray | float, sides: np.ndarray | float) -> np.ndarray:
    """Move the ends and the sides outwards by these many pixels, or inwards if negative."""

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)

    along = unit(np.gradient(strips.mean(-3, keepdims=True), axis=-2))
    down = unit(np.diff(strips, axis=-3))
    ramp = np.linspace(-1, 1, strips.shape[-2])[:, None]
    ends, sides = (np.asarray(amount)[..., None, None, None] for amount in (ends, sides))
    return (strips + along * ramp * ends + down * np.array([-1, 1])[:, None, None] * sides).astype(np.float32)


def straighten(image: np.ndarray, strip: np.ndarray, max_height: int = 64) -> np.ndarray:
    """Cut a strip out of `image` as an upright rectangle."""
    length, height, _ = measure(strip)
    low = np.clip(strip.min((0, 1)) - 2, 0, np.array(image.shape[1::-1]) - 1).astype(int)
    high = np.maximum(strip.max((0, 1)) + 3, low + 1).astype(int)
    patch, strip = image[low[1] : high[1], low[0] : high[0]], strip - low
    scale = min(1.0, max_height / max(float(height), 1), 16000 / max(float(length), *patch.shape))
    if scale < 1:  # remap does not average, so shrink first
        size = np.maximum(np.rint(np.array(patch.shape[1::-1]) * scale), 1).astype(int)
        strip = strip * size / patch.shape[1::-1]
        patch = cv2.resize(patch, tuple(size), interpolation=cv2.INTER_AREA)
    zoom = scale * max(1.0, min(32 / max(float(height), 1), 16000 / max(float(length), 1)))
    columns, rows = max(2, round(float(length * zoom))), max(2, round(float(height * zoom)))
    stops, knots = (np.arange(columns) + 0.5) / columns, np.linspace(0, 1, strip.shape[1])
    down = ((np.arange(rows) + 0.5) / rows)[:, None]
    x, y = (
        np.interp(stops, knots, strip[0, :, axis]) * (1 - down) + np.interp(stops, knots, strip[1, :, axis]) * down
        for axis in (0, 1)
    )
    x, y = (x - 0.5).astype(np.float32), (y - 0.5).astype(np.float32)
    return cv2.remap(patch, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def fitting_width(aspect: float, height: int, widths: tuple[int, ...]) -> int:
    """The narrowest of the reader's input widths that leaves a crop legible."""
    return next((width for width in widths if width >= aspect * height * SQUEEZE), widths[-1])


def fit(crop: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize, averaging along an axis that shrinks and interpolating along one that grows."""
    smaller = min(width, crop.shape[1]), min(height, crop.shape[0])
    crop = cv2.resize(crop, smaller, interpolation=cv2.INTER_AREA)
    return cv2.resize(crop, (width, height), interpolation=cv2.INTER_CUBIC)


def ink(crop: np.ndarray) -> np.ndarray:
    _, light = cv2.threshold(crop, 0, 1, cv2.THRESH_OTSU)
    return light != (light.mean() > 0.5)


def baseline(crop: np.ndarray) -> float:
    """How far down a crop most of its ink ends, from 0 to 1."""
    rows = ink(crop).sum(1)
    return float(np.flatnonzero(rows >= 0.4 * rows.max())[-1] + 1) / len(rows)


def ink_gaps(crop: np.ndarray, with_edges: bool = False) -> list[tuple[int, int]]:
    """The runs of columns without ink between a line's first and last mark, widest first.

    The top and bottom edges may hold an underscore, but also parts of the neighbouring lines.
    """
    rows = slice(None) if with_edges else slice(len(crop) // 6, len(crop) - len(crop) // 8)
    return _gaps(ink(crop)[rows])


def clear_gaps(crop: np.ndarray) -> list[tuple[int, int]]:
    """The same, but with not even a faint stroke at any height."""
    darkness = cv2.absdiff(crop, np.full_like(crop, np.median(crop)))
    return _gaps(darkness > 0.3 * darkness.max())


def _gaps(is_ink: np.ndarray) -> list[tuple[int, int]]:
    inked = np.flatnonzero(is_ink.any(0)).tolist()
    gaps = [(a + 1, b) for a, b in itertools.pairwise(inked) if b > a + 1]
    return sorted(gaps, key=lambda gap: gap[0] - gap[1])


def turned(strip: np.ndarray, quarters: int) -> np.ndarray:
    """The strip whose crop is this one's, turned anticlockwise. Odd turns are for straight strips."""
    if quarters % 2 == 0:
        return strip[::-1, ::-1] if quarters else strip
    return from_polygon(np.roll(to_polygon(strip[:, [0, -1]]), -quarters, 0))
