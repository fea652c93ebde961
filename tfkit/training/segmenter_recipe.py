"""Training a SETR decoder on DINOv2, from sets that each label only part of the scene."""

import itertools
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from tfkit.errors import InputError, UsageError
from tfkit.models.layers import Dense
from tfkit.models.setr import Decoder, Setr
from tfkit.runtime.checkpoint import Checkpoint
from tfkit.segment import weights
from tfkit.segment.classes import OTHER, SUBJECT
from tfkit.training import datasets
from tfkit.training.loop import Batch, Recipe, Sampler
from tfkit.training.synthetic.effects import log_uniform

BACKGROUND = "background"
"""In a set's classes: anything that this set does not name."""
LABEL_STRIDE = 3.5
"""Pixels per scored label: a quarter of a patch."""
RANK = 16


class LowRank(nn.Module):
    """W + up down: tuning that costs a checkpoint a few hundredths of the matrix."""

    def __init__(self, outputs: int, inputs: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(outputs, RANK))
        self.down = nn.Parameter(torch.randn(RANK, inputs) * 0.3 / math.sqrt(inputs))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight, self.up, self.down, alpha=0.25)


class Photos(Sampler):
    """Labels count on from one set's classes to the next's; the last number means "ignore"."""

    def __init__(self, sets: list[datasets.MaskSet], side: int, size: int) -> None:
        self.side, self.size = side, size
        self.photos: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.ignore = sum(len(found.classes) for found in sets)
        self.areas = np.zeros(self.ignore + 1)
        chances, first = [], 0
        for found in sets:
            numbers = np.full(256, self.ignore)
            numbers[: len(found.classes)] = first + np.arange(len(found.classes))
            present = []
            for n, image in enumerate(datasets.load_images(found.images)):
                mask = found.mask(n)
                if mask.shape != image.shape[:2]:
                    raise InputError(f"{found.masks[n]}: it is not the size of its photo as displayed")
                if (scale := 2 * side / math.sqrt(mask.size)) < 1:
                    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                    mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                self.photos.append((image, mask, numbers))
                shares = np.bincount(mask[::3, ::3].ravel(), minlength=256) / mask[::3, ::3].size
                np.add.at(self.areas, numbers, shares)
                present.append(shares[: datasets.IGNORE] > 0.002)
            # Photos with a rare class come up more often, and small sets count for more than their size.
            rarity = (0.04 / np.mean(present, axis=0).clip(1e-6)).clip(1, 9) ** 0.5
            repeats = (np.array(present) * rarity).max(1).clip(1)
            chances += list(repeats / repeats.sum() * len(repeats) ** 0.8)
            first += len(found.classes)
        self.cumulative = list(itertools.accumulate(chances))

    def batch(self, rng: random.Random) -> Batch:
        side, images, labels = self.side, [], []
        cells = round(side / LABEL_STRIDE)
        for image, mask, numbers in rng.choices(self.photos, cum_weights=self.cumulative, k=self.size):
            h, w = mask.shape
            scale = side / math.sqrt(h * w) * log_uniform(rng, 0.85, 1.75)
            stretch = log_uniform(rng, 0.87, 1.15)
            size = round(w * scale * stretch), round(h * scale / stretch)
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR)
            mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
            matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.choice([0, rng.gauss(0, 7)]), 1)
            matrix[:, 2] += [round(rng.random() * (side - length)) for length in size]
            image = cv2.warpAffine(image, matrix, (side, side), borderValue=(124, 116, 104))
            mask = cv2.warpAffine(mask, matrix, (side, side), flags=cv2.INTER_NEAREST, borderValue=(datasets.IGNORE,))
            mask = cv2.resize(mask, (cells, cells), interpolation=cv2.INTER_NEAREST_EXACT)
            mixing = np.eye(3) + (1 / 3 - np.eye(3)) * (1 if rng.random() < 0.04 else rng.uniform(-0.35, 0.35))
            gains = rng.uniform(0.75, 1.25) * np.array([[rng.uniform(0.94, 1.06)] for _ in range(3)])
            image = cv2.transform(image, np.column_stack([mixing * gains, np.full(3, rng.uniform(-20, 20))]))
            mirror = rng.choice([1, -1])
            images.append(image[:, ::mirror])
            labels.append(numbers[mask[:, ::mirror]])
        return {"images": np.stack(images), "labels": np.stack(labels)}


def vocabulary(sets: Sequence[Sequence[str]]) -> list[str]:
    """Every name in the sets' classes, in order. A class may be a choice of names: "table|desk"."""
    names = [name for classes in sets for label in classes for name in label.split("|")]
    return [name for name in dict.fromkeys([OTHER, *names]) if name not in (BACKGROUND, SUBJECT)]


def meanings(classes: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """For each of one set's classes, which of the model's `names` it may be."""
    named = np.array([[name in label.split("|") for name in names] for label in classes])
    named[[label in (BACKGROUND, SUBJECT) for label in classes]] = ~named.any(0) | (np.arange(len(names)) == 0)
    return named


class SegmenterRecipe(Recipe):
    weight_decay = 0.05

    def __init__(self, data: Sequence[Path], decoder: Decoder, tune: int, size: int, batch_size: int) -> None:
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
        for block in self.setr.encoder.blocks[max(0, config.depth - tune) :]:
            for layer in list(block.modules()):
                if isinstance(layer, Dense):
                    parametrize.register_parametrization(layer, "weight", LowRank(*layer.weight.shape))
        self.sampler = photos = Photos(sets, round(size / config.patch) * config.patch, batch_size)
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

    def hidden_matrices(self) -> Iterable[Tensor]:
        return [p for name, p in self.setr.decoder.named_parameters() if p.ndim == 4 and "classifier" not in name]

    def loss(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        labels, count = batch["labels"], len(self.settings.classes)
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
                tensors |= {f"{matrix}.up": layer.up * 0.25, f"{matrix}.down": layer.down}
        return Checkpoint("segment", asdict(self.setr.config), tensors, asdict(self.settings))
