"""Documents as plain text, Tesseract's table and hOCR."""

import html
import itertools
from collections.abc import Iterable, Iterator

import tfkit
from tfkit.media.text import tsv
from tfkit.read_text.result import Document, Line, Page, Word

_COLUMNS = "level page_num block_num par_num line_num word_num left top width height conf text"


def text_lines(pages: Iterable[Page]) -> Iterator[str]:
    """A form feed, on a line of its own so that each line of text stays whole for grep, parts the pages."""
    for n, page in enumerate(pages):
        yield from ["\f"] * bool(n) + [line.text for line in page.lines]


def _blocks(page: Page) -> list[list[Line]]:
    return [list(lines) for _, lines in itertools.groupby(page.lines, lambda line: line.block)]


def _around(words: Iterable[Word]) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = zip(*(word.box for word in words), strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def table(document: Document) -> str:
    rows: list[Iterable[str | float]] = [_COLUMNS.split()]

    def add(place: tuple[int, ...], box: tuple[int, int, int, int], word: Word | None = None) -> None:
        x0, y0, x1, y1 = box
        read = (round(100 * word.confidence, 1), word.text) if word else (-1, "")
        rows.append((len(place), *place, *[0] * (5 - len(place)), x0, y0, x1 - x0, y1 - y0, *read))

    for page in document.pages:
        add((page.number,), (0, 0, page.width, page.height))
        for b, lines in enumerate(_blocks(page), start=1):
            for place in ((page.number, b), (page.number, b, 1)):
                add(place, _around(word for line in lines for word in line.words))
            for n, line in enumerate(lines, start=1):
                add((page.number, b, 1, n), _around(line.words))
                for w, word in enumerate(line.words, start=1):
                    add((page.number, b, 1, n, w), word.box, word)
    return tsv(rows)


def hocr(document: Document) -> str:
    ids = itertools.count(1)

    def element(tag: str, kind: str, box: tuple[int, ...], inside: str, more: str = "") -> str:
        return f'<{tag} class="{kind}" id="e{next(ids)}" title="bbox {" ".join(map(str, box))}{more}">{inside}</{tag}>'

    def line(words: tuple[Word, ...]) -> str:
        spans = (
            element("span", "ocrx_word", w.box, html.escape(w.text), f"; x_wconf {100 * w.confidence:.0f}")
            for w in words
        )
        return element("span", "ocr_line", _around(words), " ".join(spans)) + "\n"

    def block(lines: list[Line]) -> str:
        box = _around(word for each in lines for word in each.words)
        return element(
            "div", "ocr_carea", box, element("p", "ocr_par", box, "\n" + "".join(line(n.words) for n in lines))
        )

    pages = (
        element(
            "div", "ocr_page", (0, 0, p.width, p.height), "\n".join(map(block, _blocks(p))), f"; ppageno {p.number - 1}"
        )
        for p in document.pages
    )
    head = (
        '<title></title>\n<meta http-equiv="Content-Type" content="text/html; charset=utf-8"/>\n'
        f'<meta name="ocr-system" content="tfkit {tfkit.__version__}"/>\n'
        '<meta name="ocr-capabilities" content="ocr_page ocr_carea ocr_par ocr_line ocrx_word ocrp_wconf"/>'
    )
    body = "\n".join(pages)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE html>\n<html xmlns="http://www.w3.org/1999/xhtml">\n'
        f"<head>\n{head}\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )
