"""What the finder marked: a crop of each mark, and which of them, once read, are words."""

import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfkit.read_text import geometry, layout
from tfkit.read_text.alphabet import UNREADABLE
from tfkit.read_text.finding import LIKELY
from tfkit.read_text.recognition import Reading

DOUBTFUL = 0.5
"""A reading less likely than this is tried again in parts, and turned."""
PLAUSIBLE = (0.65, 0.82, 0.88), (0.85, 0.3, 0.0)
"""The less sure the finder was of a word, the surer its reading must be: some of its scores, and their bars."""
PLAUSIBLE_IN_PRINT, PRINT_FROM = 0.15, 20
"""The bar on a page that has this many plausible words, where a mark is seldom anything but text."""
MARGIN = 0.14, 0.1
"""Kept around a found word, past its ends and its sides, in text heights."""
NARROW = 0.08
"""A gap may be no space if it is this many text heights narrower than is usual on its page."""


@dataclass(frozen=True)
class Candidate:
    page: int
    strip: np.ndarray
    """Where the word is. The crop has a margin around it."""
    score: float
    """How sure the finder was. 0 for ink between two words that it passed over."""
    crop: np.ndarray
    grey: np.ndarray
    """The whole page."""
    line: int = 0
    """Candidates of a page that follow one another share this."""
    usual_space: float = math.inf
    """Between the words of its page, in text heights."""
    reading: Reading = Reading("", 0)  # noqa: RUF009
    is_turned: bool = False
    is_close: bool = False
    """Whether it follows the candidate before it across a narrow gap."""

    @property
    def merit(self) -> float:
        """However sure the model is that it cannot read a word, the word has not been read."""
        return 0 if UNREADABLE in self.reading.text or not self.reading.text else self.reading.confidence

    def turned(self, quarters: int) -> "Candidate":
        strip, crop = geometry.turned(self.strip, quarters), np.rot90(self.crop, quarters).copy()
        return replace(self, strip=strip, crop=crop, is_turned=True)


def margins(heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In pixels."""
    return MARGIN[0] * heights + 0.5, MARGIN[1] * heights + 0.5


def on_page(page: int, grey: np.ndarray, strips: np.ndarray, scores: np.ndarray) -> list[Candidate]:
    """A crop for each word that was found, and for any ink in a wide space between two: the finder can miss "a"."""
    if not len(strips):
        return []
    _, heights, directions = geometry.measure(strips)
    grown = geometry.grow(strips, *margins(heights))

    def between(outlines: np.ndarray, a: int, b: int) -> float:
        return float(np.dot((outlines[b, :, 0] - outlines[a, :, -1]).mean(0), directions[a]) / heights[a])

    chains = layout.link(strips, 2)
    for chain in chains:  # a faint mark that overlaps the word before it is misplaced; the gap holds its ink
        for a, b in list(itertools.pairwise(chain[:-1])):
            if scores[b] < LIKELY and between(strips, a, b) < 0:
                chain.remove(b)
    gaps = {b: (a, between(grown, a, b)) for chain in chains for a, b in itertools.pairwise(chain)}
    narrow = min(0, statistics.median([gap for _, gap in gaps.values()] if len(gaps) > 5 else [0]) - NARROW)
    spaces = sorted(between(strips, a, b) for b, (a, _) in gaps.items())
    usual_space = spaces[len(spaces) // 3] if spaces else math.inf  # the wider ones may hide a word
    found: list[Candidate] = []
    for line, b in ((n, b) for n, chain in enumerate(chains) for b in chain):
        a, gap = gaps.get(b, (b, math.inf))
        if a != b and gap > 0.3:
            space = np.linspace(grown[a, :, -1], grown[b, :, 0], geometry.POINTS, axis=1)
            crop = geometry.straighten(grey, space)
            h, w = crop.shape
            if np.ptp(crop[h // 3 : 2 * h // 3 + 1, w // 3 : 2 * w // 3 + 1]) > 0.5 * np.ptp(found[-1].crop):
                found.append(Candidate(page, space, 0, crop, grey, line))
        crop = geometry.straighten(grey, grown[b])
        found.append(Candidate(page, strips[b], float(scores[b]), crop, grey, line, usual_space, is_close=gap < narrow))
    return found


def plausible(candidates: list[Candidate]) -> list[Candidate]:
    """Those of one page's that are text, rather than a pattern that looks like some."""
    candidates = [c for c in candidates if c.reading.text]
    passes = [bool(c.reading.confidence >= np.interp(c.score, *PLAUSIBLE)) for c in candidates]
    least = PLAUSIBLE_IN_PRINT if sum(passes) >= PRINT_FROM else math.inf
    kept = [c for c, passed in zip(candidates, passes, strict=True) if passed or c.reading.confidence >= least]
    if least == math.inf:  # in a photo, unsure punctuation on a line of its own is a speck
        lines = {c.line for c in kept if c.merit == 0 or c.merit > 0.9 or any(map(str.isalnum, c.reading.text))}
        kept = [c for c in kept if c.line in lines]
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
