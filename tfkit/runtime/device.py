"""Which device to run on."""

import os
import re
from collections.abc import Sequence

import numpy as np
import torch

from tfkit.errors import ModelError, UsageError
from tfkit.runtime import DEVICE_NAME


def pick_device(name: str = "auto") -> torch.device:
    if not re.fullmatch(DEVICE_NAME, name):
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


def free_gigabytes(device: torch.device) -> float:
    """The memory that a GPU has for batches."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] / 1e9
    return (torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()) / 1e9


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's and MPS's allocators raise a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search("out of memory|can't allocate memory", str(error)))
    )


def stack_on(device: torch.device, arrays: Sequence[np.ndarray], length: int | None = None) -> torch.Tensor:
    """Arrays as a batch on the device, padded with zeros to `length`. A copy to CUDA is pinned and does not block."""
    first, cuda = arrays[0], device.type == "cuda"
    dtype = torch.from_numpy(np.empty(0, first.dtype)).dtype
    batch = torch.empty((len(arrays), length or len(first), *first.shape[1:]), dtype=dtype, pin_memory=cuda)
    for row, array in zip(batch.numpy(), arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0
    return batch.to(device, non_blocking=cuda)
