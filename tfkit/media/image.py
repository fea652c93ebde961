"""Any image, as it is displayed: upright, 8-bit sRGB."""

import contextlib
import functools
import io
import math
import os
import threading
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tfkit.errors import InputError, cause
from tfkit.media.source import opened

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 300_000_000
# Pillow reads many more, among them EPS, by running Ghostscript on the file.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "ICO", "HEIF")
_DEEP = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


_huge = threading.RLock()


def one_huge_at_a_time(size: tuple[int, int]) -> contextlib.AbstractContextManager[Any]:
    """Threads take turns at images so large that a few at once would exhaust a laptop's memory."""
    return _huge if math.prod(size) > 30_000_000 else contextlib.nullcontext()


@functools.cache
def _configure_pillow() -> None:
    import pi_heif

    pi_heif.register_heif_opener()
    # Pillow's own limit would refuse a 200-megapixel phone photo, and it has no per-call setting.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", module=r"PIL\.")


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turn the many things that a damaged file makes Pillow raise into one."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise InputError("not an image in a known format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:
        raise InputError(f"damaged image: {cause(error)}") from error


def open_image(file: IO[bytes]) -> Image.Image:
    """Read the header only."""
    _configure_pillow()
    with decoding():
        return Image.open(file, formats=FORMATS)


def held(source: ImageSource) -> ImageSource:
    """A copy of an image in memory, which its owner may then close or draw over."""
    if isinstance(source, Image.Image | np.ndarray):
        with contextlib.suppress(Exception):  # decoding it will fail again, and say why
            return source.copy()
    return source


def from_memory(source: Image.Image | np.ndarray) -> Image.Image:
    if isinstance(source, Image.Image):
        with decoding():
            upright = ImageOps.exif_transpose(source)  # a copy, so the caller's image is never changed
        return upright
    if source.ndim == 3 and source.shape[2] == 1:
        source = source[..., 0]
    if not (source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (3, 4))) or not source.size:
        raise InputError(f"an image array is (height, width) or (height, width, 3 or 4), not {source.shape}")
    with decoding():
        return Image.fromarray(source if source.dtype == np.uint8 else _to_bytes(source))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    """White is 1, 255 or 65535, whichever is the least that holds the values; 1 only for floats and booleans."""
    values = np.nan_to_num(values)
    highest = float(values.max())
    white = next((top for top in (int(values.dtype.kind in "fb"), 255, 65535) if highest <= top), highest)
    return (values.clip(0) * np.float32(255 / max(white, 1)) + 0.5).astype(np.uint8)


def read_image(source: ImageSource, at_least: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The first frame as RGB, or RGBA if it has transparency, and its displayed width and height.

    With `at_least`, a JPEG may be decoded smaller, but with no side under that many pixels.
    """
    if isinstance(source, Image.Image | np.ndarray):
        return displayed(from_memory(source))
    with opened(source) as file:
        return displayed(open_image(file), at_least)


def displayed(image: Image.Image, at_least: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    with decoding(), one_huge_at_a_time(image.size):
        size = image.size
        if at_least:
            image.draft(None, (at_least, at_least))
        drafted = image.size != size
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8):
            size = size[::-1]
        ImageOps.exif_transpose(image, in_place=True)
        return _to_srgb(image), size if drafted else image.size


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode in _DEEP:
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA")
        alpha, image = image.getchannel("A"), image.convert(image.mode[:-1])
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if profile and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    if alpha and alpha.getextrema() != (255, 255):
        image.putalpha(alpha)
    return image


@functools.lru_cache(8)
def _transform(profile: bytes, mode: str) -> Any:
    """None where the profile is sRGB already, or is broken, in which case viewers ignore it too."""
    from PIL import ImageCms

    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and ImageCms.getProfileDescription(embedded).startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def flatten(image: Image.Image) -> Image.Image:
    """RGB, with any transparency laid over black or white, whichever the opaque pixels stand out against."""
    if image.mode == "RGB":
        return image
    small = np.asarray(image.resize((min(image.width, 512), min(image.height, 512)), Image.Resampling.BOX), np.float32)
    brightness = (small[..., :3].mean(2) * small[..., 3]).sum() / max(small[..., 3].sum(), 1)
    backdrop = Image.new("RGB", image.size, "black" if brightness > 140 else "white")
    backdrop.paste(image, mask=image)
    return backdrop


def to_png(image: Image.Image) -> bytes:
    """With none of the source's metadata. Level 1 is several times faster than the default, and a fifth larger."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None)
    return buffer.getvalue()


@functools.lru_cache(64)
def label_font(size: int) -> Any:
    """For legends and overlays. Pillow's own font has no accents, so a common system font comes first."""
    from PIL import ImageFont

    for name in ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
