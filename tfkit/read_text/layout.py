"""Reading order: words into phrases, phrases into columns, and what is left into rows.

Points are complex numbers here, in a frame turned so that the page's text runs left to right.
"""

import bisect
import collections
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfkit.read_text.geometry import measure

WORD_GAP, GUTTER = 1.15, 0.8
"""In text heights: the widest space in a phrase, and the narrowest between columns."""


@dataclass(frozen=True)
class Phrase:
    words: list[int]
    left: float
    right: float
    middle: float
    height: float
    level: bool
    """Whether it runs the way that the page does."""


def _middles(strips: np.ndarray) -> np.ndarray:
    return (strips[..., 0] + 1j * strips[..., 1]).mean(1).astype(complex)


def link(strips: np.ndarray, widest: float) -> list[list[int]]:
    """Chains of words, each starting at most `widest` text heights after the last one ends. Nearest pairs go first."""
    heights, (starts, ends) = measure(strips)[1].clip(1), _middles(strips).T[[0, -1]]
    directions = (ends - starts + 1e-6) / abs(ends - starts + 1e-6)
    cell = 2 * float(np.median(heights))
    grid = collections.defaultdict(list)
    for n, start in enumerate(starts.tolist()):
        grid[start.real // cell, start.imag // cell].append(n)
    pairs = []
    start_of, height_of, direction_of = starts.tolist(), heights.tolist(), directions.tolist()
    for a, end in enumerate(ends.tolist()):
        reach = min(12, int(1.4 * widest * height_of[a] / cell) + 1)
        for dx, dy in itertools.product(range(-reach, reach + 1), repeat=2):
            for b in grid.get((end.real // cell + dx, end.imag // cell + dy), ()):
                low, high = sorted((height_of[a], height_of[b]))
                step = (start_of[b] - end) / direction_of[a] / high
                agrees = (direction_of[b] / direction_of[a]).real > 0.7 and high < 3 * low
                if a != b and agrees and -0.5 < step.real < widest and abs(step.imag) < 0.45:
                    advance = ((start_of[b] - start_of[a]) / direction_of[a]).real
                    pairs += [(max(step.real, 0) + 2 * abs(step.imag), a, b)] * (advance > 0)
    after: dict[int, int] = {}
    followers: set[int] = set()
    for _, a, b in sorted(pairs):
        if a not in after and b not in followers:
            after[a] = b
            followers.add(b)
    chains, seen = [], set()
    for n in sorted(range(len(starts)), key=followers.__contains__):  # a ring of words has no first one
        chain: list[int] = []
        while n not in seen and n >= 0:
            seen.add(n)
            chain.append(n)
            n = after.get(n, -1)
        chains += [chain] * bool(chain)
    return chains


def _phrases(strips: np.ndarray) -> list[Phrase]:
    heights, middles, chains = measure(strips)[1], _middles(strips), link(strips, WORD_GAP)
    starts, ends = middles[:, 0], middles[:, -1]
    # The page's tilt is the median of its phrases', which are longer than its words and so truer.
    chords = np.array([ends[chain[-1]] - starts[chain[0]] for chain in chains]) + 1e-6
    rough = max((1, 1j, -1, -1j), key=lambda axis: np.maximum((chords / axis).real, 0).sum())
    angles = np.angle(chords / rough)
    order = np.argsort(angles)
    weights = (abs(chords) * (abs(angles) < 0.8) + 1e-9)[order].cumsum()
    turn = rough * np.exp(1j * angles[order][np.searchsorted(weights, weights[-1] / 2)])
    middles, phrases = middles / turn, []
    for chain, chord in zip(chains, chords / turn, strict=True):
        points, height = middles[chain], float(np.median(heights[chain]))
        level = bool(chord.real > 0.7 * abs(chord))
        phrases.append(Phrase(chain, points.real.min(), points.real.max(), points.imag.mean(), height, level))
    return phrases


def _rows(phrases: list[Phrase]) -> list[list[Phrase]]:
    rows: list[list[Phrase]] = []
    for phrase in sorted(phrases, key=lambda phrase: phrase.middle):
        row = rows[-1] if rows else []
        at = bisect.bisect(row, phrase.left, key=lambda other: other.left)
        beside = row[max(0, at - 1) : at + 1]
        if beside and all(_in_line(phrase, other) for other in beside):
            row.insert(at, phrase)
        else:
            rows.append([phrase])
    return rows


def _in_line(a: Phrase, b: Phrase) -> bool:
    low, high = sorted((a.height, b.height))
    apart = min(a.right, b.right) - max(a.left, b.left) < 0.6 * low
    return a.level and b.level and apart and high < 3 * low and abs(a.middle - b.middle) < 0.55 * high


def _merged(spans: list[tuple[float, float]], gap: float) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for left, right in sorted(spans):
        if merged and left - merged[-1][1] < gap:
            merged[-1] = merged[-1][0], max(right, merged[-1][1])
        else:
            merged.append((left, right))
    return merged


def _is_prose(phrases: list[Phrase], width: float) -> bool:
    """Running text fills its column with several words a line. A table's or a receipt's cells do not."""
    rows = _rows(phrases)
    words = statistics.median(sum(len(phrase.words) for phrase in row) for row in rows)
    full = sum(sum(phrase.right - phrase.left for phrase in row) > 0.7 * width for row in rows)
    return len(rows) >= 3 and words >= 3 and full >= 0.5 * len(rows) and width > 8 * phrases[0].height


def _blocks(phrases: list[Phrase], depth: int = 0) -> Iterator[list[list[Phrase]]]:
    """Take rows for as long as a gutter runs through them all; such a run is columns if they hold prose."""
    gap = GUTTER * statistics.median(phrase.height for phrase in phrases)
    runs: list[tuple[list[list[Phrase]], list[tuple[float, float]]]] = []
    for row in _rows(phrases):
        own = [(phrase.left, phrase.right) for phrase in row]
        spans = _merged(own + runs[-1][1], gap) if runs else []
        if len(spans) > 1:
            runs[-1][0].append(row)
            runs[-1] = runs[-1][0], spans
        else:
            runs.append(([row], _merged(own, gap)))
    plain: list[list[Phrase]] = []
    for rows, spans in runs:
        columns: list[list[Phrase]] = [[] for _ in spans]
        for phrase in itertools.chain(*rows):
            columns[bisect.bisect(spans, phrase.left, key=lambda span: span[0]) - 1].append(phrase)
        prose = [_is_prose(column, right - left) for column, (left, right) in zip(columns, spans, strict=True)]
        if sum(prose) < 2 or depth > 3:
            plain += rows
            continue
        yield from [plain] * bool(plain)
        plain = []
        # Narrow strips, such as line numbers or bullets, stay with the column that follows them.
        cuts = [n + 1 for n, is_prose in enumerate(prose) if is_prose][:-1]
        for first, last in itertools.pairwise([0, *cuts, len(columns)]):
            yield from _blocks(list(itertools.chain(*columns[first:last])), depth + 1)
    yield from [plain] * bool(plain)


def reading_order(strips: np.ndarray) -> list[list[list[int]]]:
    """Blocks of lines of indices into `strips`."""
    if not len(strips):
        return []
    return [[[n for phrase in row for n in phrase.words] for row in block] for block in _blocks(_phrases(strips))]
