"""What a word's own crop cannot settle: whether a bar is "I", "|" or a rule, and which gaps are spaces."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfkit.read_text import addresses, geometry, marks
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


def told_from_rules(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Alone, "I" is a bar like any other. It differs from a rule or "|" in standing on its neighbour's baseline."""
    for n, bar in enumerate(candidates):
        if bar.reading.text in ("|", "I") and bar.merit > 0.3:
            neighbours = candidates[max(0, n - 1) : n] + candidates[n + 1 : n + 2]
            if word := next((word for word in neighbours if _stands_beside(bar, word)), None):
                bar = replace(bar, score=max(bar.score, word.score), reading=bar.reading._replace(text="I"))
            elif bar.reading.text == "|" and not bar.score and marks.has_pipe(bar.grey, bar.strip):
                bar = replace(bar, score=neighbours[0].score)
        yield bar


def _is_underscored(before: Candidate, after: Candidate) -> bool:
    space = np.stack([before.strip[:, -1], after.strip[:, 0]], 1)
    length, height, _ = geometry.measure(space)
    return before.line == after.line and bool(length < 0.8 * height) and marks.has_underscore(before.grey, space)


def _runs(candidates: list[Candidate]) -> list[list[Candidate]]:
    """Neighbours with no sure space between them."""
    runs: list[list[Candidate]] = []
    for candidate in candidates:
        text, last = candidate.reading.text, runs[-1][-1] if runs else candidate
        follows = bool(runs and last.page == candidate.page and text and last.reading.text)
        in_address = follows and any(addresses.is_one(part.reading.text) for part in runs[-1][-20:])
        if in_address and _is_underscored(last, candidate):
            candidate = replace(candidate, reading=candidate.reading._replace(text="_" + text.removeprefix("_")))
        elif not (follows and candidate.is_close):
            runs.append([])
        runs[-1].append(candidate)
    return runs


def _mend_addresses(candidates: list[Candidate]) -> Iterator[Candidate]:
    for run in _runs(candidates):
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
    return list(_mend_addresses([c for c in told_from_rules(candidates) if c.score or _is_missed_word(c)]))
