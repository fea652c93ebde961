"""Photos in, masks and cut-outs out."""

import collections
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from tfkit.errors import InputError, UsageError
from tfkit.media.image import ImageSource, flatten, held, one_huge_at_a_time, read_image
from tfkit.runtime import catalog
from tfkit.runtime.device import free_gigabytes, is_out_of_memory, stack_on
from tfkit.runtime.pipeline import Pipeline, finite
from tfkit.runtime.precision import convert
from tfkit.segment import classes, refine, weights
from tfkit.segment.result import Segmentation

PANORAMA = 2.5
"""A photo more than this many times as long as wide is seen in windows."""
MOST_WINDOWS = 24
"""The area that a long photo may be scaled to, in windows."""
GUIDE_CELL = 2
"""The encoder's input pixels per pixel of the small copy that edges are fitted on."""
EVIDENCE = 0.6
"""A class must be this likely somewhere in a photo to appear anywhere in it."""
SUBJECT = 0.85
"""The same for the main subject."""
_KEPT_PIXELS, _GPU_PIXELS = 16_000_000, 25_000_000


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    """At the size that the encoder sees."""
    size: tuple[int, int]
    whole: ImageSource
    """The decoded photo or, if that is large or was never made, where to read it."""


@dataclass(frozen=True)
class Scored:
    """A photo, and on the model's device, what it holds. The maps have the small copy's size."""

    photo: Photo
    ids: Tensor
    """Of the classes in it, with 0 for any that was not asked for."""
    probabilities: Tensor
    foreground: Tensor


class Segmenter(Pipeline[ImageSource, Photo, Scored, Segmentation]):
    """Semantic segmentation. Call it on a path, a file's bytes, a PIL image or an RGB array."""

    task = "segment"

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str = "auto",
        *,
        only: Sequence[str] = (),
        size: int | None = None,
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        if size is not None and not 56 <= size <= 2048:
            raise UsageError("size is from 56 to 2048")
        super().__init__(model, device, precision, batch_size=batch_size, threads=threads)
        self.classes = self._settings.classes
        self.size = size or self._settings.size
        self._only = classes.select(self.classes, [only] if isinstance(only, str) else only)

    def _locate(self) -> Path:
        found = catalog.find(self._model_name, self.task)
        if isinstance(found, catalog.Entry) and found.url:
            from tfkit.segment.convert import fetch_published

            fetch_published(found)
        return super()._locate()

    def _load(self, path: Path) -> list[nn.Module]:
        network, self._settings = weights.load(path)
        self.network = convert(network, self.device, self.precision)
        return [self.network.encoder]

    def _input_size(self, width: int, height: int) -> list[int]:
        patch, aspect = self.network.config.patch, max(width / height, height / width)
        short = self.size if self._settings.window else self.size / math.sqrt(min(aspect, PANORAMA))
        area = MOST_WINDOWS * self.size**2
        short = max(patch, min(short, math.sqrt(area / aspect)))
        sides = [patch * max(1, round(side / patch)) for side in (short, min(short * aspect, area / short))]
        return sides[::-1] if width > height else sides

    def _hold(self, source: ImageSource) -> ImageSource:
        return held(source)

    def _split(self, source: ImageSource) -> Iterator[Photo]:
        rereadable = isinstance(source, bytes) or (isinstance(source, str | os.PathLike) and os.path.isfile(source))
        image, size = read_image(source, at_least=self.size if rereadable else None)
        pixels = flatten(image).resize(self._input_size(*size), Image.Resampling.BICUBIC, reducing_gap=3)
        keep = image.size == size and (math.prod(size) <= _KEPT_PIXELS or not rereadable)
        photo = Photo(np.asarray(pixels), size, image if keep else source)
        del image  # this frame lives until the batch is taken
        yield photo

    def _cost(self, unit: Photo) -> float:
        return unit.pixels.size / 3 / 280**2 + isinstance(unit.whole, Image.Image) * math.prod(unit.size) / 4e6

    def _full_batch(self) -> float:
        # One photo's tokens already fill a CPU's kernels, and stay in its cache.
        return 0.5 if self.device.type == "cpu" else min(64, 16 * free_gigabytes(self.device))

    def _windows(self, height: int, width: int) -> list[tuple[slice, slice]]:
        patch, settings = self.network.config.patch, self._settings
        window = settings.window or max(self.size * math.sqrt(PANORAMA) + patch, min(height, width))
        stride = settings.stride or window * 2 / 3
        side, step = (patch * max(1, round(length / patch)) for length in (window, stride))
        rows, columns = (
            [slice(at, min(at + side, length)) for at in (*range(0, length - side, step), max(0, length - side))]
            for length in (height, width)
        )
        return [(row, column) for row in rows for column in columns]

    def _run(self, units: list[Photo]) -> list[Scored]:
        by_shape = collections.defaultdict(list)
        for n, photo in enumerate(units):
            for window in self._windows(*photo.pixels.shape[:2]):
                by_shape[photo.pixels[window].shape].append((n, window))
        found = collections.defaultdict(list)
        for shape, views in by_shape.items():
            count = max(1, int(self._budget * 280**2 / (shape[0] * shape[1])))
            for chunk in (views[at : at + count] for at in range(0, len(views), count)):
                batch = stack_on(self.device, [units[n].pixels[window] for n, window in chunk])
                scores = finite(self.network(self._settings.normalize(batch).to(self.dtype))).float()
                for (n, window), view in zip(chunk, scores, strict=True):
                    found[n].append((window, view))
        return [self._scored(photo, _average(found[n], photo.pixels.shape)) for n, photo in enumerate(units)]

    def _scored(self, photo: Photo, scores: Tensor) -> Scored:
        count, size = len(self.classes), [round(side / GUIDE_CELL) for side in photo.pixels.shape[:2]]
        likely = scores[:count].softmax(0).flatten(1)
        peaks, shares = likely.amax(1), (likely == likely.amax(0)).float().mean(1)
        ids = ((peaks >= peaks.max().clamp(max=EVIDENCE)) | (shares > 0.05)).nonzero()[:, 0]
        maps = F.interpolate(torch.cat([scores[ids], scores[count:]])[None], size, mode="bilinear")[0]
        probabilities = maps[: len(ids)].softmax(0)
        if self._only or not self._settings.subject:
            wanted = torch.isin(ids, ids.new_tensor(self._only)) if self._only else ids > 0
            ids, foreground = ids * wanted, (probabilities * wanted[:, None, None]).sum(0)
        else:
            foreground = maps[-1].sigmoid() * (maps[-1].max().sigmoid() >= SUBJECT)
        return Scored(photo, ids.byte(), probabilities, foreground)

    def join(self, parts: list[Scored]) -> Segmentation:
        (part,) = parts
        photo, foreground, device = part.photo, part.foreground.cpu().numpy(), self.device
        small = cv2.resize(photo.pixels, foreground.shape[::-1], interpolation=cv2.INTER_AREA)
        with one_huge_at_a_time(photo.size):
            image = photo.whole if isinstance(photo.whole, Image.Image) else read_image(photo.whole)[0]
            if image.size != photo.size:
                raise InputError("it changed while it was being read")
            opaque, mask = flatten(image), None
            if device.type != "cpu" and math.prod(photo.size) <= _GPU_PIXELS:
                try:
                    pixels, guide = (stack_on(device, [array])[0] for array in (np.asarray(opaque), small))
                    mask = refine.label_on_gpu(pixels, refine.Guide(guide), part.probabilities, part.ids).cpu().numpy()
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
            if mask is None:
                probabilities, ids = part.probabilities.contiguous().cpu().numpy(), part.ids.cpu().numpy()
                mask = refine.label(opaque, refine.Guide(small), probabilities, ids)
        return Segmentation(image, mask, self.classes, lambda: refine.matte(opaque, refine.Guide(small), foreground))


def _average(views: list[tuple[tuple[slice, slice], Tensor]], shape: tuple[int, ...]) -> Tensor:
    """The scores of a whole photo from those of its windows."""
    (rows, _), first = views[0]
    if len(views) == 1:
        return first
    scale = first.shape[1] / (rows.stop - rows.start)
    total = first.new_zeros(len(first) + 1, round(shape[0] * scale), round(shape[1] * scale))
    for window, scores in views:
        y, x = (round(span.start * scale) for span in window)
        part = total[:, y : y + scores.shape[1], x : x + scores.shape[2]]
        part[:-1] += scores
        part[-1] += 1
    return total[:-1] / total[-1]
