"""Recordings in, transcripts out."""

import itertools
import math
import os
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tfkit.errors import InputError, UsageError
from tfkit.media.audio import SAMPLE_RATE, AudioSource, read_audio
from tfkit.media.text import visible
from tfkit.models.conformer import SUBSAMPLING
from tfkit.models.speech_decoders import Tdt, Token
from tfkit.runtime.device import free_gigabytes, stack_on
from tfkit.runtime.pipeline import Pipeline, finite
from tfkit.transcribe import features, pauses, weights, windows
from tfkit.transcribe.hotwords import automaton
from tfkit.transcribe.result import Heard, Transcript, Word, segments
from tfkit.transcribe.windows import Window

FRAME_SECONDS = pauses.FRAME / SAMPLE_RATE
SUSPECT_GAP = 2.5
"""Seconds without a word after which the sound is checked for speech that the model passed over."""
IMAGINED = 0.4
"""A window's only few words are taken for noise if their confidence is under this."""
RECOVERED = 0.7
"""Words found on a second try must be this sure, since the first try heard none. So must a few among other sounds."""
_GPU_GROUP = 16


class Transcriber(Pipeline[AudioSource, Window, Heard, Transcript]):
    """Speech to text. Call it on a path, a file's bytes, samples at 16 kHz, or `(samples, rate)`."""

    task = "transcribe"

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str = "auto",
        *,
        split_channels: bool = False,
        start: float = 0,
        end: float | None = None,
        track: int | None = None,
        hotwords: Sequence[str] = (),
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        if start < 0 or (end is not None and end <= start) or (track is not None and track < 1):
            raise UsageError("start is 0 or more, end is after it, and tracks count from 1")
        self.split_channels, self._start, self._end, self._track = split_channels, start, end, track
        self._hotwords = [hotwords] if isinstance(hotwords, str) else hotwords
        super().__init__(model, device, precision, batch_size=batch_size, threads=threads)

    def _load(self, path: Path) -> list[nn.Module]:
        self.network, self._pieces = weights.load(path, self.device, self.precision)
        if self._hotwords and not isinstance(self.network.decoder, Tdt):
            raise UsageError("hotwords need a transducer, such as parakeet-tdt")
        self._boost = automaton(self._hotwords, self._pieces, self.device) if self._hotwords else None
        return [self.network.encoder]

    def _split(self, source: AudioSource) -> Iterator[Window]:
        first, last = round(self._start * SAMPLE_RATE), round((self._end or 1e9) * SAMPLE_RATE)
        cutters: list[windows.Cutter] = []
        position, lengths = 0, [self._end] if self._end else []
        for block in read_audio(source, self._track, lengths.append):
            wanted = block[:, max(0, first - position) : last - position]
            position += block.shape[1]
            sides = list(wanted[:, None]) if self.split_channels else [wanted]
            if not cutters:
                channels = range(1, len(sides) + 1) if self.split_channels else [None]
                cutters = [windows.Cutter(self._start, channel, min(lengths, default=None)) for channel in channels]
            if wanted.size:
                for cutter, side in zip(cutters, sides, strict=True):
                    yield from cutter.feed(side)
            if position >= last:
                break
        if position < first:
            raise InputError(f"it ends at {position / SAMPLE_RATE:.1f} s, before the start that was asked for")
        yield from (cutter.finish() for cutter in cutters or [windows.Cutter(0, None, None)])

    def _cost(self, unit: Window) -> float:
        return 0.5 + len(unit.samples) / SAMPLE_RATE

    def _full_batch(self) -> float:
        return 40 if self.device.type == "cpu" else min(3000, 60 * free_gigabytes(self.device))

    def _run(self, units: list[Window]) -> list[Heard]:
        found = list(map(_unless_imagined, units, self._words(units)))
        gaps = [(n, gap) for n, window in enumerate(units) for gap in _passed_over(window, found[n])]
        for (n, _), words in zip(gaps, self._words([gap for _, gap in gaps]), strict=True):
            if len(words) > 1 and _confidence(words) > RECOVERED:
                found[n] = sorted(found[n] + words, key=lambda word: word.start)
        return [
            Heard(words, window.end, window.channel, window.length) for window, words in zip(units, found, strict=True)
        ]

    def join(self, parts: list[Heard]) -> Transcript:
        return Transcript(tuple(segments(parts, self.split_channels)), round(max(part.end for part in parts), 3))

    def _features(self, sounds: list[np.ndarray]) -> tuple[Tensor, Tensor | None]:
        longest = max(map(len, sounds))
        if self.device.type != "cpu":  # each new shape costs a GPU's libraries a new plan
            longest = math.ceil(longest / (2 * SAMPLE_RATE)) * 2 * SAMPLE_RATE
        batch = stack_on(self.device, sounds, longest)
        lengths = torch.tensor([len(sound) for sound in sounds]).to(self.device, non_blocking=True)
        mel = features.log_mel(batch, lengths, self.network.encoder.config.mels).to(self.dtype)
        return mel, None if min(map(len, sounds)) == longest else lengths // features.HOP

    def _words(self, batch: list[Window]) -> list[list[Word]]:
        found: list[list[Word]] = [[] for _ in batch]
        shortened = {n: pauses.shorten(window.samples) for n, window in enumerate(batch) if len(window.samples)}
        if not (order := sorted(shortened, key=lambda n: len(shortened[n][0]))):
            return found
        sounds = [shortened[n][0] for n in order]
        size = 1 if self.device.type == "cpu" else max(_GPU_GROUP, math.ceil(len(sounds) / 3))
        rows, groups = self.network.encoder([self._features(sounds[n : n + size]) for n in range(0, len(sounds), size)])
        starts = list(itertools.accumulate((g.frames for g in groups for _ in range(g.windows)), initial=0))[:-1]
        lengths = [math.ceil(len(sound) // features.HOP / SUBSAMPLING) for sound in sounds]
        boost = [self._boost] if self._boost else []
        for n, tokens in zip(order, self.network.decoder(finite(rows), starts, lengths, *boost), strict=True):
            placed = [token._replace(frame=int(shortened[n][1][token.frame])) for token in tokens]
            found[n] = _spell(placed, self._pieces, batch[n])
        return found


def _spell(tokens: list[Token], pieces: list[str], window: Window) -> list[Word]:
    """A word is as sure as its least sure letters. Punctuation joins the word before it without making it longer."""
    groups: list[list[Token]] = []
    for token in tokens:
        if pieces[token.id].startswith(" ") or not groups:
            groups.append([])
        groups[-1].append(token)
    words: list[Word] = []
    limit = window.start + len(window.samples) / SAMPLE_RATE
    for group in groups:
        text = visible("".join(pieces[token.id] for token in group).strip())
        spoken = [token for token in group if any(map(str.isalnum, pieces[token.id]))] or group
        start = window.start + group[0].frame * FRAME_SECONDS
        end = min(limit, window.start + (spoken[-1].frame + max(1, spoken[-1].frames)) * FRAME_SECONDS)
        if text:
            words.append(Word(text, start, end, round(min(token.probability for token in spoken), 3)))
    return words


def _confidence(words: list[Word]) -> float:
    return statistics.fmean(word.confidence for word in words) if words else 0


def _unless_imagined(window: Window, words: list[Word]) -> list[Word]:
    if not 0 < len(words) <= 3:
        return words
    is_other_sound = windows.loud_seconds(window.samples) > 1 + len(words)
    return words if _confidence(words) > (RECOVERED if is_other_sound else IMAGINED) else []


def _passed_over(window: Window, words: list[Word]) -> list[Window]:
    """Stretches that sound like speech but gave no words. The model hears them if they come alone."""
    end = window.start + len(window.samples) / SAMPLE_RATE
    edges = [window.start, *(time for word in words for time in (word.start - 0.05, word.end + 0.1)), end]
    gaps = [window.part(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b - a > SUSPECT_GAP]
    if gaps and not words:  # the same window would give the same nothing
        count = len(window.samples)
        middle = window.start + windows.quietest(window.samples, count // 3, 2 * count // 3)[0] / SAMPLE_RATE
        gaps = [window.part(window.start, middle), window.part(middle, end)]
    return [gap for gap in gaps if windows.sounds_like_speech(gap.samples)]
