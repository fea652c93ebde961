"""Setting lines of text from cached glyphs, which is some ten times faster than asking FreeType each time."""

import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageFont

EM = 36
"""The size that text is set in before it is scaled."""


class Glyph(NamedTuple):
    ink: np.ndarray
    left: int
    top: int
    advance: float


class Line(NamedTuple):
    ink: np.ndarray
    """Coverage, 0 to 255, two ems high."""
    boxes: list[tuple[int, int, int, int]]
    """Around each word's ink."""
    baseline: int


class Face:
    def __init__(self, path: Path, size: int = EM, smooth: bool = True) -> None:
        self.path, self.size, self.mode = path, size, "L" if smooth else "1"
        self._font: ImageFont.FreeTypeFont | None = None
        self._missing: Glyph | None = None
        self._space = 0.0
        self._glyphs: dict[str, Glyph | None] = {}
        self._small: dict[tuple[int, bool], Face] = {}

    def at(self, size: int, smooth: bool) -> "Face":
        """The same face hinted for a screen."""
        if (size, smooth) not in self._small:
            self._small[size, smooth] = Face(self.path, size, smooth)
        return self._small[size, smooth]

    def _draw(self, character: str) -> Glyph | None:
        if self._font is None:
            self._font = ImageFont.truetype(self.path, self.size, layout_engine=ImageFont.Layout.BASIC)
            self._missing = self._draw("\uffff")
            self._space = min(max(self._font.getlength(" ") / self.size, 0.22), 0.62)
        try:
            mask, (left, top) = self._font.getmask2(character, self.mode, anchor="ls")
        except OSError:  # a broken outline or hinting program
            return None
        ink = np.frombuffer(bytes(mask), np.uint8).reshape(mask.size[::-1])
        rows, columns = np.flatnonzero(ink.any(1)), np.flatnonzero(ink.any(0))
        if not len(rows):
            return None
        ink = ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
        return Glyph(ink, left + int(columns[0]), top + int(rows[0]), self._font.getlength(character, self.mode))

    def glyph(self, character: str) -> Glyph | None:
        """None if the face lacks the character, or draws it out of all proportion."""
        if character not in self._glyphs:
            glyph = self._draw(character)
            if glyph and (
                (self._missing and np.array_equal(glyph.ink, self._missing.ink))
                or glyph.top < -1.3 * self.size
                or glyph.top + len(glyph.ink) > 0.55 * self.size
            ):
                glyph = None
            self._glyphs[character] = glyph
        return self._glyphs[character]

    def has(self, text: str) -> bool:
        return all(character == " " or self.glyph(character) for character in text)

    def set(
        self,
        text: str,
        rng: random.Random,
        tracking: float = 0,
        space: float = 1,
        jitter: float = 0,
        pitch: float = 0,
    ) -> Line:
        """Set text that the face has. A `pitch` gives every character that advance.

        Lengths are in ems, but for `space`, which is in the face's own spaces: a typewriter's are twice a book's.
        """
        size = self.size
        baseline, x = round(1.4 * size), 0.0
        placed, boxes = [], []
        for word in text.split(" "):
            x0 = y0 = 1 << 20
            x1 = y1 = -x0
            for character in word:
                glyph = self.glyph(character)
                assert glyph
                h, w = glyph.ink.shape
                advance = max(pitch * size, w + 1) if pitch else glyph.advance + tracking * size
                left = round(x + ((advance - w) / 2 if pitch else glyph.left))
                top = baseline + glyph.top
                if jitter:
                    top = min(max(top + round(rng.gauss(0, jitter * size)), 0), 2 * size - h)
                placed.append((glyph.ink, left, top))
                x0, y0, x1, y1 = min(x0, left), min(y0, top), max(x1, left + w), max(y1, top + h)
                x += advance
            if word:
                boxes.append((x0, y0, x1, y1))
            x += max(pitch, space * self._space + 2 * max(tracking, 0)) * size
        shift = size // 2 - min(box[0] for box in boxes)
        ink = np.zeros((2 * size + 1, max(box[2] for box in boxes) + shift + size // 2), np.uint8)
        for glyph_ink, left, top in placed:
            window = ink[top : top + len(glyph_ink), left + shift : left + shift + glyph_ink.shape[1]]
            np.maximum(window, glyph_ink, out=window)
        return Line(ink, [(a + shift, b, c + shift, d) for a, b, c, d in boxes], baseline)


def faces_in(folder: Path) -> list[Face]:
    return [Face(path) for path in sorted(folder.rglob("*")) if path.suffix.lower() in (".ttf", ".otf")]
