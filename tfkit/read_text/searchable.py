"""Searchable PDFs: the pages as they were, under text that cannot be seen."""

import contextlib
import ctypes
import io
import zlib
from collections.abc import Iterable
from typing import Any

from PIL import Image

from tfkit.media.image import ImageSource
from tfkit.media.pages import Sheet, is_pdf, open_pdf, pdfium_lock, read_pages
from tfkit.media.source import opened
from tfkit.read_text.result import Document, Line, Page, Word

DEFAULT_DPI = 200
_ADVANCE, _DESCENT = 0.5, 0.2
"""Of every glyph in our font, in ems. It has no outlines, and its codes are Unicode's, so it holds any script."""


class _Pdf:
    """Just enough of a PDF writer for pictures and invisible text."""

    def __init__(self) -> None:
        self._objects = [b"<< /Type /Catalog /Pages 2 0 R >>", b""]
        self._pages: list[int] = []
        ranges = [f"<{n:02X}00> <{n:02X}FF> <{n:02X}00>" for n in range(256) if not 0xD8 <= n <= 0xDF]
        groups = (ranges[at : at + 100] for at in range(0, len(ranges), 100))
        to_unicode = self._stream(
            "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /Identity-UCS def /CMapType 2 def\n"
            "1 begincodespacerange <0000> <FFFF> endcodespacerange\n"
            + "".join(f"{len(group)} beginbfrange\n{chr(10).join(group)}\nendbfrange\n" for group in groups)
            + "endcmap CMapName currentdict /CMap defineresource pop end end"
        )
        metrics = self._add(
            "<< /Type /FontDescriptor /FontName /Helvetica /Flags 32 /FontBBox [0 -200 500 800] /ItalicAngle 0 "
            "/Ascent 800 /Descent -200 /CapHeight 800 /StemV 80 >>"
        )
        glyphs = self._add(
            f"<< /Type /Font /Subtype /CIDFontType2 /BaseFont /Helvetica /DW 500 /FontDescriptor {metrics} 0 R "
            "/CIDToGIDMap /Identity /CIDSystemInfo << /Registry (Adobe) /Ordering (Identity) /Supplement 0 >> >>"
        )
        self._font = self._add(
            "<< /Type /Font /Subtype /Type0 /BaseFont /Helvetica /Encoding /Identity-H "
            f"/DescendantFonts [{glyphs} 0 R] /ToUnicode {to_unicode} 0 R >>"
        )

    def _add(self, body: str, data: bytes | None = None) -> int:
        self._objects.append(
            body.encode()
            if data is None
            else b"<< %b /Length %d >>\nstream\n%b\nendstream" % (body.encode(), len(data), data)
        )
        return len(self._objects)

    def _stream(self, text: str) -> int:
        return self._add("/Filter /FlateDecode", zlib.compress(text.encode()))

    def _picture(self, image: Image.Image) -> int:
        """Without loss if it has few colours, as scans in black and white or grey and most screenshots do."""
        colours = image.getcolors(4096)
        space, bits, encoding = "RGB", 8, "FlateDecode"
        if colours is None:
            image.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0, comment=b"")
            data, encoding = buffer.getvalue(), "DCTDecode"
        else:
            shades: list[Any] = [colour for _, colour in colours]
            if all(r == g == b for r, g, b in shades):
                space, bits = "Gray", 1 if all(shade[0] in (0, 255) for shade in shades) else 8
                image = image.convert("1" if bits == 1 else "L")
            data = zlib.compress(image.tobytes(), 3)
        kind = f"/ColorSpace /Device{space} /BitsPerComponent {bits} /Filter /{encoding}"
        return self._add(f"/Type /XObject /Subtype /Image /Width {image.width} /Height {image.height} {kind}", data)

    def add_page(self, page: Page, lines: Iterable[Line], scale: float, image: Image.Image | None = None) -> None:
        """`scale` is in points per pixel."""
        drawing, pictures = f"{scale:.6f} 0 0 {scale:.6f} 0 0 cm\n", ""
        if image:
            drawing += f"q {page.width} 0 0 {page.height} 0 0 cm /Picture Do Q\n"
            pictures = f"/XObject << /Picture {self._picture(image)} 0 R >>"
        content = self._stream(f"{drawing}BT 3 Tr /Text 1 Tf\n{''.join(_set(line, page.height) for line in lines)}ET")
        box = f"[0 0 {page.width * scale:.3f} {page.height * scale:.3f}]"
        resources = f"<< /Font << /Text {self._font} 0 R >> {pictures} >>"
        self._pages.append(
            self._add(f"<< /Type /Page /Parent 2 0 R /MediaBox {box} /Resources {resources} /Contents {content} 0 R >>")
        )

    def to_bytes(self) -> bytes:
        kids = " ".join(f"{number} 0 R" for number in self._pages)
        self._objects[1] = f"<< /Type /Pages /Kids [{kids}] /Count {len(self._pages)} >>".encode()
        file, table = io.BytesIO(), [b"0000000000 65535 f \n"]
        file.write(b"%PDF-1.5\n%\xe2\xe3\xcf\xd3\n")
        for number, body in enumerate(self._objects, start=1):
            table.append(b"%010d 00000 n \n" % file.tell())
            file.write(b"%d 0 obj\n%b\nendobj\n" % (number, body))
        ending = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (len(table), file.tell())
        file.write(b"xref\n0 %d\n%b%b" % (len(table), b"".join(table), ending))
        return file.getvalue()


def _set(line: Line, page_height: int) -> str:
    """Stretch each word over its place. They share a baseline and size, or readers would break the line up."""

    def ends(word: Word) -> tuple[complex, complex, float]:
        points = [complex(x, page_height - y) for x, y in word.polygon]
        half = len(points) // 2
        return (points[0] + points[-1]) / 2, (points[half - 1] + points[half]) / 2, abs(points[0] - points[-1])

    measured = [ends(word) for word in line.words]
    origin, chord = measured[0][0], measured[-1][1] - measured[0][0]
    size = max(1.0, sorted(height for _, _, height in measured)[len(measured) // 2])
    along = chord / abs(chord) if abs(chord) else 1 + 0j
    if abs(along.real * along.imag) < 0.02 or abs(chord) < 3 * size:  # level, but for the jitter of its words' boxes
        origin = (origin + measured[-1][1]) / 2
        along = max((1, 1j, -1, -1j), key=lambda axis: (along / axis).real) + 0j
    up, operators = along * 1j * size, []
    for word, (start, end, _) in zip(line.words, measured, strict=True):
        codes = "".join(f"{min(ord(character), 0xFFFD):04X}" for character in word.text + " ")
        at = origin + along * ((start - origin) / along).real - up * (0.5 - _DESCENT)
        across = along * max(1.0, ((end - start) / along).real) / (_ADVANCE * len(word.text))
        matrix = " ".join(f"{part:.3f}" for vector in (across, up, at) for part in (vector.real, vector.imag))
        operators.append(f"{matrix} Tm <{codes}> Tj\n")
    return "".join(operators)


def _from_images(document: Document, sheets: Iterable[Sheet]) -> bytes:
    pdf = _Pdf()
    for page, sheet in zip(document.pages, sheets, strict=True):
        # Readers refuse a page over 200 inches long.
        pdf.add_page(page, page.lines, min(72 / (sheet.dpi or DEFAULT_DPI), 14_400 / max(sheet.size)), sheet.image)
    return pdf.to_bytes()


def _placement(target: Any, page: Page) -> Any:
    """From pixels, counted up from the bottom left, to the page's own space, through its rotation and crop."""
    import pypdfium2 as pdfium

    def to_page(x: int, y: int) -> complex:
        px, py = ctypes.c_double(), ctypes.c_double()
        pdfium.raw.FPDF_DeviceToPage(target, 0, 0, page.width, page.height, 0, x, y, px, py)
        return complex(px.value, py.value)

    origin = to_page(0, page.height)
    across, up = (to_page(page.width, page.height) - origin) / page.width, (to_page(0, 0) - origin) / page.height
    return pdfium.PdfMatrix(across.real, across.imag, up.real, up.imag, origin.real, origin.imag)


def _lacking(target: Any, page: Page) -> list[Line]:
    """The words that the page does not hold as text already."""
    matrix, lines = _placement(target, page), []
    with contextlib.closing(target.get_textpage()) as own:

        def is_there(word: Word) -> bool:
            x0, y0, x1, y1 = word.box
            inset = min(x1 - x0, y1 - y0) / 4
            box = matrix.on_rect(x0 + inset, page.height - y1 + inset, x1 - inset, page.height - y0 - inset)
            return bool(own.get_text_bounded(*box).strip())

        for line in page.lines:
            if words := tuple(word for word in line.words if not is_there(word)):
                lines.append(Line(words))
    return lines


def _over_pdf(document: Document, original: Any) -> bytes | None:
    """None if there is nothing to add."""
    import pypdfium2 as pdfium

    layers, changed = _Pdf(), []
    for page in document.pages:
        with contextlib.closing(original[page.number - 1]) as target:
            if lines := _lacking(target, page):
                layers.add_page(page, lines, 1)
                changed.append(page)
    if not changed:
        return None
    with contextlib.closing(pdfium.PdfDocument(layers.to_bytes())) as text:
        for n, page in enumerate(changed):
            with contextlib.closing(original[page.number - 1]) as target:
                with contextlib.closing(text.page_as_xobject(n, original)) as form:
                    layer = form.as_pageobject()
                layer.transform(_placement(target, page))
                target.insert_obj(layer)
                target.gen_content()
        original.save(buffer := io.BytesIO())
    return buffer.getvalue()


def searchable_pdf(document: Document, source: ImageSource) -> bytes:
    """A PDF keeps all of its pages, and gains only the words that they lacked."""
    if not isinstance(source, Image.Image) and not hasattr(source, "shape"):
        with opened(source) as file:  # type: ignore[arg-type]
            if is_pdf(file):
                with open_pdf(file) as original, pdfium_lock:
                    data = _over_pdf(document, original)
                file.seek(0)
                return data or file.read()
    return _from_images(document, read_pages(source, {page.number for page in document.pages}))
