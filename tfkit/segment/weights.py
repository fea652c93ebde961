"""A segmenter's checkpoint: what it stores, and the hub encoder that it may stand on."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from tfkit.models.setr import Setr, SetrConfig
from tfkit.runtime import catalog, checkpoint
from tfkit.runtime.header import reading

DINOV2_SMALL = SetrConfig(width=384, depth=12, heads=6, patch=14, grid=37, interpolation="bicubic", layer_scale=True)

_DINOV2_NAMES = {
    r"embeddings\.cls_token": "encoder.cls_token",
    r"embeddings\.position_embeddings": "encoder.pos_embed",
    r"embeddings\.patch_embeddings\.projection": "encoder.patch_embed",
    r"encoder\.layer": "encoder.blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"gamma\1",
    r"^layernorm": "decoder.norm",
}


@dataclass(frozen=True)
class Settings:
    classes: list[str]
    """The name of each class id. Id 0 is "other"."""
    size: int
    """Photos are scaled to the area of a square with this side or, with a `window`, to this short side."""
    subject: bool = False
    """Whether one more output, the last, marks the main subject."""
    window: int | None = None
    stride: int | None = None
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    encoder: dict[str, str] | None = None
    """The repository and revision of the DINOv2 whose tensors the checkpoint leaves out."""

    def normalize(self, images: Tensor) -> Tensor:
        """Bytes (B, H, W, 3) to the encoder's input."""
        mean, std = (torch.tensor(values, device=images.device) * 255 for values in (self.mean, self.std))
        return ((images - mean) / std).permute(0, 3, 1, 2)


def default_encoder() -> dict[str, str]:
    entry = catalog.default("segment")
    return {"repository": str(entry.repository), "revision": str(entry.revision)}


def renamed(tensors: dict[str, Tensor], rules: dict[str, str]) -> dict[str, Tensor]:
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def dinov2(repository: str, revision: str) -> dict[str, Tensor]:
    """The hub's DINOv2 under our names. Its final norm is the decoder's first."""
    (path,) = catalog.hub_files(repository, revision, ("model.safetensors",))
    tensors = renamed(checkpoint.read_tensors(path)[0], _DINOV2_NAMES)
    with reading(path):
        del tensors["embeddings.mask_token"]
        for name in [name for name in tensors if ".query." in name]:
            parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
            tensors[name.replace("query", "qkv")] = torch.cat(parts)
    return tensors


def load(path: Path) -> tuple[Setr, Settings]:
    stored = checkpoint.load(path, "segment")
    with reading(path):
        settings, config, tensors = Settings(**stored.settings), SetrConfig(**stored.config), stored.tensors
        settings = replace(settings, classes=[str(name) for name in settings.classes])
        if len(settings.classes) + settings.subject != config.outputs or not 1 < len(settings.classes) < 256:
            raise ValueError(f"{len(settings.classes)} class names for {config.outputs} outputs")
        sides = (settings.size, settings.window or settings.size, settings.stride or settings.size)
        if not all(config.patch <= side <= 2048 for side in sides) or sides[2] > sides[1]:
            raise ValueError("its size, window or stride is out of range")
        if not math.isfinite(settings.normalize(torch.zeros(1, 1, 1, 3)).sum()):
            raise ValueError("its mean or std is out of range")
        if settings.encoder:
            tensors = {k: v for k, v in dinov2(**settings.encoder).items() if k.startswith("encoder.")} | tensors
        # A tuned matrix is stored as a low-rank change to the hub's.
        for name in [name.removesuffix(".up") for name in tensors if name.endswith(".up")]:
            up, down = (tensors.pop(f"{name}.{factor}").float() for factor in ("up", "down"))
            tensors[name] = torch.addmm(tensors[name].float(), up, down)
        return checkpoint.build(Setr, config, tensors), settings
