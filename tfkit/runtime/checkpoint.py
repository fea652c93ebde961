"""Our checkpoint format: one safetensors file whose metadata says how to use it."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tfkit.errors import ModelError, cause
from tfkit.runtime.atomic import replacing

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 16 << 20
MAX_LAYERS = 256

M = TypeVar("M", bound=nn.Module)


@dataclass
class Checkpoint:
    task: str
    config: dict[str, Any]
    """The fields of the architecture's config."""
    tensors: dict[str, Tensor]
    settings: dict[str, Any] = field(default_factory=dict)
    """Preprocessing, labels or alphabet, and the hub encoder that the tensors go on top of."""


def save(checkpoint: Checkpoint, path: Path) -> None:
    """Write `checkpoint`, with its matrices in fp16."""
    tensors = {
        name: tensor.detach().to("cpu", torch.float16 if tensor.ndim > 1 else tensor.dtype).contiguous()
        for name, tensor in checkpoint.tensors.items()
    }
    header = {"format": FORMAT_VERSION, "task": checkpoint.task, "config": checkpoint.config, **checkpoint.settings}
    with replacing(path) as scratch:
        save_file(tensors, scratch, {"tfkit": json.dumps(header)})
        scratch.chmod(0o644)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a checkpoint's contents as one line that names it."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {cause(error)}") from error
    except SafetensorError as error:
        raise ModelError(f"{path}: truncated, or not a safetensors file ({cause(error)})") from error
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
        with safe_open(path, "pt", backend="pread") as tensors:
            return tensors.metadata() or {}


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    metadata = read_metadata(path)
    with reading(path):
        return load_file(path), metadata


def load(path: Path, task: str | None = None) -> Checkpoint:
    tensors, metadata = read_tensors(path)
    if "tfkit" not in metadata:
        raise ModelError(f"{path}: not a tfkit checkpoint" + (f" for {task}" if task else ""))
    with reading(path):
        header = json.loads(metadata["tfkit"])
        if (version := header.pop("format")) != FORMAT_VERSION:
            raise ModelError(f"{path}: its format is version {version}, which needs a newer tfkit")
        checkpoint = Checkpoint(header.pop("task"), header.pop("config"), tensors, header)
    if task and checkpoint.task != task:
        raise ModelError(f"{path}: this checkpoint is for {checkpoint.task}, not {task}")
    return checkpoint


def skeleton(architecture: Callable[[Any], M], config: Any) -> M:
    """The model with no memory behind its tensors."""
    for name, value in dataclasses.asdict(config).items():
        counts = value if isinstance(value, list | tuple) else [value]
        if name.endswith(("layers", "depth", "blocks", "stages")) and sum(counts) > MAX_LAYERS:
            raise ValueError(f"{name} is over the limit of {MAX_LAYERS}")
    with torch.device("meta"):
        return architecture(config).eval().requires_grad_(False)


def build(architecture: Callable[[Any], M], config: Any, tensors: Mapping[str, Tensor]) -> M:
    """The model in fp32, made of exactly these tensors."""
    model = skeleton(architecture, config)
    model.load_state_dict(tensors, assign=True)
    return model.float()
