"""What a checkpoint says of itself, read without torch."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tfkit.errors import ModelError, cause

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 16 << 20


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a checkpoint's contents as one line that names it."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {cause(error)}") from error
    except SafetensorError as error:
        raise ModelError(f"{path}: truncated, or not a safetensors file ({cause(error)[:200]})") from error
    except KeyError as error:
        raise ModelError(f"{path}: not a usable checkpoint: it lacks {error}") from error
    except (ValueError, TypeError, RuntimeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ModelError(f"{path}: not a usable checkpoint: {cause(error)[:200]}") from error


def read_metadata(path: Path) -> dict[str, str]:
    """Any safetensors file's metadata, having checked that the file is whole."""
    with reading(path):
        with path.open("rb") as file:
            header_bytes, opening = int.from_bytes(file.read(8), "little"), file.read(1)
        if opening == b"{" and header_bytes > MAX_HEADER_BYTES:
            raise ModelError(f"{path}: its header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
        with safe_open(path, "numpy", backend="pread") as tensors:
            return tensors.metadata() or {}


def read_header(path: Path, task: str | None = None) -> dict[str, Any]:
    """The format, task, config and settings of one of our checkpoints."""
    metadata = read_metadata(path)
    if "tfkit" not in metadata:
        raise ModelError(f"{path}: not a tfkit checkpoint" + (f" for {task}" if task else ""))
    with reading(path):
        header = dict(json.loads(metadata["tfkit"]))
        if header["format"] != FORMAT_VERSION:
            raise ModelError(f"{path}: its format is version {header['format']}, which needs a newer tfkit")
        if header["task"] != (task or header["task"]):
            raise ModelError(f"{path}: this checkpoint is for {header['task']}, not {task}")
    return header
