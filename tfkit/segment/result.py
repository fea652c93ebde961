"""A segmented photo, and the pictures that can be made of it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from tfkit.media.image import flatten, label_font
from tfkit.segment.classes import color


@dataclass(frozen=True)
class Region:
    """All the pixels of one class."""

    id: int
    name: str
    fraction: float
    box: tuple[int, int, int, int]
    """Left, top, right and bottom; the last two are one past the last pixel."""


class Segmentation:
    def __init__(
        self, photo: Image.Image, mask: np.ndarray, names: Sequence[str], alpha: Callable[[], np.ndarray]
    ) -> None:
        self.photo = photo
        """Upright and in sRGB."""
        self.mask = mask
        """(height, width) of class ids."""
        self.names = names
        """The name of each id."""
        self._alpha = functools.cache(alpha)

    @functools.cached_property
    def classes(self) -> list[Region]:
        """The classes that are present, largest first."""
        regions = []
        for n, count in enumerate(Image.fromarray(self.mask).histogram()):
            if count:
                x, y, w, h = cv2.boundingRect((self.mask == n).view(np.uint8))
                regions.append(Region(n, self.names[n], float(f"{count / self.mask.size:.4g}"), (x, y, x + w, y + h)))
        return sorted(regions, key=lambda region: -region.fraction)

    def to_dict(self) -> dict[str, Any]:
        regions = [vars(region) | {"box": list(region.box)} for region in self.classes]
        return {"width": self.photo.width, "height": self.photo.height, "classes": regions}

    def mask_image(self) -> Image.Image:
        """A palette image whose pixel values are the class ids."""
        image = Image.fromarray(self.mask)
        # A full palette, since with a short one PNG packs pixels into fewer bits, which some readers rescale.
        image.putpalette(bytes(v for n, name in enumerate(self.names) for v in color(n, name)).ljust(768, b"\0"))
        return image

    def matte(self) -> Image.Image:
        """The cutout's alpha, as a grey image."""
        alpha = self._alpha()
        if self.photo.mode == "RGBA":
            alpha = np.minimum(alpha, np.asarray(self.photo.getchannel("A")))
        return Image.fromarray(alpha)

    def cutout(self, background: str | tuple[int, ...] | None = None) -> Image.Image:
        """RGBA: the classes that were asked for, or else the main subject, on `background` or on nothing."""
        matte = self.matte()
        picture = Image.new("RGBA", self.photo.size)
        # What was cut away is blanked too, or any editor could bring it back.
        picture.paste(self.photo, mask=matte.point(lambda alpha: 255 * bool(alpha)))
        picture.putalpha(matte)
        return Image.alpha_composite(Image.new("RGBA", picture.size, background), picture) if background else picture

    def overlay(self) -> Image.Image:
        """The photo tinted by class, with a legend below it."""
        shown = [region for region in self.classes if region.id]
        width, height = self.photo.size
        size = max(12, round(min(width, math.sqrt(width * height)) / 36))
        font, places, x, y = label_font(size), [], size // 2, size // 2
        for region in shown:
            text = f"{region.name} {region.fraction:.0%}" if region.fraction >= 0.01 else f"{region.name} <1%"
            length = round(font.getlength(text)) + 5 * size // 2
            if x + length > width and x > size // 2:
                x, y = size // 2, y + 3 * size // 2
            places.append((region, text, x, height + y))
            x += length
        picture = Image.new("RGB", (width, height + (y + 3 * size // 2 if shown else 0)), "white")
        picture.paste(flatten(self.photo))
        tint = self.mask_image()
        for top in range(0, height, 1024):  # in bands, so that a huge photo is not copied again
            box = 0, top, width, min(height, top + 1024)
            strength = Image.fromarray((self.mask[top : box[3]] > 0) * np.uint8(135))
            picture.paste(tint.crop(box).convert("RGB"), box, strength)
        draw = ImageDraw.Draw(picture)
        for region, text, x, y in places:
            draw.rectangle((x, y, x + size, y + size), color(region.id, region.name))
            draw.text((x + 1.35 * size, y + size / 2), text, "black", font, anchor="lm")
        return picture
