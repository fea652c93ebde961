"""Log-mel features as the Parakeet models were trained on them."""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tfkit.media.audio import SAMPLE_RATE

FFT, WINDOW, HOP = 512, 400, 160
PRE_EMPHASIS = 0.97


@functools.cache
def _filters(mels: int, device: torch.device) -> Tensor:
    """Slaney's filters (FFT / 2 + 1, mels): evenly spaced up to 1 kHz, logarithmically above, each of unit area."""
    knee, growth = 15, math.log(6.4) / 27
    mel = torch.linspace(0, knee + math.log(SAMPLE_RATE / 2 / 1000) / growth, mels + 2, dtype=torch.float64)
    edges = torch.where(mel < knee, mel / knee, ((mel - knee) * growth).exp()) * 1000
    hertz = torch.linspace(0, SAMPLE_RATE / 2, FFT // 2 + 1, dtype=torch.float64)[:, None]
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    triangles = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clamp(min=0)
    return (triangles * 2 / (high - low)).float().to(device)


def log_mel(samples: Tensor, lengths: Tensor, mels: int) -> Tensor:
    """Zero-padded sound (B, samples) to features (B, samples // HOP, mels), which are zero past each end."""
    device, frames = samples.device, samples.shape[1] // HOP
    x = samples - PRE_EMPHASIS * F.pad(samples[:, :-1], (1, 0))
    x = x.masked_fill(torch.arange(x.shape[1], device=device) >= lengths[:, None], 0)
    window = torch.hann_window(WINDOW, periodic=False, device=device)
    spectrum = torch.stft(x, FFT, HOP, WINDOW, window, pad_mode="constant", return_complex=True).mT[:, :frames]
    power = (spectrum.real.square() + spectrum.imag.square()) @ _filters(mels, device)
    valid = (torch.arange(frames, device=device) < (lengths // HOP)[:, None])[..., None]
    # Digital silence is padding too, wherever it lies: in the statistics it would drown the speech.
    counted = valid & (power.sum(-1, keepdim=True) > 0)
    features, count = (power + 2**-24).log(), counted.sum(1, keepdim=True).clamp(min=2)
    features = features - (features * counted).sum(1, keepdim=True) / count
    deviation = ((features * counted).square().sum(1, keepdim=True) / (count - 1)).sqrt()
    return features / (deviation + 1e-5) * valid
