"""What was said, and putting windows' words together into sentences."""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_SENTENCE_END = re.compile(r"""[.?!;…]["')»”]*$""")
_ABBREVIATION = re.compile(r"(mr|mrs|ms|dr|prof|st|vs|hr|fr|sr|sra|mme|e\.g|i\.e|z\.b|\w)\.", re.IGNORECASE)
_PAUSE, _LONGEST = 1.2, 30.0


@dataclass(frozen=True)
class Word:
    text: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Segment:
    """A sentence, or what was said between two pauses."""

    words: tuple[Word, ...]
    channel: int | None = None
    """Counted from 1, if the channels were transcribed apart."""

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]
    duration: float

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def to_dict(self) -> dict[str, Any]:
        segments = [
            {"start": s.start, "end": s.end, "text": s.text, "words": [vars(word) for word in s.words]}
            | ({"channel": s.channel} if s.channel else {})
            for s in self.segments
        ]
        return {"text": self.text, "duration": self.duration, "segments": segments}


@dataclass(frozen=True)
class Heard:
    """One window's words. Those past `end`, or before the last window's, were heard only as context."""

    words: list[Word]
    end: float
    channel: int | None = None
    length: float | None = None


def stitch(windows: Iterable[Heard]) -> Iterator[Word]:
    """One channel's words, each once.

    Two windows place a word near their seam a little differently, so the later does not start at
    the seam but after the last word that the earlier gave.
    """
    last = None
    for window in windows:
        for word in window.words[_resume(window.words, last) if last else 0 :]:
            if word.start >= window.end:
                break
            start = max(word.start, last.end) if last else word.start
            last = Word(word.text, round(start, 3), round(max(word.end, start + 0.01), 3), word.confidence)
            yield last


def _resume(words: list[Word], last: Word) -> int:
    """Where to go on after `last`: past the same word at about its time or, failing that, past its time."""
    early = [n for n, word in enumerate(words) if word.start < last.end - 0.001 or word.start < last.start + 0.1]
    same = [n for n in early if _letters(words[n].text) == _letters(last.text) and words[n].start > last.start - 0.5]
    if same:
        return min(same, key=lambda n: abs(words[n].start - last.start)) + 1
    return sum((words[n].start + words[n].end) / 2 <= last.end for n in early)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.lower())


def ends_sentence(word: Word) -> bool:
    return bool(_SENTENCE_END.search(word.text)) and (word.text == "I." or not _ABBREVIATION.fullmatch(word.text))


def sentences(words: Iterable[Word], channel: int | None = None) -> Iterator[Segment]:
    held: list[Word] = []
    for word in words:
        if held and (word.start - held[-1].end > _PAUSE or word.end - held[0].start > _LONGEST):
            yield Segment(tuple(held), channel)
            held = []
        held.append(word)
        if ends_sentence(word):
            yield Segment(tuple(held), channel)
            held = []
    if held:
        yield Segment(tuple(held), channel)


def segments(windows: Iterable[Heard], split: bool) -> Iterator[Segment]:
    """Sentences in the order that they start. Of mixed channels, each comes as soon as it is whole."""
    if not split:
        return sentences(stitch(windows))
    sides: dict[int | None, list[Heard]] = {}
    for window in windows:
        sides.setdefault(window.channel, []).append(window)
    turns = (sentences(stitch(side), channel) for channel, side in sides.items())
    return iter(heapq.merge(*turns, key=lambda segment: segment.start))
