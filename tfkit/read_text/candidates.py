"""From what the finder marked to words: reading each mark, parting merged words, and finding their way up."""

import collections
import itertools
import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfkit.read_text import geometry, layout
from tfkit.read_text.alphabet import UNREADABLE
from tfkit.read_text.recognition import Reading, Recognizer

DOUBTFUL = 0.5
"""A reading less likely than this is tried again in parts, and turned."""
PLAUSIBLE = (0.65, 0.82, 0.88), (0.85, 0.3, 0.0)
"""The less sure the finder was of a word, the surer its reading must be: some of its scores, and their bars."""
PLAUSIBLE_IN_PRINT, PRINT_FROM = 0.15, 20
"""The bar on a page that has this many plausible words, where a mark is seldom anything but text."""
MARGIN = 0.14, 0.1
"""Kept around a found word, past its ends and its sides, in text heights."""


@dataclass(frozen=True)
class Candidate:
    page: int
    strip: np.ndarray
    """Where the word is. The crop has a margin around it."""
    score: float
    """How sure the finder was. 0 for ink between two words that it passed over."""
    crop: np.ndarray
    reading: Reading = Reading("", 0)  # noqa: RUF009
    is_turned: bool = False

    @property
    def merit(self) -> float:
        """However sure the model is that it cannot read a word, the word has not been read."""
        return 0 if UNREADABLE in self.reading.text or not self.reading.text else self.reading.confidence

    def turned(self, quarters: int) -> "Candidate":
        strip, crop = geometry.turned(self.strip, quarters), np.rot90(self.crop, quarters).copy()
        return replace(self, strip=strip, crop=crop, is_turned=True)


def on_page(page: int, grey: np.ndarray, strips: np.ndarray, scores: np.ndarray) -> list[Candidate]:
    """A crop for each word that was found, and for any ink in a wide space between two: the finder can miss "a"."""
    heights = geometry.measure(strips)[1]
    grown = geometry.grow(strips, MARGIN[0] * heights + 0.5, MARGIN[1] * heights + 0.5)
    found = [
        Candidate(page, strips[n], float(scores[n]), geometry.straighten(grey, grown[n])) for n in range(len(strips))
    ]
    chains = layout.link(strips, 2) if len(strips) > 1 else []
    for a, b in (pair for chain in chains for pair in itertools.pairwise(chain)):
        space = np.linspace(grown[a, :, -1], grown[b, :, 0], geometry.POINTS, axis=1)
        if np.dot(space[0, -1] - space[0, 0], geometry.measure(strips[a])[2]) > 0.35 * heights[a]:
            crop = geometry.straighten(grey, space)
            h, w = crop.shape
            if np.ptp(crop[h // 3 : 2 * h // 3 + 1, w // 3 : 2 * w // 3 + 1]) > 0.5 * np.ptp(found[a].crop):
                found.append(Candidate(page, space, 0, crop))
    return found


def _is_missed_word(candidate: Candidate) -> bool:
    """A table's rule between two words would pass for a thin letter."""
    return candidate.merit > 0.9 and bool(re.fullmatch(r"[^\W_Iil1]{1,3}|&", candidate.reading.text))


def _read(recognizer: Recognizer, groups: list[list[Candidate]]) -> list[list[Candidate]]:
    readings = iter(recognizer.read([candidate.crop for group in groups for candidate in group]))
    return [[replace(candidate, reading=next(readings)) for candidate in group] for group in groups]


def read(recognizer: Recognizer, candidates: list[Candidate], are_crops: bool) -> list[Candidate]:
    (candidates,) = _read(recognizer, [candidates])
    if not are_crops:
        candidates = [c for c in candidates if c.score or _is_missed_word(c)]
        parted = zip(candidates, _read(recognizer, [_parts(whole) for whole in candidates]), strict=True)
        candidates = [word for whole, parts in parted for word in (parts if _suit(parts, whole) else [whole])]
    turned = _read(recognizer, [[c.turned(quarters) for quarters in _other_turns(c, are_crops)] for c in candidates])
    candidates = [_best_turn(first, others) for first, others in zip(candidates, turned, strict=True)]
    if are_crops:
        return candidates
    # Some words read well either way up, so where many had to be turned, the page is upside down.
    counts = collections.Counter(c.page for c in candidates)
    turns = collections.Counter(c.page for c in candidates if c.is_turned)
    inverted = [not c.is_turned and turns[c.page] > max(1, 0.2 * counts[c.page]) for c in candidates]
    turned = _read(recognizer, [[c.turned(2)] if flag else [] for c, flag in zip(candidates, inverted, strict=True)])
    pairs = zip(candidates, turned, strict=True)
    return [other[0] if other and other[0].merit > first.merit - 0.3 else first for first, other in pairs]


def _parts(whole: Candidate) -> list[Candidate]:
    """What may be several words that the finder ran together, cut at its wide gaps."""
    (h, w), (text, confidence) = whole.crop.shape, whole.reading
    if w < 2 * h or UNREADABLE in text or (" " not in text and (confidence >= DOUBTFUL or w < 4 * h)):
        return []
    gaps = geometry.ink_gaps(whole.crop)
    usual = statistics.median([b - a for a, b in gaps]) if len(gaps) > 2 * text.count(" ") + 1 else 0
    wide = sorted((a, b) for a, b in gaps if b - a >= max(0.17 * h, 1.5 * usual))
    length, height, _ = geometry.measure(whole.strip)
    margin = max(0.0, (w - float(length) * h / (1.25 * float(height))) / 2)
    fine, parts = np.stack([geometry.resample(edge, 257) for edge in whole.strip]), []
    for (before, start), (end, after) in itertools.pairwise([(-w, 0), *wide, (w, 2 * w)]) if wide else []:
        shares = ((np.linspace(start, end, geometry.POINTS) - margin) / max(1, w - 2 * margin)).clip(0, 1)
        crop = whole.crop[:, max(0, start - min(start - before, h // 6)) : end + min(after - end, h // 6)]
        parts.append(replace(whole, strip=fine[:, np.rint(256 * shares).astype(int)], crop=crop))
    return parts


def _suit(parts: list[Candidate], whole: Candidate) -> bool:
    """Parts are cut at widely spaced letters too, so those of a reading with no space must be clearly better."""
    together = math.prod(part.merit for part in parts) if parts else 0
    if " " in whole.reading.text:
        spaces = sum(1 + part.reading.text.count(" ") for part in parts) - 1
        return together > (0.5 if spaces == whole.reading.text.count(" ") else 1) * whole.merit
    return together > whole.merit and sum(len(part.reading.text) > 1 for part in parts) > 1


def _other_turns(candidate: Candidate, is_crop: bool) -> tuple[int, ...]:
    """Quarter turns anticlockwise that might suit it better."""
    h, w = candidate.crop.shape
    if is_crop and h > 1.4 * w and (len(candidate.reading.text) != 1 or candidate.merit < 0.9):
        return 1, 3
    return (2,) if candidate.merit < DOUBTFUL and w > 1.5 * h else ()


def _best_turn(first: Candidate, others: list[Candidate]) -> Candidate:
    # Another script upside down can pass for a few Latin letters.
    bar = 0.9 if UNREADABLE in first.reading.text else max(first.merit + 0.3, DOUBTFUL)
    return max((other for other in others if other.merit > bar), key=lambda other: other.merit, default=first)


def plausible(candidates: list[Candidate]) -> list[Candidate]:
    """Those of one page's that are text, rather than a pattern that looks like some."""
    candidates = [c for c in candidates if c.reading.text]
    passes = [bool(c.reading.confidence >= np.interp(c.score, *PLAUSIBLE)) for c in candidates]
    least = PLAUSIBLE_IN_PRINT if sum(passes) >= PRINT_FROM else math.inf
    kept = [c for c, passed in zip(candidates, passes, strict=True) if passed or c.reading.confidence >= least]
    if any(c.merit >= DOUBTFUL and sum(map(str.isalnum, c.reading.text)) > 1 for c in kept):
        return kept
    # With no word to keep it company, a ring or a dot is more often an eye than a letter.
    return [c for c in kept if c.score >= 0.85 and (c.merit == 0 or any(map(str.isalnum, c.reading.text)))]


def each_word(candidate: Candidate) -> Iterator[tuple[str, np.ndarray]]:
    """Where a crop still holds several words, each gets the share of it that its letters have of the text."""
    text = candidate.reading.text
    if " " not in text:
        yield text, candidate.strip
        return
    fine, start = np.stack([geometry.resample(edge, 4 * len(text) + 1) for edge in candidate.strip]), 0
    for word in text.split(" "):
        yield word, fine[:, 4 * start : 4 * (start + len(word)) + 1 : len(word)]
        start += len(word) + 1
