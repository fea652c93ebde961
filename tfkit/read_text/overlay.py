"""A picture of what was read, and where."""

import math

from PIL import Image, ImageDraw

from tfkit.media.image import ImageSource, label_font
from tfkit.media.pages import read_pages
from tfkit.read_text.result import Document, Page

MAX_PIXELS = 60_000_000
"""For all pages together, which are scaled down to fit."""


def _ink(confidence: float) -> str:
    return "#12803c" if confidence >= 0.9 else "#c77700" if confidence >= 0.6 else "#d0202a"


def _draw(page: Page, image: Image.Image, scale: float) -> Image.Image:
    width, height = image.size
    picture = Image.new("RGB", (2 * width, height), "white")
    picture.paste(image)
    draw = ImageDraw.Draw(picture)
    for word in page.words:
        points = [(x * scale, y * scale) for x, y in word.polygon]
        (x0, y0), (x1, y1), tall = points[0], points[len(points) // 2 - 1], math.dist(points[0], points[-1])
        draw.line([*points, points[0]], _ink(word.confidence), max(1, round(tall / 20)))
        fitting = math.hypot(x1 - x0, y1 - y0) / max(1, label_font(32).getlength(word.text)) * 32
        centre = width + sum(x for x, _ in points) / len(points), sum(y for _, y in points) / len(points)
        draw.text(
            centre, word.text, _ink(word.confidence), label_font(round(max(6, min(tall, fitting, 400)))), anchor="mm"
        )
    return picture


def overlay(document: Document, source: ImageSource) -> Image.Image:
    """Each page with its words outlined, beside the words as read: green if sure, then amber, then red."""
    pages = document.pages
    scale = min(1, math.sqrt(MAX_PIXELS / (2 * max(p.width for p in pages) * sum(p.height for p in pages))))
    sheets = read_pages(source, {page.number for page in pages})
    sizes = [(max(1, round(page.width * scale)), max(1, round(page.height * scale))) for page in pages]
    whole, top = Image.new("RGB", (2 * max(w for w, _ in sizes), sum(h + 2 for _, h in sizes) - 2), "grey"), 0
    for page, sheet, size in zip(pages, sheets, sizes, strict=True):
        whole.paste(_draw(page, sheet.image.resize(size, reducing_gap=2), scale), (0, top))
        top += size[1] + 2
    return whole
