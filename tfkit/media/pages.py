"""The pages of a PDF or a TIFF, one at a time. Any other image is one page."""

import contextlib
import math
import threading
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from tfkit.errors import InputError, cause
from tfkit.media.image import ImageSource, decoding, displayed, flatten, open_image, read_image
from tfkit.media.source import opened

MAX_PAGES = 20_000
PDF_DPI = 200
MAX_SHEET_PIXELS = 50_000_000
"""A larger page is read at this size."""

pdfium_lock = threading.RLock()
"""PDFium may be used by one thread at a time, whatever the document."""


class Sheet(NamedTuple):
    image: Image.Image
    """RGB. Smaller than `size` only for a huge page."""
    size: tuple[int, int]
    number: int = 1
    pages: int = 1
    """How many the file has."""
    dpi: float | None = None


def is_pdf(file: IO[bytes]) -> bool:
    head = file.read(1024)
    file.seek(0)
    return b"%PDF-" in head and not head.startswith((b"\xff\xd8", b"\x89PNG", b"II*", b"MM\0"))


@contextlib.contextmanager
def open_pdf(file: IO[bytes]) -> Iterator[Any]:
    import pypdfium2 as pdfium

    try:
        with pdfium_lock:
            document = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        raise InputError(
            "the PDF is encrypted, and needs a password" if locked else "damaged or truncated PDF"
        ) from error
    try:
        yield document
    except pdfium.PdfiumError as error:
        raise InputError(f"damaged PDF: {cause(error)}") from error
    finally:
        with pdfium_lock:
            document.close()


def _numbers(count: int, wanted: Collection[int] | None) -> list[int]:
    if count > MAX_PAGES:
        raise InputError(f"over the limit of {MAX_PAGES} pages")
    if not (numbers := [n for n in range(1, count + 1) if wanted is None or n in wanted]):
        raise InputError(f"it has {count} page{'s' * (count != 1)}, and none of those asked for")
    return numbers


def read_pages(source: ImageSource, wanted: Collection[int] | None = None) -> Iterator[Sheet]:
    if isinstance(source, Image.Image | np.ndarray):
        yield _sheet(*read_image(source), 1, 1, None)
        return
    with opened(source) as file:
        if is_pdf(file):
            yield from _render(file, wanted)
            return
        image = open_image(file)
        frames = _tiff_pages(image) if image.format == "TIFF" else [0]
        for number in _numbers(len(frames), wanted):
            with decoding():
                if len(frames) > 1 or frames[0]:
                    image.seek(frames[number - 1])
                across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
            # Beyond what will be kept, a JPEG need not be decoded in full.
            shrink = math.sqrt(MAX_SHEET_PIXELS / max(1, image.width * image.height))
            page, size = displayed(image, int(min(image.size) * shrink * 0.7) if shrink < 1 else None)
            dpi = across if 100 <= across == down <= 2400 else None
            yield _sheet(page.copy() if page is image and len(frames) > 1 else page, size, number, len(frames), dpi)


def _tiff_pages(image: Any) -> list[int]:
    """The frames that are pages, rather than thumbnails of them."""
    frames = []
    with decoding(), contextlib.suppress(EOFError):
        for frame in range(2 * MAX_PAGES + 1):
            image.seek(frame)
            if not image.tag_v2.get(254, 0) & 1:  # NewSubfileType
                frames.append(frame)
    with decoding():
        image.seek(0)
    return frames or [0]


def _sheet(image: Image.Image, size: tuple[int, int], number: int, pages: int, dpi: float | None) -> Sheet:
    if (excess := image.width * image.height / MAX_SHEET_PIXELS) > 1:
        image = image.reduce(math.ceil(math.sqrt(excess)))
    return Sheet(flatten(image), size, number, pages, dpi)


def _render(file: IO[bytes], wanted: Collection[int] | None) -> Iterator[Sheet]:
    numbers: list[int] = []
    done = 0
    while not numbers or done < len(numbers):
        # PDFium keeps all that it has parsed, a scan's every image too, until the document is closed.
        with open_pdf(file) as document:
            with pdfium_lock:
                document.init_forms()
                count = len(document)
            numbers = numbers or _numbers(count, wanted)
            for number in numbers[done : done + 16]:
                with pdfium_lock, contextlib.closing(document[number - 1]) as page:
                    width, height = (max(1.0, side) for side in page.get_size())
                    scale = min(
                        PDF_DPI / 72, math.sqrt(MAX_SHEET_PIXELS / 2 / (width * height)), 60_000 / max(width, height)
                    )
                    with contextlib.closing(page.render(scale, rev_byteorder=True)) as bitmap:
                        image = bitmap.to_pil().convert("RGB")
                done += 1
                yield Sheet(image, image.size, number, count, 72 * scale)
