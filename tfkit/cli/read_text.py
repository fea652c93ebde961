"""`tfkit read-text`"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfkit.batch.task import Engine, Format, Task
from tfkit.cli.options import Common, Inputs, formats_option, with_common
from tfkit.errors import UsageError
from tfkit.media import suffixes
from tfkit.media.text import to_json
from tfkit.runtime import catalog

if TYPE_CHECKING:
    from tfkit.read_text.result import Document, Page

MAX_PAGE = 100_000


@dataclass
class ReadText(Task):
    kinds = "images or PDFs"
    suffixes = suffixes.PAGES
    formats = {name: Format(f".{name}", name == "pdf") for name in ("txt", "json", "tsv", "hocr", "pdf")} | {
        "overlay": Format(".overlay.png", True)
    }

    common: Common
    options: dict[str, Any] = field(default_factory=dict)

    def settings(self) -> object:
        models = (
            catalog.fingerprint(self.common.model, "read-text"),
            catalog.fingerprint(self.options.get("finder"), "find-text"),
        )
        return [models, self.common.precision, self.options | {"finder": None}]

    def load(self) -> Engine:
        from tfkit import TextReader

        return TextReader(**self.common.engine, **self.options)

    def lines(self, parts: Iterator["Page"]) -> Iterator[str]:
        from tfkit.read_text import formats

        return formats.text_lines(parts)

    def progress(self, part: "Page") -> tuple[float, str]:
        return (part.number / part.count, f"page {part.number} of {part.count}") if part.count > 1 else (0, "")

    def render(self, result: "Document", format: str, source: Any) -> bytes:
        from tfkit.read_text import formats

        if format == "pdf":
            from tfkit.read_text.searchable import searchable_pdf

            return searchable_pdf(result, source)
        if format == "overlay":
            from tfkit.media.image import to_png
            from tfkit.read_text.overlay import overlay

            return to_png(overlay(result, source))
        if format == "txt":
            return "".join(f"{line}\n" for line in formats.text_lines(result.pages)).encode()
        if format == "json":
            return (to_json(result.to_dict()) + "\n").encode()
        return (formats.table if format == "tsv" else formats.hocr)(result).encode()


def _pages(ranges: str) -> list[int]:
    numbers: set[int] = set()
    for part in ranges.split(","):
        match = re.fullmatch(r"\s*(\d{1,5})(-(\d{1,5})?)?\s*", part)
        first, last = (int(match[1]), int(match[3] or (MAX_PAGE if match[2] else match[1]))) if match else (0, 0)
        if not 1 <= first <= last:
            raise UsageError(f"--pages takes numbers from 1 and ranges, such as 1,3-5,9-; not {ranges!r}")
        numbers.update(range(first, last + 1))
    return sorted(numbers)


@with_common
def read_text(
    common: Common,
    inputs: Inputs = None,
    format: Annotated[list[str] | None, formats_option(ReadText)] = None,
    crop: Annotated[bool, typer.Option("--crop", help="Each image is one word or line already.")] = False,
    pages: Annotated[str | None, typer.Option(metavar="1,3-5,9-", help="Which pages of a PDF or TIFF.")] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, metavar="0..1", help="Drop words that are less sure. Default: only what looks like no text."
        ),
    ] = None,
    allow: Annotated[str | None, typer.Option(metavar="CHARACTERS", help="Read only these, e.g. 0123456789.")] = None,
    finder: Annotated[str | None, typer.Option(metavar="NAME|PATH", help="The model that finds the words.")] = None,
) -> int:
    """Read the text in photos, screenshots, scans and PDFs.

    \b
      tfkit read-text sign.jpg
      tfkit read-text scans/ --out searchable/ --format pdf
      tfkit read-text screenshots/ | grep -i invoice
    """
    options = {
        "crop": crop,
        "pages": None if pages is None else _pages(pages),
        "min_confidence": min_confidence,
        "allow": allow,
        "finder": finder,
    }
    return common.run(ReadText(common, options), inputs, format)
