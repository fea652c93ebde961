"""The layouts of labelled data that `tfkit train` and `tfkit eval` read."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from tfkit.errors import InputError
from tfkit.media.image import decoding, flatten, open_image, read_image
from tfkit.media.source import opened
from tfkit.media.text import read_lines
from tfkit.runtime.device import cores

IGNORE = 255
T = TypeVar("T")


def _rows(path: Path) -> list[tuple[str, str]]:
    if not (rows := read_lines(path)):
        raise InputError(f"{path}: no labels in it")
    return rows


def _existing(folder: Path, name: str, place: str) -> Path:
    path = folder / name.strip().replace("\\", "/")
    if not path.is_file():
        hint = "; save the labels without quoting" if name.startswith('"') else ""
        raise InputError(f"{place}: there is no file {str(path)!r}{hint}")
    return path


def texts(folder: Path) -> list[tuple[Path, str]]:
    """`labels.tsv`: a path, a tab and the text, with no header and no quoting."""
    labelled = []
    for place, line in _rows(folder / "labels.tsv"):
        name, tab, text = line.partition("\t")
        if not tab and not (folder / name.strip()).is_file():
            raise InputError(f"{place}: expected a path, a tab and the text")
        if "\t" in text.strip():
            raise InputError(f"{place}: expected two columns, a path and the text, but there are more")
        labelled.append((_existing(folder, name, place), text.strip()))
    return labelled


@dataclass(frozen=True)
class PageLabels:
    image: Path
    polygons: list[np.ndarray]
    texts: list[str | None]
    """None marks text that nobody could read."""


def pages(folder: Path) -> list[PageLabels]:
    """`labels.jsonl`: an image and its words' polygons and texts on each line."""
    labelled = []
    for place, line in _rows(folder / "labels.jsonl"):
        try:
            record = json.loads(line)
            polygons = [np.array(word["polygon"], np.float32).reshape(-1, 2) for word in record["words"]]
            if not all(np.isfinite(polygon).all() for polygon in polygons):
                raise ValueError("a polygon has a point that is not a number")
            words = [None if word["text"] is None else str(word["text"]) for word in record["words"]]
            labelled.append(PageLabels(_existing(folder, record["image"], place), polygons, words))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f'{place}: expected {{"image", "words": [{{"polygon", "text"}}]}}: {error!r}') from error
    return labelled


def has_pages(folder: Path) -> bool:
    return (folder / "labels.jsonl").exists()


@dataclass(frozen=True)
class MaskSet:
    classes: list[str]
    images: list[Path]
    masks: list[Path]

    def mask(self, index: int, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """`shape` is that of its photo, which it must match."""

        def read(path: Path) -> np.ndarray:
            with opened(path) as file, decoding():
                ids = np.asarray(open_image(file))
            if ids.ndim != 2:
                raise InputError("a mask has one channel, the class number, but this has colours")
            if ((ids >= len(self.classes)) & (ids != IGNORE)).any():
                highest = ids[ids != IGNORE].max()
                raise InputError(f"it has class {highest}, but classes.txt names only 0 to {len(self.classes) - 1}")
            if shape is not None and ids.shape != shape:
                raise InputError("it is not the size of its photo as displayed")
            return ids.astype(np.uint8)

        return naming(read, self.masks[index])


def masks(folder: Path) -> MaskSet:
    """`classes.txt`, `images/ID.*` and `masks/ID.png`."""
    classes = [line.strip() for _, line in _rows(folder / "classes.txt")]
    if len(set(classes)) < len(classes) or len(classes) >= IGNORE:
        raise InputError(f"{folder / 'classes.txt'}: expected up to {IGNORE - 1} different names, one a line")
    images = sorted(path for path in (folder / "images").glob("[!.]*") if path.is_file())
    if not images:
        raise InputError(f"{folder / 'images'}: no images there")
    return MaskSet(classes, images, [_existing(folder, f"masks/{path.stem}.png", str(path)) for path in images])


def naming(read: Callable[[Path], T], path: Path) -> T:
    try:
        return read(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def load_images(paths: Sequence[Path], mode: str = "RGB") -> list[np.ndarray]:
    def read(path: Path) -> np.ndarray:
        return np.asarray(flatten(read_image(path)[0]).convert(mode))

    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(lambda path: naming(read, path), paths))
