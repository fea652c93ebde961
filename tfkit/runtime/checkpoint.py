"""Our checkpoint format: one safetensors file whose metadata says how to use it."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tfkit.runtime.atomic import replacing
from tfkit.runtime.header import FORMAT_VERSION, read_header, read_metadata, reading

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


def save(checkpoint: Checkpoint, path: Path, half: bool = True) -> None:
    """With `half`, matrices are stored in fp16."""
    tensors = {
        name: tensor.detach().to("cpu", torch.float16 if half and tensor.ndim > 1 else tensor.dtype).contiguous()
        for name, tensor in checkpoint.tensors.items()
    }
    header = {"format": FORMAT_VERSION, "task": checkpoint.task, "config": checkpoint.config, **checkpoint.settings}
    with replacing(path) as scratch:
        save_file(tensors, scratch, {"tfkit": json.dumps(header)})
        scratch.chmod(0o644)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    metadata = read_metadata(path)
    with reading(path):
        return load_file(path), metadata


def load(path: Path, task: str) -> Checkpoint:
    header = read_header(path, task)
    with reading(path):
        del header["format"]
        return Checkpoint(header.pop("task"), header.pop("config"), load_file(path), header)


def _check(config: Any) -> None:
    """Each field is of its default's kind, and a number is a count. Sizes are then checked against the tensors."""
    for spec in dataclasses.fields(config):
        value, usual = getattr(config, spec.name), spec.default
        if isinstance(usual, str | bool):
            right = value in (get_args(spec.type) or (False, True))
        else:
            counts, usuals = (value, usual) if isinstance(usual, tuple) else ([value], [usual])
            least = spec.metadata.get("least", min(1, *usuals))
            right = bool(counts) and all(type(count) is int and count >= least for count in counts)
            if right and spec.name.endswith(("layers", "depth", "blocks", "stages")) and sum(counts) > MAX_LAYERS:
                raise ValueError(f"{spec.name} is over the limit of {MAX_LAYERS}")
        if not right:
            raise ValueError(f"{spec.name} cannot be {value!r}")
    if hasattr(config, "heads") and config.width % config.heads:
        raise ValueError(f"a width of {config.width} cannot have {config.heads} heads")


def skeleton(architecture: Callable[[Any], M], config: Any) -> M:
    """The model with no memory behind its tensors."""
    _check(config)
    with torch.device("meta"):
        return architecture(config).eval().requires_grad_(False)


def build(architecture: Callable[[Any], M], config: Any, tensors: Mapping[str, Tensor]) -> M:
    """The model in fp32, made of exactly these tensors."""
    model = skeleton(architecture, config)
    model.load_state_dict(tensors, assign=True)
    return model.float()
