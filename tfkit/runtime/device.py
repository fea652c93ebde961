"""Which device to run on."""

import os
import re

import torch

from tfkit.errors import ModelError, UsageError


def pick_device(name: str = "auto") -> torch.device:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise UsageError(f"unknown device {name!r}: choose auto, cuda, cuda:N, mps or cpu")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ModelError(f"device {name} is not available: torch finds {torch.cuda.device_count()} CUDA devices")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise ModelError("device mps is not available: it needs Apple silicon and torch's macOS build")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def cores() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
