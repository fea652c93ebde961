"""Cutting a stream of sound into windows that the model can take, in its pauses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tfkit.media.audio import SAMPLE_RATE

LONGEST, SHORTEST = 30 * SAMPLE_RATE, 12 * SAMPLE_RATE
CONTEXT = 2 * SAMPLE_RATE
"""Where there is no pause to cut in, both windows hear this far past the cut."""
STEP = SAMPLE_RATE // 50
"""Samples per level."""
_PAUSE_STEPS = 15


@dataclass(frozen=True)
class Window:
    samples: np.ndarray
    """Mono. Empty if there is nothing to hear."""
    start: float
    """The time of the first sample."""
    end: float
    """Where the next window takes over. Samples past it are only context."""
    channel: int | None = None
    length: float | None = None
    """Where the recording is expected to end."""

    def part(self, start: float, end: float) -> "Window":
        first, last = (max(0, round((time - self.start) * SAMPLE_RATE)) for time in (start, end))
        return replace(self, samples=self.samples[first:last], start=self.start + first / SAMPLE_RATE, end=end)


def levels(samples: np.ndarray, steps: int = 1) -> np.ndarray:
    """Decibels at each step of (channels, samples) or (samples), averaged over `steps` around it."""
    samples = np.atleast_2d(samples)
    # The first difference takes out hum, rumble and any offset.
    change = np.diff(samples[:, : samples.shape[1] // STEP * STEP].reshape(len(samples), -1, STEP))
    power = np.einsum("cts,cts->t", change, change) / STEP
    if steps > 1 and len(power) >= steps:
        power = np.convolve(np.pad(power, (steps // 2, (steps - 1) // 2), "edge"), np.ones(steps) / steps, "valid")
    return 10 * np.log10(power + 1e-14)


def quietest(samples: np.ndarray, first: int, last: int) -> tuple[int, bool]:
    """The best sample to cut at between two, and whether it lies in a real pause."""
    level = levels(samples, _PAUSE_STEPS)
    candidates = level[first // STEP : last // STEP]
    # Of pauses about as quiet, the latest, which makes for fewer cuts.
    best = int(np.argmin(candidates - np.linspace(0, 2, len(candidates))))
    # Against the speech on both sides, so that a quiet speaker is not taken for a loud one's pause.
    at = first // STEP + best
    around = min(level[max(0, at - 100) : at + 1].max(), level[at : at + 100].max())
    return at * STEP + STEP // 2, bool(candidates[best] < max(around - 18, -139))


def mix(channels: np.ndarray) -> np.ndarray:
    """The sum of the channels, with any that is out of phase with the loudest turned over."""
    if len(channels) == 1:
        return channels[0]
    centred = channels - channels.mean(1, keepdims=True)
    energy = np.einsum("cs,cs->c", centred, centred)
    agreement = np.einsum("cs,s->c", centred, centred[energy.argmax()]) / (np.sqrt(energy * energy.max()) + 1e-20)
    signs = np.where(agreement < -0.3, -1, 1).astype(np.float32)
    return np.einsum("c,cs->s", signs, channels) / np.float32(max(1, (energy > energy.max() / 100).sum()))


class Cutter:
    def __init__(self, start: float, channel: int | None, length: float | None) -> None:
        self._origin, self._channel, self._length = start, channel, length
        self._blocks: list[np.ndarray] = []
        self._first = self._held = 0

    def feed(self, block: np.ndarray) -> list[Window]:
        self._blocks.append(block)
        self._held += block.shape[1]
        windows = []
        while self._held > LONGEST:
            held = np.concatenate(self._blocks, 1)
            cut, is_pause = quietest(held[:, :LONGEST], SHORTEST, LONGEST - CONTEXT)
            context = 0 if is_pause else CONTEXT
            windows.append(self._window(held[:, : cut + context], cut))
            self._blocks = [held[:, cut - context :]]
            self._first, self._held = self._first + cut - context, self._held - cut + context
        return windows

    def finish(self) -> Window:
        return self._window(np.concatenate(self._blocks or [np.zeros((1, 0), np.float32)], 1), self._held)

    def _window(self, channels: np.ndarray, cut: int) -> Window:
        samples = mix(np.nan_to_num(channels, posinf=0, neginf=0)) if channels.size else channels[0]
        peak = float(np.abs(samples).max(initial=0))
        # Zeros around a clip, or a resampler's ringing into them, can make the model hear nothing.
        sounding = np.flatnonzero(np.abs(samples) > peak * 1e-5)
        first, last = (int(sounding[0]), int(sounding[-1]) + 1) if len(sounding) else (0, 0)
        samples = samples[first:last]
        if not varies(samples):
            samples = samples[:0]
        elif not 0.1 < peak < 4:  # the features' floor would swallow a very quiet recording
            samples = samples * np.float32(0.5 / peak)
        start, end = (self._origin + (self._first + at) / SAMPLE_RATE for at in (first, cut))
        return Window(np.ascontiguousarray(samples), start, end, self._channel, self._length)


def varies(samples: np.ndarray) -> bool:
    """Speech rises and falls. Silence, hiss and hum do not, whatever their volume."""
    if len(samples) < 6 * STEP:
        return False
    level = levels(samples, 3)
    level = level[level > -139]
    return len(level) > 0 and bool(level.max() - np.quantile(level, 0.2) > 3)


def _loud(samples: np.ndarray) -> np.ndarray:
    """Whether each step stands out of the background."""
    level = levels(samples, 2)
    return level > max(np.quantile(level, 0.1) + 12, level.max() - 25)


def loud_seconds(samples: np.ndarray) -> float:
    return float(_loud(samples).sum() * STEP / SAMPLE_RATE)


def sounds_like_speech(samples: np.ndarray) -> bool:
    """Whether a stretch has a second or more of bursts, at about the pace of syllables."""
    if len(samples) < SAMPLE_RATE:
        return False
    loud = _loud(samples)
    bursts = int((loud[1:] & ~loud[:-1]).sum())
    return bool(loud.sum() >= 40 and bursts >= max(3, math.ceil(loud.sum() / 50)))
