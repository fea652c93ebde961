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
ABOVE_NOISE, UNDER_SPEECH = 7, 20
"""Decibels. A pause is within the first of the noise in every band, and the second under the window's loudest."""
MARGIN = 3
"""Frames of a pause that are kept beside any sound."""


def shorten(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples to hear, and for each of their frames, which frame of the whole it is."""
    frames = np.pad(samples, (0, -len(samples) % FRAME), "reflect").reshape(-1, FRAME)
    power = np.add.reduceat(np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2, BANDS, 1)
    level = 10 * np.log10(power + 1e-20)
    sounding = level[level.max(1) >= level.max() - 100]  # digital silence is not the noise
    loud = (level > np.minimum(np.quantile(sounding, 0.05, 0) + ABOVE_NOISE, level.max() - UNDER_SPEECH)).any(1)
    kept = sliding_window_view(np.pad(loud, MARGIN), 2 * MARGIN + 1).any(1)
    return samples[kept.repeat(FRAME)[: len(samples)]], np.flatnonzero(kept)
