"""Leaving the middle of each long pause out of what the encoder hears."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfkit.media.audio import SAMPLE_RATE
from tfkit.models.conformer import SUBSAMPLING
from tfkit.transcribe.features import HOP

FRAME = SUBSAMPLING * HOP
"""Samples per frame of the encoder."""
BANDS = np.array([150, 500, 1000, 2000, 4000]) * FRAME // SAMPLE_RATE
"""Where each starts. A faint voice stands out of hiss or rumble in some band, though not in their sum."""
STEADY, UNDER_SPEECH = 7, 20
"""Decibels. In a pause no band varies by more than the first, and all are the second under the window's loudest."""
MARGIN = 3
"""A frame is left out if it and this many on each side are a pause."""


def shorten(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples to hear, and for each of their frames, which frame of the whole it is."""
    frames = np.pad(samples, (0, -len(samples) % FRAME), "reflect").reshape(-1, FRAME)
    power = np.add.reduceat(np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2, BANDS, 1)
    level = 10 * np.log10(power + 1e-20)
    around = sliding_window_view(np.pad(level, ((MARGIN, MARGIN), (0, 0)), "edge"), 2 * MARGIN + 1, 0)
    kept = ((np.ptp(around, 2) > STEADY) | (around.max(2) >= level.max() - UNDER_SPEECH)).any(1)
    return samples[kept.repeat(FRAME)[: len(samples)]], np.flatnonzero(kept)
