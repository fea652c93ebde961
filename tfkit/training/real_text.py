"""Labelled pages and crops, turned into single words for the reader and the finder."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tfkit.read_text import geometry
from tfkit.read_text.alphabet import plain
from tfkit.training import datasets

CONTEXT = 0.3
"""How much of the page is kept around a word, in text heights, so that its margins can vary."""


@dataclass(frozen=True)
class RealPage:
    image: np.ndarray
    strips: np.ndarray
    texts: list[str]
    ignored: list[np.ndarray]
    """Outlines of text that is unreadable, or whose words could not be told apart."""


@dataclass(frozen=True)
class RealCrop:
    image: np.ndarray
    text: str
    context: float = 0
    """Pixels on each side that are not the word."""

    @property
    def size(self) -> tuple[float, float]:
        return self.image.shape[1] - 2 * self.context, self.image.shape[0] - 2 * self.context


def _split_line(grey: np.ndarray, strip: np.ndarray, words: list[str]) -> list[np.ndarray] | None:
    """Cut a line at its widest gaps, if that leaves each word a width that suits its letters."""
    crop = geometry.straighten(grey, strip)
    gaps = sorted(geometry.ink_gaps(crop)[: len(words) - 1])
    if len(gaps) < len(words) - 1:
        return None
    slack = 0.06 * len(crop)
    spans = np.array([0, *(x for a, b in gaps for x in (a + slack, b - slack)), crop.shape[1]]).reshape(-1, 2)
    widths, letters = np.diff(spans)[:, 0], np.array([len(word) for word in words])
    pitch = widths.sum() / letters.sum()
    if (abs(widths / pitch - letters) > 0.7 + 0.12 * letters).any():
        return None
    fine = np.stack([geometry.resample(edge, crop.shape[1] + 1) for edge in strip])
    return [fine[:, np.linspace(a, b, geometry.POINTS).round().astype(int)] for a, b in spans]


def load_pages(folder: Path) -> list[RealPage]:
    labels, loaded = datasets.pages(folder), []
    for page, image in zip(labels, datasets.load_images([page.image for page in labels]), strict=True):
        grey, strips, texts, ignored = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), [], [], []
        for polygon, text in zip(page.polygons, page.texts, strict=True):
            words, found = plain(text or "").split(), None
            if words and len(polygon) >= 4 and len(polygon) % 2 == 0:
                strip = geometry.from_polygon(polygon)
                length, height, (dx, dy) = geometry.measure(strip)
                down_x, down_y = (strip[1] - strip[0]).mean(0)
                clockwise = dx * down_y - dy * down_x > 0.5 * height
                # Letters stacked downwards, or an outline that starts at another corner, fail this.
                if clockwise and height >= 3 and length > 0.16 * height * (len("".join(words)) - 1) + 1:
                    found = [strip] if len(words) == 1 else _split_line(grey, strip, words)
            if found:
                strips += found
                texts += words
            elif len(polygon):
                ignored.append(polygon)
        loaded.append(RealPage(image, np.array(strips, np.float32).reshape(-1, 2, geometry.POINTS, 2), texts, ignored))
    return loaded


def _small(crop: np.ndarray, height: int = 48) -> np.ndarray:
    if len(crop) <= height:
        return crop.copy()
    return geometry.fit(crop, height, max(1, round(crop.shape[1] * height / len(crop))))


def load_crops(folder: Path) -> list[RealCrop]:
    if not datasets.has_pages(folder):
        labels = datasets.texts(folder)
        images = datasets.load_images([path for path, _ in labels], "L")
        crops = [RealCrop(_small(image), plain(text)) for image, (_, text) in zip(images, labels, strict=True)]
        return [crop for crop in crops if len(crop.text) < 3 or crop.size[0] > 0.7 * crop.size[1]]
    crops = []
    for page in load_pages(folder):
        grey = cv2.cvtColor(page.image, cv2.COLOR_RGB2GRAY)
        heights = geometry.measure(page.strips)[1]
        grown = geometry.grow(page.strips, CONTEXT * heights, CONTEXT * heights)
        for strip, wider, height, text in zip(page.strips, grown, heights, page.texts, strict=True):
            image = geometry.straighten(grey, wider)
            crops.append(RealCrop(image, text, min(len(image) * CONTEXT / (1 + 2 * CONTEXT), image.shape[1] / 2 - 1)))
            (x0, y0), (x1, y1) = strip.min((0, 1)).clip(0).astype(int), strip.max((0, 1)).clip(0).astype(int)
            # Curved and slanted words also as a person would box them.
            if 1.4 * height < y1 - y0 < x1 - x0 and strip[0, -1, 0] > strip[0, 0, 0] and grey[y0:y1, x0:x1].size:
                crops.append(RealCrop(_small(grey[y0:y1, x0:x1]), text))
    return crops
