"""Training a SETR decoder on DINOv2, from sets that each label only part of the scene."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from tfkit.errors import UsageError
from tfkit.models.setr import Decoder, Setr
from tfkit.runtime import checkpoint
from tfkit.runtime.checkpoint import Checkpoint
from tfkit.runtime.precision import DTYPES, convert, dense_layers, pick_precision
from tfkit.segment import weights
from tfkit.segment.classes import OTHER, SUBJECT
from tfkit.training import datasets
from tfkit.training.loop import Recipe
from tfkit.training.photos import Encoded, Photos

BACKGROUND = "background"
"""In a set's classes: anything that this set does not name."""
RANK = 16


class LowRank(nn.Module):
    """W + up down: tuning that costs a checkpoint a few hundredths of the matrix."""

    SCALE = 0.25

    def __init__(self, outputs: int, inputs: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(outputs, RANK))
        self.down = nn.Parameter(torch.randn(RANK, inputs) * 0.3 / math.sqrt(inputs))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight, self.up, self.down, alpha=self.SCALE)


def vocabulary(sets: Sequence[Sequence[str]]) -> list[str]:
    """Every name in the sets' classes, in order. A class may be a choice of names: "table|desk"."""
    names = [name for classes in sets for label in classes for name in label.split("|")]
    return [name for name in dict.fromkeys([OTHER, *names]) if name not in (BACKGROUND, SUBJECT)]


def meanings(classes: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """For each of one set's classes, which of the model's `names` it may be."""
    named = np.array([[name in label.split("|") for name in names] for label in classes])
    named[[label in (BACKGROUND, SUBJECT) for label in classes]] = ~named.any(0) | (np.arange(len(names)) == 0)
    return named


class Start(NamedTuple):
    path: Path
    blend: float
    """The share of its encoder's tuning to keep. Part of it often does better on new photos than all."""


def _inherited(start: Start, settings: weights.Settings) -> dict[str, Tensor]:
    """The earlier model's low-rank updates, and its decoder if that is for the same classes."""
    stored = checkpoint.load(start.path, "segment")
    if stored.settings.get("encoder") != settings.encoder:
        raise UsageError(f"{start.path}: --from takes a model that was trained on {settings.encoder}")
    same = (stored.settings.get("classes"), stored.settings.get("subject")) == (settings.classes, settings.subject)
    tensors = {}
    for name, tensor in stored.tensors.items():
        matrix, _, factor = name.rpartition(".weight.")
        if matrix:
            scale = start.blend / LowRank.SCALE if factor == "up" else 1
            tensors[f"{matrix}.parametrizations.weight.0.{factor}"] = tensor.float() * scale
        elif same:
            tensors[name] = tensor
    return tensors


class SegmenterRecipe(Recipe):
    weight_decay = 0.05

    def __init__(
        self,
        data: Sequence[Path],
        start: Start | None,
        decoder: Decoder,
        tune: int,
        size: int,
        batch_size: int,
        device: torch.device,
    ) -> None:
        sets = [datasets.masks(folder) for folder in data]
        names = vocabulary([found.classes for found in sets])
        if not 1 < len(names) < datasets.IGNORE:
            raise UsageError(f"the sets name {len(names) - 1} classes; a model has 1 to {datasets.IGNORE - 2}")
        subject = any(SUBJECT in found.classes for found in sets)
        config = replace(weights.DINOV2_SMALL, outputs=len(names) + subject, decoder=decoder, channels=128, stages=2)
        self.settings = weights.Settings(names, size, subject, encoder=weights.default_encoder())
        self.model = self.setr = Setr(config)
        self.setr.load_state_dict(weights.dinov2(**weights.default_encoder()), strict=False)
        self.setr.encoder.requires_grad_(False)
        inherited = _inherited(start, self.settings) if start else {}
        for name, layer in dense_layers(self.setr).items():
            is_tuned = int(name.split(".")[2]) >= config.depth - tune
            if is_tuned or f"{name}.parametrizations.weight.0.up" in inherited:
                update = LowRank(*layer.weight.shape).requires_grad_(is_tuned)
                parametrize.register_parametrization(layer, "weight", update)
        shapes = {name: tensor.shape for name, tensor in self.setr.state_dict().items()}
        self.setr.load_state_dict(
            {name: t for name, t in inherited.items() if shapes.get(name) == t.shape}, strict=False
        )
        patches, self.cached = round(size / config.patch), device.type == "cpu" and not tune
        photos = Photos(sets, patches * config.patch, patches * (2 if self.cached else 4), batch_size)
        self.sampler = Encoded(photos, self._frozen_encoder(device)) if self.cached else photos
        self.learning_rate = 3e-3 if decoder == "linear" else 1.5e-3

        # Tables by label number, each with a last row for "ignore".
        allowed = np.concatenate([*(meanings(found.classes, names) for found in sets), np.ones((1, len(names)), bool)])
        exact = allowed.sum(1) == 1
        areas = photos.areas[exact] @ allowed[exact] + 1e-3
        balance = (np.median(areas) / areas).clip(0.04, 4) ** 0.25  # thin classes count for more
        is_subject = [label == SUBJECT if SUBJECT in found.classes else -1 for found in sets for label in found.classes]
        tables = {"allowed": allowed, "weight": np.where(exact, allowed @ balance, 0.6), "subject": [*is_subject, -1]}
        for name, table in tables.items():
            self.model.register_buffer(name, torch.tensor(np.array(table, np.float32)), persistent=False)

    def _frozen_encoder(self, device: torch.device) -> Callable[[np.ndarray], np.ndarray]:
        precision = pick_precision("auto", device)
        encoder = convert(copy.deepcopy(self.setr.encoder), device, precision)

        def encode(image: np.ndarray) -> np.ndarray:
            pixels = self.settings.normalize(torch.from_numpy(image.copy())[None])
            return torch.cat(encoder(pixels.to(DTYPES[precision]))).half().numpy()

        return encode

    def hidden_matrices(self) -> Iterable[Tensor]:
        convolutions = (layer for layer in self.setr.decoder.modules() if isinstance(layer, nn.Conv2d))
        return [layer.weight for layer in convolutions if layer.bias is None]  # those with a bias give the scores

    def loss(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        labels, count = batch["labels"], len(self.settings.classes)
        if self.cached:
            scores = self.setr.decoder(batch["images"].float().unbind(1))
        else:
            scores = self.setr(self.settings.normalize(batch["images"]))
        scores = F.interpolate(scores.float(), labels.shape[1:], mode="bilinear").permute(0, 2, 3, 1)
        allowed, weight, subject = (self.model.get_buffer(name)[labels] for name in ("allowed", "weight", "subject"))
        p = scores[..., :count].softmax(-1)
        # A label is right if any class that it may mean is chosen.
        loss = -((p * allowed).sum(-1).clamp(min=1e-9).log() * weight).mean()
        if self.settings.subject:
            known = (subject >= 0).float()
            entropy = F.binary_cross_entropy_with_logits(scores[..., count], subject.clamp(min=0), known)
            loss = loss + 2 * entropy
        return loss

    def export(self) -> Checkpoint:
        tensors = {name: tensor for name, tensor in self.setr.state_dict().items() if name.startswith("decoder.")}
        for name, layer in self.setr.named_modules():
            if isinstance(layer, LowRank):
                matrix = name.replace("parametrizations.weight.0", "weight")
                tensors |= {f"{matrix}.up": layer.up * layer.SCALE, f"{matrix}.down": layer.down}
        return Checkpoint("segment", asdict(self.setr.config), tensors, asdict(self.settings))
