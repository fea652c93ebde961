"""The one training loop. A recipe supplies the model, its batches and its loss."""

import abc
import itertools
import json
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from tfkit.errors import ModelError, UsageError
from tfkit.runtime import checkpoint
from tfkit.runtime.atomic import replacing
from tfkit.runtime.header import reading
from tfkit.runtime.precision import has_fast_bf16
from tfkit.training.muon import Muon

Batch = dict[str, np.ndarray]

WARM_UP, DECAY = 0.02, 0.7
"""Shares of a run over which the learning rate rises at the start and falls to nothing at the end."""


class Sampler(abc.ABC):
    """Makes batches, in worker processes, from nothing but a seeded generator."""

    @abc.abstractmethod
    def batch(self, rng: random.Random) -> Batch: ...


class Recipe(abc.ABC):
    model: nn.Module
    """All that is trained, with any heads that serve only the loss."""
    sampler: Sampler
    learning_rate: float
    weight_decay: float = 0.1

    @abc.abstractmethod
    def hidden_matrices(self) -> Iterable[Tensor]:
        """The weights for Muon. AdamW has the rest."""

    @abc.abstractmethod
    def loss(self, batch: dict[str, Tensor], progress: float) -> Tensor: ...

    @abc.abstractmethod
    def export(self) -> checkpoint.Checkpoint: ...

    def accelerate(self) -> None:  # noqa: B027
        """Called once on CUDA, for runs long enough to repay compiling."""


@dataclass(frozen=True)
class Run:
    out: Path
    device: torch.device
    minutes: float
    steps: int | None = None
    """If given, this and not the clock sets the schedule, so that a run repeats exactly."""
    resume: bool = False
    seed: int = 0
    workers: int = 0
    save_seconds: float = 60

    @property
    def state(self) -> Path:
        return self.out.with_name(self.out.name + ".resume")

    def progress(self, step: int, seconds: float) -> float:
        return step / self.steps if self.steps else seconds / (60 * self.minutes)


@dataclass(frozen=True)
class Status:
    step: int
    progress: float
    loss: float
    samples: int
    saved: bool


class _Steps(Dataset[Batch]):
    def __init__(self, sampler: Sampler, seed: int) -> None:
        self.sampler, self.seed = sampler, seed

    def __getitem__(self, step: int) -> Batch:
        return self.sampler.batch(random.Random(f"{self.seed}/{step}"))


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


class _Optimizers:
    def __init__(self, recipe: Recipe) -> None:
        self.rate = recipe.learning_rate
        self.trained = [p for p in recipe.model.parameters() if p.requires_grad]
        hidden = dict.fromkeys(recipe.hidden_matrices())
        rest = [p for p in self.trained if p not in hidden]
        self.each: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0.01, fused=rest[0].is_cuda)
        ]
        if hidden:
            self.each.append(Muon(list(hidden), recipe.weight_decay))

    def step(self, progress: float) -> None:
        nn.utils.clip_grad_norm_(self.trained, 1.0)
        for optimizer in self.each:
            optimizer.param_groups[0]["lr"] = self.rate * min(0.02 + progress / WARM_UP, 1, (1 - progress) / DECAY)
            optimizer.step()
            optimizer.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"optimizer.{n}.{index}.{name}": value
            for n, optimizer in enumerate(self.each)
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        dicts = [optimizer.state_dict() for optimizer in self.each]
        for key, value in tensors.items():
            _, n, index, name = key.split(".")
            dicts[int(n)]["state"].setdefault(int(index), {})[name] = value.clone()
        for optimizer, state in zip(self.each, dicts, strict=True):
            optimizer.load_state_dict(state)


def _save_state(run: Run, recipe: Recipe, optimizers: _Optimizers, place: tuple[int, float, int]) -> None:
    tensors = recipe.model.state_dict() | optimizers.tensors()
    with replacing(run.state) as scratch:
        save_file({k: v.cpu().contiguous() for k, v in tensors.items()}, scratch, {"place": json.dumps(place)})


def _restore_state(run: Run, recipe: Recipe, optimizers: _Optimizers) -> tuple[int, float, int]:
    tensors, metadata = checkpoint.read_tensors(run.state)
    with reading(run.state):
        optimizers.restore({name: tensors.pop(name) for name in list(tensors) if name.startswith("optimizer.")})
        recipe.model.load_state_dict(tensors)
        step, seconds, samples = json.loads(metadata["place"])
    return step, seconds, samples


def train(make_recipe: Callable[[], Recipe], run: Run) -> Iterator[Status]:
    """Train, yielding a status about once a second. `run.out` is usable after each save."""
    if run.resume and run.out.exists() and not run.state.exists():
        raise UsageError(f"{run.out}: that run has finished; to train on from it, give it to --from")
    torch.manual_seed(run.seed)
    recipe = make_recipe()
    recipe.model.to(run.device).train()
    optimizers = _Optimizers(recipe)
    step, seconds, samples = _restore_state(run, recipe, optimizers) if run.resume and run.state.exists() else (0, 0, 0)
    cuda = run.device.type == "cuda"
    if cuda and (run.steps > 5000 if run.steps else run.minutes >= 2):
        recipe.accelerate()
    batches = DataLoader(
        _Steps(recipe.sampler, run.seed),
        batch_size=None,
        sampler=itertools.count(step),
        num_workers=run.workers,
        worker_init_fn=_start_worker,
        pin_memory=cuda,
    )
    losses: list[Tensor] = []
    started = reported = saved = None
    for batch in batches:
        progress = min(1.0, run.progress(step, seconds))
        on_device = {name: tensor.to(run.device, non_blocking=True) for name, tensor in batch.items()}
        with torch.autocast(run.device.type, torch.bfloat16, enabled=has_fast_bf16(run.device)):
            loss = recipe.loss(on_device, progress)
        loss.backward()
        optimizers.step(progress)
        losses.append(loss.detach())
        step, samples, now = step + 1, samples + len(batch["images"]), time.monotonic()
        if started is None or reported is None or saved is None:  # the first step, which may compile, is not timed
            started, reported, saved = now - seconds, now, now
        seconds = now - started
        finished = run.progress(step, seconds) >= 1
        if not finished and now - reported < min(1, run.save_seconds):
            continue
        mean, losses, reported = torch.stack(losses).mean().item(), [], now
        if not math.isfinite(mean):
            raise ModelError(f"training diverged at step {step}; try a lower --learning-rate")
        if saving := finished or now - saved >= run.save_seconds:
            _save_state(run, recipe, optimizers, (step, seconds, samples))
            checkpoint.save(recipe.export(), run.out)
        yield Status(step, min(1.0, run.progress(step, seconds)), mean, samples, saving)
        if saving:  # saving, and whatever the caller measured, is not training time
            saved = time.monotonic()
            started += saved - now
        if finished:
            run.state.unlink()
            return
