"""Scoring a model on a labelled folder, through the same classes that the commands use."""

import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tfkit
from tfkit.errors import InputError
from tfkit.segment.classes import SUBJECT
from tfkit.training import datasets, metrics


def evaluate(
    task: str, folder: Path, model: str | os.PathLike[str] | None = None, device: str = "auto", precision: str = "auto"
) -> dict[str, Any]:
    """Scores in percent, with the number of files under "files"."""
    if task == "segment":
        labelled = datasets.masks(folder)
        segmenter = tfkit.Segmenter(model, device, precision)
        results = segmenter.map(labelled.images)
        if SUBJECT in labelled.classes:
            return score_masks(labelled, ["background", SUBJECT], (np.asarray(r.matte()) >> 7 for r in results))
        return score_masks(labelled, segmenter.classes, (result.mask for result in results))
    labels = labelled_texts(folder)
    paths = [path for path, _ in labels]
    if task == "transcribe":
        metrics.normalizers()  # if they are not installed, say so before the work rather than after
        texts = [result.text for result in tfkit.Transcriber(model, device, precision).map(paths)]
    else:
        crop = task == "read-text" and not datasets.has_pages(folder)
        reading, finder = (None, model) if task == "find-text" else (model, None)
        texts = [r.text for r in tfkit.TextReader(reading, device, precision, crop=crop, finder=finder).map(paths)]
    return score_texts(task, folder, [(truth, text) for (_, truth), text in zip(labels, texts, strict=True)])


def _page_texts(folder: Path) -> Iterator[tuple[Path, str]]:
    return ((page.image, " ".join(filter(None, page.texts))) for page in datasets.pages(folder))


def labelled_texts(folder: Path) -> list[tuple[Path, str]]:
    return list(_page_texts(folder)) if datasets.has_pages(folder) else datasets.texts(folder)


def score_texts(task: str, folder: Path, pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Each of the folder's labels with what was read or heard."""
    if task == "transcribe":
        scores = metrics.word_error_rate(pairs)
    else:
        scores = metrics.bag_of_words(pairs) if datasets.has_pages(folder) else metrics.word_accuracy(pairs)
    return scores | {"files": len(pairs)}


def score_masks(labelled: datasets.MaskSet, names: Sequence[str], masks: Iterable[np.ndarray]) -> dict[str, Any]:
    overlaps = metrics.Overlaps(labelled.classes, names)
    for n, mask in enumerate(masks):
        overlaps.add(labelled.mask(n, mask.shape), mask)
    by_class, nameable = overlaps.by_class(), overlaps.shared()
    shared = {name: iou for name, iou in by_class.items() if name in nameable}
    if not set(shared) - set(metrics.CATCH_ALLS):
        raise InputError(f"the model names none of the classes in {labelled.masks[0].parent}")
    scores: dict[str, Any] = {"miou": statistics.fmean(by_class.values()), "classes": len(by_class)}
    if SUBJECT in by_class:
        scores = {"subject_iou": by_class[SUBJECT]}
    elif len(shared) < len(by_class):
        scores |= {"shared_miou": statistics.fmean(shared.values()), "shared_classes": len(shared)}
    return scores | {"files": len(labelled.images), "by_class": by_class}


def describe(scores: dict[str, Any]) -> str:
    shown = {name: value for name, value in scores.items() if not isinstance(value, dict)}
    return ", ".join(
        f"{name} {value:.2f}" if isinstance(value, float) else f"{name} {value}" for name, value in shown.items()
    )
