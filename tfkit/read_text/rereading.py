"""Reading each candidate, and the doubtful ones again: in parts, and turned."""

import collections
import itertools
import math
import re
import statistics
from dataclasses import replace

import numpy as np

from tfkit.read_text import addresses, geometry
from tfkit.read_text.alphabet import UNREADABLE
from tfkit.read_text.candidates import DOUBTFUL, Candidate
from tfkit.read_text.mending import mended, told_from_rules
from tfkit.read_text.recognition import GLANCE, Recognizer

PROMISING = 0.1
"""A turned crop is read with care only if it is this likely at a glance."""
_LETTERS = re.compile(r"[^\W\d_]{3,}[.,!]?")
_BARS = str.maketrans("l|!", "III")


def _read(recognizer: Recognizer, groups: list[list[Candidate]]) -> list[list[Candidate]]:
    readings = iter(recognizer.read([candidate.crop for group in groups for candidate in group]))
    return [[replace(candidate, reading=next(readings)) for candidate in group] for group in groups]


def read(recognizer: Recognizer, candidates: list[Candidate], are_crops: bool) -> list[Candidate]:
    (candidates,) = _read(recognizer, [candidates])
    if not are_crops:
        candidates = list(told_from_rules(_parted(recognizer, mended(candidates), are_crops)))
    upright = set() if are_crops else _upright_lines(candidates)
    turned = [[c.turned(n) for n in _other_turns(c, are_crops) if (c.page, c.line) not in upright] for c in candidates]
    glances = iter(recognizer.read([other.crop for others in turned for other in others], GLANCE))
    turned = _read(
        recognizer, [[other for other in others if next(glances).confidence > PROMISING] for others in turned]
    )
    candidates = [_best_turn(first, others) for first, others in zip(candidates, turned, strict=True)]
    if are_crops:  # only now, since words turned one by one would stay in reverse order
        return _parted(recognizer, candidates, are_crops)
    # Some words read well either way up, so where many had to be turned, the page is upside down.
    counts = collections.Counter(c.page for c in candidates)
    turns = collections.Counter(c.page for c in candidates if c.is_turned)
    inverted = [not c.is_turned and turns[c.page] > max(1, 0.2 * counts[c.page]) for c in candidates]
    turned = _read(recognizer, [[c.turned(2)] if flag else [] for c, flag in zip(candidates, inverted, strict=True)])
    pairs = zip(candidates, turned, strict=True)
    return [other[0] if other and other[0].merit > first.merit - 0.3 else first for first, other in pairs]


def _parted(recognizer: Recognizer, wholes: list[Candidate], are_crops: bool) -> list[Candidate]:
    pairs = zip(wholes, _read(recognizer, [_parts(whole, are_crops) for whole in wholes]), strict=True)
    return [word for whole, each in pairs for word in (each if _suit(each, whole) else [whole])]


def _parts(whole: Candidate, is_crop: bool) -> list[Candidate]:
    """What may be several words, cut at its wide gaps."""
    (h, w), (text, confidence) = whole.crop.shape, whole.reading
    is_single = confidence >= DOUBTFUL or w < 4 * h or addresses.is_one(text)
    if w < 1.3 * h or UNREADABLE in text or (is_crop and " " not in text):
        return []
    spaces, clear = text.count(" "), geometry.clear_gaps(whole.crop)
    if w >= 2 * h and (spaces or not is_single):
        gaps = geometry.ink_gaps(whole.crop)
        usual = statistics.median([b - a for a, b in gaps]) if len(gaps) > 2 * spaces + 1 else 0
        wide = [(a, b) for a, b in gaps if b - a >= max(0.17 * h, 1.5 * usual)]
        if spaces:  # more cuts than the reading has spaces must be beyond doubt
            wide[spaces:] = [(a, b) for a, b in wide[spaces:] if any(a <= c < b and d - c > 0.2 * h for c, d in clear)]
    elif clear and _LETTERS.fullmatch(text):  # however sure the reading, one gap may be as wide as a space
        (a, b), (c, d), *_ = *clear, (0, 0)
        wide = clear[:1] if b - a >= max(0.21 * h, 0.8 * whole.usual_space * h, 1.8 * (d - c)) else []
    else:
        wide = []
    if not wide:
        return []
    length, height, _ = geometry.measure(whole.strip)
    margin = 0 if is_crop else max(0.0, (w - float(length) * h / (1.25 * float(height))) / 2)
    fine, parts = np.stack([geometry.resample(edge, 257) for edge in whole.strip]), []
    for (before, start), (end, after) in itertools.pairwise([(-w, 0), *sorted(wide), (w, 2 * w)]):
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
    if len(parts) == 2 and _LETTERS.fullmatch(whole.reading.text) and together > 0.3:
        return "".join(part.reading.text for part in parts).translate(_BARS) == whole.reading.text.translate(_BARS)
    return together > whole.merit and sum(len(part.reading.text) > 1 for part in parts) > 1


def _upright_lines(candidates: list[Candidate]) -> set[tuple[int, int]]:
    """Those with more sure words than doubtful ones. A short word says little: "no" turned over is "ou"."""
    votes: collections.Counter[tuple[int, int]] = collections.Counter()
    for c in candidates:
        votes[c.page, c.line] += (c.merit > 0.9 and len(c.reading.text) > 3) - (c.merit < DOUBTFUL)
    return {line for line, vote in votes.items() if vote > 0}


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
