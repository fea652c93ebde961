"""Images and PDFs in, documents out."""

import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from tfkit.errors import UsageError
from tfkit.media.image import ImageSource
from tfkit.media.pages import Sheet, read_pages
from tfkit.media.text import visible
from tfkit.models.finder import CELL
from tfkit.read_text import geometry, layout, weights
from tfkit.read_text.alphabet import UNREADABLE
from tfkit.read_text.finding import Found, find_words
from tfkit.read_text.recognition import Reading, Recognizer
from tfkit.read_text.result import Document, Line, Page, Word
from tfkit.runtime import catalog
from tfkit.runtime.device import stack_on
from tfkit.runtime.pipeline import Pipeline, finite
from tfkit.runtime.precision import convert

MARGIN = 0.14, 0.1
"""Kept around a found word, past its ends and its sides, in text heights."""
DOUBTFUL = 0.5
"""A reading less likely than this is tried again with the crop turned."""
PLAUSIBLE = (0.65, 0.85), (0.85, 0.2)
"""By default, the less sure the finder was of a word, the surer its reading must be: its scores, and their bars."""


class TextReader(Pipeline[ImageSource, Sheet, Page, Document]):
    """Optical character recognition. Call it on a path, a file's bytes, a PIL image or an RGB array."""

    task = "read-text"

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str = "auto",
        *,
        crop: bool = False,
        pages: Collection[int] | None = None,
        min_confidence: float | None = None,
        allow: str | None = None,
        finder: str | os.PathLike[str] | None = None,
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise UsageError("min_confidence is from 0 to 1")
        self._crop, self._pages = crop, None if pages is None else set(pages)
        self._min_confidence, self._allow, self._finder_name = min_confidence, allow, finder
        super().__init__(model, device, precision, batch_size=batch_size, threads=threads)

    def _load(self, path: Path) -> list[nn.Module]:
        reader, alphabet = weights.load_reader(path)
        self.recognizer = Recognizer(convert(reader, self.device, self.precision), alphabet, self.device, self._allow)
        if self._crop:
            return [reader.encoder]
        finder = weights.load_finder(catalog.locate(self._finder_name, "find-text"))
        self.finder = convert(finder, self.device, self.precision).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return [reader.encoder, self.finder]

    def _split(self, source: ImageSource) -> Iterator[Sheet]:
        return read_pages(source, self._pages)

    def _cost(self, unit: Sheet) -> float:
        return (1 if self._crop else 12) + unit.image.width * unit.image.height / 6000

    def _full_batch(self) -> float:
        return 160 if self.device.type == "cpu" else 2000

    def _maps(self, image: np.ndarray) -> np.ndarray:
        h, w = image.shape[:2]
        if self.device.type != "cpu":  # each new shape costs a GPU's libraries a new plan
            image = cv2.copyMakeBorder(image, 0, -h % 256, 0, -w % 256, cv2.BORDER_REPLICATE)
        return finite(self.finder(stack_on(self.device, [image])))[0, :, : h // CELL, : w // CELL].float().cpu().numpy()

    def _run(self, units: list[Sheet]) -> list[Page]:
        found, cut = zip(*map(self._whole if self._crop else self._find, units), strict=True)
        crops = [crop for page in cut for crop in page]
        pages = [range(*ends) for ends in itertools.pairwise(itertools.accumulate(map(len, cut), initial=0))]
        readings, turns = self.recognizer.read(crops), [0] * len(crops)

        def turned(asked: list[tuple[int, int]]) -> dict[tuple[int, int], Reading]:
            return dict(zip(asked, self.recognizer.read([np.rot90(crops[n], k).copy() for n, k in asked]), strict=True))

        others = turned([(n, k) for n, crop in enumerate(crops) for k in self._other_turns(crop, readings[n])])
        for (n, k), reading in others.items():
            if _merit(reading) > max(_merit(readings[n]) + 0.3 * (not turns[n]), DOUBTFUL):
                readings[n], turns[n] = reading, k
        # Some words read well either way up, so where many had to be turned, the page is upside down.
        inverted = [page for page in pages if sum(turns[n] == 2 for n in page) > max(1, 0.2 * len(page))]
        for (n, k), reading in turned([(n, 2) for page in inverted for n in page if not turns[n]]).items():
            if _merit(reading) > _merit(readings[n]) - 0.3:
                readings[n], turns[n] = reading, k
        return [
            self._page(sheet, words, [(readings[n], turns[n]) for n in page])
            for sheet, words, page in zip(units, found, pages, strict=True)
        ]

    def _whole(self, sheet: Sheet) -> tuple[Found, list[np.ndarray]]:
        w, h = sheet.image.size
        strip = geometry.from_polygon(np.array([(0, 0), (w, 0), (w, h), (0, h)]))
        grey = np.asarray(sheet.image.convert("L"))
        return Found(strip[None], np.ones(1)), [
            geometry.fit(grey, 128, max(1, w * 128 // h)) if min(w, h) > 128 else grey
        ]

    def _find(self, sheet: Sheet) -> tuple[Found, list[np.ndarray]]:
        image = np.asarray(sheet.image)
        found, grey = find_words(self._maps, image), cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        heights = geometry.measure(found.strips)[1]
        grown = geometry.grow(found.strips, MARGIN[0] * heights + 0.5, MARGIN[1] * heights + 0.5)
        return found, [geometry.straighten(grey, strip) for strip in grown]

    def _other_turns(self, crop: np.ndarray, reading: Reading) -> tuple[int, ...]:
        """Quarter turns anticlockwise that might suit a crop better."""
        h, w = crop.shape
        if self._crop and h > 1.4 * w and (len(reading.text) != 1 or _merit(reading) < 0.9):
            return 1, 3
        return (2,) if _merit(reading) < DOUBTFUL and w > 1.5 * h else ()

    def _keeps(self, reading: Reading, score: float) -> bool:
        if self._min_confidence is not None:
            return bool(reading.text) and _merit(reading) >= self._min_confidence
        if self._crop or not reading.text:
            return bool(reading.text)
        return bool(reading.confidence >= np.interp(score, *PLAUSIBLE))

    def _page(self, sheet: Sheet, found: Found, read: list[tuple[Reading, int]]) -> Page:
        strips, words = [], []
        for strip, score, (reading, turn) in zip(found.strips, found.scores, read, strict=True):
            if self._keeps(reading, score):
                strip = strip * np.array(sheet.size, np.float32) / sheet.image.size
                for text, part in _each_word(reading.text, geometry.turned(strip, turn)):
                    strips.append(part)
                    words.append(Word(visible(text), _outline(part, sheet.size), round(_merit(reading), 3)))
        blocks = [[list(range(len(words)))]] if self._crop and words else layout.reading_order(np.array(strips))
        lines = (Line(tuple(words[n] for n in line), b) for b, block in enumerate(blocks, start=1) for line in block)
        return Page(*sheet.size, tuple(lines), sheet.number, sheet.pages)

    def join(self, parts: list[Page]) -> Document:
        return Document(tuple(parts))


def _merit(reading: Reading) -> float:
    """However sure the model is that it cannot read a word, the word has not been read."""
    return 0 if UNREADABLE in reading.text or not reading.text else reading.confidence


def _each_word(text: str, strip: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Where one crop held several words, each gets the share of it that its letters have of the text."""
    if " " not in text:
        yield text, strip
        return
    fine, start = np.stack([geometry.resample(edge, 4 * len(text) + 1) for edge in strip]), 0
    for word in text.split(" "):
        yield word, fine[:, 4 * start : 4 * (start + len(word)) + 1 : len(word)]
        start += len(word) + 1


def _outline(strip: np.ndarray, size: tuple[int, int]) -> tuple[tuple[float, float], ...]:
    is_straight = np.abs(strip[0, 0] + strip[0, -1] - 2 * strip[0, geometry.POINTS // 2]).max() < 1
    points = geometry.to_polygon(strip[:, [0, -1]] if is_straight else strip).clip(0, size)
    return tuple((round(x, 1), round(y, 1)) for x, y in points.tolist())
