"""What a word's own crop cannot settle: whether a bar is "I", and which gaps are spaces."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfkit.read_text import addresses, geometry
from tfkit.read_text.candidates import Candidate, margins
from tfkit.read_text.recognition import Reading


def _is_missed_word(candidate: Candidate) -> bool:
    """A table's rule between two words would pass for a thin letter."""
    return candidate.merit > 0.9 and bool(re.fullmatch(r"[^\W_Iil1]{1,3}|&", candidate.reading.text))


def _foot(candidate: Candidate) -> np.ndarray:
    """The middle of its baseline, on the page."""
    (top, bottom), height = candidate.strip[:, geometry.POINTS // 2], geometry.measure(candidate.strip)[1]
    margin = margins(height)[1] / height if candidate.score else 0
    return top + (bottom - top) * (geometry.baseline(candidate.crop) * (1 + 2 * margin) - margin)


def _stands_beside(bar: Candidate, word: Candidate) -> bool:
    length, height, (dx, dy) = geometry.measure(word.strip)
    x, y = _foot(bar) - _foot(word)
    is_near = word.page == bar.page and abs(x * dx + y * dy) < length / 2 + height
    return bool(is_near and word.reading.text[:2].isalpha() and abs(y * dx - x * dy) < 0.12 * height)


def _told_from_rules(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Alone, "I" is a bar like any other. It differs from a rule or "|" in standing on its neighbour's baseline."""
    for n, bar in enumerate(candidates):
        if bar.reading.text in ("|", "I") and bar.merit > 0.3:
            neighbours = candidates[max(0, n - 1) : n] + candidates[n + 1 : n + 2]
            if word := next((word for word in neighbours if _stands_beside(bar, word)), None):
                bar = replace(bar, score=max(bar.score, word.score), reading=bar.reading._replace(text="I"))
        yield bar


def spaced(candidate: Candidate) -> Candidate:
    """The finder can take "I can" for one word, whose first gap is then much its widest."""
    text = candidate.reading.text
    gaps = geometry.ink_gaps(candidate.crop) if text[:1] == "I" and text[1:].islower() else []
    widths = [b - a for a, b in gaps]
    if len(gaps) < 2 or gaps[0] != min(gaps) or widths[0] < max(0.26 * len(candidate.crop), 2 * widths[1]):
        return candidate
    is_thin = gaps[0][0] < 0.45 * len(candidate.crop)
    return replace(candidate, reading=candidate.reading._replace(text=f"I {text[1:]}")) if is_thin else candidate


def _mend_addresses(candidates: list[Candidate]) -> Iterator[Candidate]:
    runs: list[list[Candidate]] = []
    for candidate in candidates:
        if not (candidate.is_close and candidate.reading.text and runs[-1][-1].reading.text):
            runs.append([])
        runs[-1].append(candidate)
    for run in runs:
        if len(run) == 1 and " " not in run[0].reading.text:
            yield run[0]
            continue
        for parts in ([run[n] for n in group] for group in addresses.groups([c.reading.text for c in run])):
            text = addresses.closed_up(addresses.joined([part.reading.text for part in parts]))
            whole = replace(parts[0], reading=Reading(text, math.prod(part.reading.confidence for part in parts)))
            if len(parts) > 1:
                edges = np.concatenate([part.strip for part in parts], 1)
                strip = np.stack([geometry.resample(edge) for edge in edges]).astype(np.float32)
                h = len(whole.crop)
                crop = np.hstack([geometry.fit(p.crop, h, max(1, p.crop.shape[1] * h // len(p.crop))) for p in parts])
                whole = replace(whole, strip=strip, crop=crop)
            yield whole


def mended(candidates: list[Candidate]) -> list[Candidate]:
    """Those of whole pages, in the order that `on_page` gave them, once they have been read."""
    return list(_mend_addresses([c for c in _told_from_rules(candidates) if c.score or _is_missed_word(c)]))
