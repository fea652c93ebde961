"""What printers, cameras and scanners do to text."""

import functools
import math
import random

import cv2
import numpy as np


@functools.cache
def _grain() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(1 << 21, np.float32)


def noise(rng: random.Random, shape: tuple[int, ...]) -> np.ndarray:
    """Unit normal noise, cut from one long roll since drawing it anew costs more than the rest of a word."""
    size, roll = math.prod(shape), _grain()
    if size >= len(roll):
        return np.resize(roll, shape)
    start = rng.randrange(len(roll) - size)
    return roll[start : start + size].reshape(shape)


def clouds(rng: random.Random, shape: tuple[int, ...], cell: float) -> np.ndarray:
    """Smooth noise whose blobs are about `cell` pixels across."""
    coarse = noise(rng, (int(shape[0] / cell) + 2, int(shape[1] / cell) + 2))
    return cv2.resize(coarse, (shape[1], shape[0]))


def to_bytes(image: np.ndarray) -> np.ndarray:
    return image.clip(0, 255).astype(np.uint8)


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def shifted(ink: np.ndarray, dx: int, dy: int) -> np.ndarray:
    return cv2.warpAffine(ink, np.array([[1.0, 0, dx], [0, 1, dy]]), ink.shape[::-1], flags=cv2.INTER_NEAREST)


def thicken(ink: np.ndarray, across: int, down: int) -> np.ndarray:
    return cv2.dilate(ink, np.ones((down, across), np.uint8))


def worn(rng: random.Random, ink: np.ndarray) -> np.ndarray:
    """Full-size ink as a dot-matrix or thermal head, or a tired ribbon, would leave it."""
    kind = rng.randrange(4)
    if kind == 0:
        pitch = rng.choice([3, 3, 4])
        cells = cv2.resize(ink, None, fx=1 / pitch, fy=1 / pitch, interpolation=cv2.INTER_AREA)
        dot = np.full((pitch, pitch), 255, np.uint8)
        dot[0], dot[:, 0] = rng.choice([0, 100]), rng.choice([0, 100, 255])
        dots = np.kron((cells > 0.33 * int(cells.max())).astype(np.uint8), dot)[: ink.shape[0], : ink.shape[1]]
        return np.pad(dots, [(0, a - b) for a, b in zip(ink.shape, dots.shape, strict=True)])
    if kind == 1:
        kept = noise(rng, (1, ink.shape[1]) if rng.random() < 0.7 else (ink.shape[0], 1)) * 0.4 + 0.9
    else:
        kept = clouds(rng, ink.shape, rng.uniform(2, 9)) * rng.uniform(0.25, 0.6) + 0.9
    return (ink * kept.clip(0.05, 1)).astype(np.uint8)


def smear(rng: random.Random, image: np.ndarray, length: float) -> np.ndarray:
    """Motion blur."""
    radius, angle = max(1, round(length / 2)), rng.gauss(0, 0.8)
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    dx, dy = round(radius * math.cos(angle)), round(radius * math.sin(angle))
    cv2.line(kernel, (radius - dx, radius - dy), (radius + dx, radius + dy), (1.0,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def compressed(image: np.ndarray, quality: int) -> np.ndarray:
    _, data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_UNCHANGED))


def photographed(rng: random.Random, image: np.ndarray, detail: float, contrast: float) -> np.ndarray:
    """Blur, grain and compress, no further than leaves text `detail` pixels high, at this contrast, legible."""
    image, pick = image.astype(np.float32), rng.random()
    if pick < 0.45:
        image = cv2.GaussianBlur(image, (0, 0), 0.3 + detail * 0.06 * rng.random() ** 2)
    elif pick < 0.57 and detail > 11:
        image = smear(rng, image, detail * rng.uniform(0.05, 0.2))
    if rng.random() < 0.12:
        image = image + (image - cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 2))) * rng.uniform(0.5, 1.5)
    if rng.random() < 0.6:
        image = image + noise(rng, image.shape) * (contrast * min(0.13, detail / 120) * rng.random() ** 2)
    image = to_bytes(image)
    if rng.random() < 0.6:
        image = compressed(image, rng.randint(15 if detail > 16 and contrast > 70 else 45, 95))
    return image


def bend(rng: random.Random, ink: np.ndarray, points: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Lay ink along an arc of up to `most` radians. `points` (..., 2) move with it."""
    h, w = ink.shape
    radius = max(w / rng.uniform(0.3, most), 0.8 * h) * rng.choice([1, 1, -1])  # positive arches upwards

    def forward(p: np.ndarray) -> np.ndarray:
        angle, r = (p[..., 0] - w / 2) / radius, radius - (p[..., 1] - h / 2)
        return np.stack([r * np.sin(angle), -r * np.cos(angle)], -1)

    border = forward(np.array([(x, y) for x in (0, w / 2, w) for y in (0, h)]))
    low, size = border.min(0), np.ceil(np.ptp(border, axis=0)).astype(int)
    x = (np.arange(size[0], dtype=np.float32) + np.float32(low[0]))[None] * math.copysign(1, radius)
    y = (np.arange(size[1], dtype=np.float32) + np.float32(low[1]))[:, None] * math.copysign(1, radius)
    source_x = np.arctan2(x, -y) * radius + w / 2
    source_y = h / 2 + radius - np.sqrt(x * x + y * y) * math.copysign(1, radius)
    return cv2.remap(ink, source_x, source_y, cv2.INTER_LINEAR), forward(points) - low


def viewpoint(rng: random.Random, width: float, height: float, turn: float, slant: float) -> np.ndarray:
    """A homography that turns, shears and foreshortens a rectangle about its centre, which it takes to (0, 0)."""
    angle, shear = rng.gauss(0, turn), max(-0.6, min(0.6, rng.gauss(0, slant)))
    cos, sin = math.cos(angle), math.sin(angle)
    rise = max(-0.5, min(0.5, rng.gauss(0, turn * 0.6)))
    depth = (
        rng.uniform(-1, 1) * min(2.5 * slant, 0.6) / width,
        rng.uniform(-1, 1) * min(slant, 0.3) / max(width, height),
    )
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ np.array([[1, shear, 0], [rise, 1, 0], [*depth, 1]])
    return matrix @ np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, 1]])


def project(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points.reshape(1, -1, 2).astype(np.float32), matrix).reshape(points.shape)
