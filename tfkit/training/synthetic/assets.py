"""The fonts, words and photos that synthetic text is made from."""

import random
from pathlib import Path

import cv2
import numpy as np

from tfkit.errors import UsageError
from tfkit.training.datasets import load_images
from tfkit.training.synthetic.fonts import Face, faces_in
from tfkit.training.synthetic.texts import Texts


class Assets:
    """A folder with `fonts/plain`, `fonts/varied`, `words`, `backgrounds` and, if wanted, `fonts/foreign`."""

    def __init__(self, folder: Path) -> None:
        self.plain, self.varied, self.foreign = (faces_in(folder / "fonts" / n) for n in ("plain", "varied", "foreign"))
        self.texts = Texts(folder / "words")
        self.photos = load_images(sorted(path for path in (folder / "backgrounds").rglob("*") if path.is_file()))
        needed = {
            "fonts/plain": self.plain,
            "fonts/varied": self.varied,
            "words": self.texts.languages,
            "backgrounds": self.photos,
        }
        for name, found in needed.items():
            if not found:
                raise UsageError(f"{folder / name}: synthetic text needs files there")

    def face(self, rng: random.Random, plain: float) -> Face:
        return rng.choice(self.plain if rng.random() < plain else self.varied)

    def texture(self, rng: random.Random, height: int, width: int, share: tuple[float, float]) -> np.ndarray:
        """A piece of a photo, `share` of its width across, stretched to this size."""
        photo = rng.choice(self.photos)
        w = max(1, int(photo.shape[1] * rng.uniform(*share)))
        h = max(1, min(photo.shape[0], int(w * height / width * rng.uniform(0.7, 1.4))))
        x, y = rng.randint(0, photo.shape[1] - w), rng.randint(0, photo.shape[0] - h)
        return cv2.resize(photo[y : y + h, x : x + w], (width, height))
