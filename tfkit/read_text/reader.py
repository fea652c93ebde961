"""Images and PDFs in, documents out."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from tfkit.errors import UsageError
from tfkit.media.image import ImageSource, held
from tfkit.media.pages import Sheet, read_pages
from tfkit.media.text import visible
from tfkit.models.finder import CELL
from tfkit.read_text import candidates, geometry, layout, rereading, weights
from tfkit.read_text.alphabet import UNREADABLE
from tfkit.read_text.candidates import Candidate
from tfkit.read_text.finding import find_words
from tfkit.read_text.int8_finder import Int8Finder
from tfkit.read_text.recognition import Recognizer
from tfkit.read_text.result import Document, Line, Page, Word
from tfkit.runtime import catalog
from tfkit.runtime.device import stack_on
from tfkit.runtime.pipeline import Pipeline, finite
from tfkit.runtime.precision import convert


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
        if self.precision == "int8":
            self.finder: nn.Module = Int8Finder(finder)
        else:
            self.finder = convert(finder, self.device, self.precision).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return [reader.encoder, self.finder]

    def _hold(self, source: ImageSource) -> ImageSource:
        return held(source)

    def _split(self, source: ImageSource) -> Iterator[Sheet]:
        return read_pages(source, self._pages)

    def _cost(self, unit: Sheet) -> float:
        return (1 if self._crop else 12) + unit.image.width * unit.image.height / 6000

    def _full_batch(self) -> float:
        return 320 if self.device.type == "cpu" else 2000

    def _maps(self, image: np.ndarray) -> np.ndarray:
        h, w = image.shape[:2]
        if self.device.type != "cpu":  # each new shape costs a GPU's libraries a new plan
            image = cv2.copyMakeBorder(image, 0, -h % 256, 0, -w % 256, cv2.BORDER_REPLICATE)
        return finite(self.finder(stack_on(self.device, [image])))[0, :, : h // CELL, : w // CELL].float().cpu().numpy()

    def _run(self, units: list[Sheet]) -> list[Page]:
        marked = [c for n, sheet in enumerate(units) for c in (self._whole if self._crop else self._find)(n, sheet)]
        by_page: list[list[Candidate]] = [[] for _ in units]
        for candidate in rereading.read(self.recognizer, marked, self._crop):
            by_page[candidate.page].append(candidate)
        return list(map(self._page, units, by_page))

    def _whole(self, n: int, sheet: Sheet) -> list[Candidate]:
        (w, h), grey = sheet.image.size, np.asarray(sheet.image.convert("L"))
        strip = geometry.from_polygon(np.array([(0, 0), (w, 0), (w, h), (0, h)]))
        crop = geometry.fit(grey, 128, max(1, w * 128 // h)) if min(w, h) > 128 else grey
        return [Candidate(n, strip, 1, crop, grey)]

    def _find(self, n: int, sheet: Sheet) -> list[Candidate]:
        image = np.asarray(sheet.image)
        return candidates.on_page(n, cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), *find_words(self._maps, image))

    def _page(self, sheet: Sheet, read: list[Candidate]) -> Page:
        if self._min_confidence is None and not self._crop:
            read = candidates.plausible(read)
        scale, strips, words = np.array(sheet.size, np.float32) / sheet.image.size, [], []
        for candidate in (candidate for candidate in read if candidate.reading.text):
            for text, strip in candidates.each_word(candidate):
                strips.append(strip * scale)
                words.append(Word(visible(text), _outline(strips[-1], sheet.size), round(candidate.merit, 3)))
        blocks = [[list(range(len(words)))]] if self._crop else layout.reading_order(np.array(strips))
        lines = []
        for number, block in enumerate(blocks, start=1):
            for line in block:
                kept = [w for w in _one_script([words[n] for n in line]) if w.confidence >= (self._min_confidence or 0)]
                lines += [Line(tuple(kept), number)] * bool(kept)
        return Page(*sheet.size, tuple(lines), sheet.number, sheet.pages)

    def join(self, parts: list[Page]) -> Document:
        return Document(tuple(parts))


def _one_script(line: list[Word]) -> list[Word]:
    """In a line that is largely another script, short words are likely its look-alikes: Russian "его" reads "ero"."""
    unreadable = sum(UNREADABLE in word.text for word in line)
    if unreadable < 2 or unreadable < len(line) / 3:
        return line
    suspect = [len(word.text) < 6 and any(map(str.isalpha, word.text)) for word in line]
    return [replace(w, confidence=min(w.confidence, 0.3)) if flag else w for w, flag in zip(line, suspect, strict=True)]


def _outline(strip: np.ndarray, size: tuple[int, int]) -> tuple[tuple[float, float], ...]:
    is_straight = np.abs(strip[0, 0] + strip[0, -1] - 2 * strip[0, geometry.POINTS // 2]).max() < 1
    points = geometry.to_polygon(strip[:, [0, -1]] if is_straight else strip).clip(0, size)
    return tuple((round(x, 1), round(y, 1)) for x, y in points.tolist())
