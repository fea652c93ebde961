"""What was read: pages of lines of words."""

from dataclasses import dataclass
from typing import Any

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    polygon: tuple[Point, ...]
    """Clockwise from the top left of the word as it is read: four corners, or ten points if it is curved."""
    confidence: float

    @property
    def box(self) -> tuple[int, int, int, int]:
        xs, ys = zip(*self.polygon, strict=True)
        return round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys))


@dataclass(frozen=True, slots=True)
class Line:
    words: tuple[Word, ...]
    block: int = 1
    """Which column or run of rows it is in, from 1."""

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


@dataclass(frozen=True, slots=True)
class Page:
    width: int
    height: int
    lines: tuple[Line, ...]
    number: int = 1
    count: int = 1
    """How many pages its file has."""

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def words(self) -> list[Word]:
        return [word for line in self.lines for word in line.words]


@dataclass(frozen=True)
class Document:
    pages: tuple[Page, ...]

    @property
    def text(self) -> str:
        return "\f".join(page.text for page in self.pages)

    @property
    def words(self) -> list[Word]:
        return [word for page in self.pages for word in page.words]

    def to_dict(self) -> dict[str, Any]:
        def line(line: Line) -> dict[str, Any]:
            words = [
                {"text": w.text, "polygon": [*map(list, w.polygon)], "confidence": w.confidence} for w in line.words
            ]
            return {"text": line.text, "words": words}

        pages = [
            {"page": p.number, "width": p.width, "height": p.height, "lines": [*map(line, p.lines)]} for p in self.pages
        ]
        return {"text": self.text, "pages": pages}
