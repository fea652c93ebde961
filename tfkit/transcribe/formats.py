"""Transcripts as paragraphs, tables and subtitles."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfkit.media.text import tsv
from tfkit.transcribe.result import Segment, Transcript, Word, ends_sentence

CUE_SECONDS = 7.0
_READING_SECONDS = 1.0
"""A shorter cue stays up this long, if the next leaves room."""


def _label(segment: Segment) -> str:
    return f"[Channel {segment.channel}] " if segment.channel else ""


def paragraphs(segments: Iterable[Segment]) -> Iterator[str]:
    """Lines of text: a paragraph each, with an empty one between. The longer one grows, the less pause ends it."""
    held: list[Segment] = []
    for segment in segments:
        if held:
            length, pause = sum(len(s.text) for s in held), segment.start - held[-1].end
            at_stop = ends_sentence(held[-1].words[-1]) or length > 600 or pause > 4
            if segment.channel != held[0].channel or (at_stop and (pause > 2.5 - length / 250 or length > 600)):
                yield from (_label(held[0]) + " ".join(s.text for s in held), "")
                held = []
        held.append(segment)
    if held:
        yield _label(held[0]) + " ".join(s.text for s in held)


def table(transcript: Transcript) -> str:
    """Whisper's columns: milliseconds and text."""
    rows = [(round(1000 * s.start), round(1000 * s.end), _label(s) + s.text) for s in transcript.segments]
    return tsv([("start", "end", "text"), *rows])


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[str]


def _wrap(texts: list[str], width: int) -> list[str]:
    lines: list[str] = []
    for text in texts:
        if lines and len(lines[-1]) + 1 + len(text) <= width:
            lines[-1] += " " + text
        else:
            lines.append(text)
    return lines


def _even_lines(texts: list[str], width: int) -> list[str]:
    """As few lines as fit, as even as they can be."""
    count = len(_wrap(texts, width))
    narrowest = min(width, len(" ".join(texts)) // count)
    return next(lines for w in range(narrowest, width + 1) if len(lines := _wrap(texts, w)) == count)


def _divide(words: tuple[Word, ...], label: list[str], width: int, count: int) -> Iterator[tuple[Word, ...]]:
    """Halve a sentence until its pieces fit, at a comma or a pause if one is near the middle."""
    fits = len(_wrap(label + [word.text for word in words], width)) <= count
    if len(words) == 1 or (fits and words[-1].end - words[0].start <= CUE_SECONDS):
        yield words
        return

    def merit(n: int) -> float:
        comma, pause = not words[n - 1].text[-1].isalnum(), words[n].start - words[n - 1].end
        return 0.25 * comma + 0.4 * min(pause, 0.6) - abs(n / len(words) - 0.5)

    at = max(range(1, len(words)), key=merit)
    yield from _divide(words[:at], label, width, count)
    yield from _divide(words[at:], label, width, count)


def cues(transcript: Transcript, width: int = 42, count: int = 2) -> list[Cue]:
    """In order and never overlapping: where two channels talk at once, the later cue waits its turn."""
    spoken = []
    for segment in transcript.segments:
        label = [_label(segment).strip()] if segment.channel else []
        for words in _divide(segment.words, label, width, count):
            spoken.append(Cue(words[0].start, words[-1].end, _even_lines(label + [w.text for w in words], width)))
    spoken.sort(key=lambda cue: cue.start)
    shown: list[Cue] = []
    for n, cue in enumerate(spoken):
        start = max(cue.start, shown[-1].end) if shown else cue.start
        limit = spoken[n + 1].start if n + 1 < len(spoken) else max(cue.end, transcript.duration)
        end = min(max(cue.end, start + _READING_SECONDS), start + CUE_SECONDS, limit)
        if limit < cue.end or end <= start:
            end = max(end, start + min(_READING_SECONDS, max(cue.end - cue.start, 0.01)))
        shown.append(Cue(start, end, cue.lines))
    return shown


def _span(cue: Cue, point: str) -> str:
    times = (round(1000 * time) for time in (cue.start, cue.end))
    return " --> ".join(
        f"{t // 3_600_000:02}:{t // 60_000 % 60:02}:{t // 1000 % 60:02}{point}{t % 1000:03}" for t in times
    )


def srt(shown: Iterable[Cue]) -> str:
    """SRT has no escapes, so a word joiner, which shows as nothing, keeps text from reading as a tag or a time."""

    def inert(line: str) -> str:
        return line.replace("<", "<\u2060").replace("{", "{\u2060").replace("-->", "--\u2060>")

    return "".join("\n".join([str(n), _span(cue, ","), *map(inert, cue.lines), "\n"]) for n, cue in enumerate(shown, 1))


def vtt(shown: Iterable[Cue]) -> str:
    blocks = ("\n".join([_span(cue, "."), *(html.escape(line, False) for line in cue.lines), "\n"]) for cue in shown)
    return "WEBVTT\n\n" + "".join(blocks)
