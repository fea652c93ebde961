import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pypdfium2 as pdfium
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFont

import tfkit
from tests.helpers import ROOT, page, saved
from tfkit.read_text import addresses, formats, marks
from tfkit.read_text.candidates import Candidate, plausible
from tfkit.read_text.overlay import overlay
from tfkit.read_text.recognition import Reading
from tfkit.read_text.result import Document, Line, Page, Word
from tfkit.read_text.searchable import searchable_pdf

LINES = ["The garden opens early on Sunday", "Tickets are sold at the north gate", "Children under five enter free"]
TEXT = "\n".join(LINES)


def test_words_have_places_and_confidences(reader, capfd):
    document = reader(page(LINES))
    assert document.text == TEXT
    assert document.words[0].box == pytest.approx((30, 35, 75, 56), abs=5)
    assert np.median([word.confidence for word in document.words]) > 0.8
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("degrees", [3, 90, 180, 270])
def test_tilted_and_turned_pages(reader, degrees):
    assert reader(page(LINES).rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")).text == TEXT


@pytest.mark.parametrize("ink", ["black", "white"])
def test_text_on_transparency(reader, ink):
    assert reader(saved(page(LINES, ink=ink, paper=(0, 0, 0, 0), mode="RGBA"))).text == TEXT


@pytest.mark.parametrize("size", [(4000, 3000), (700, 20_000)])
def test_small_text_in_a_large_image(reader, size):
    assert reader(page([(size[0] - 500, size[1] - 900, LINES[1])], size, font_size=20)).text == LINES[1]


@pytest.mark.parametrize("size", [22, 28, 34])
def test_one_letter_words_survive_on_a_full_page(reader, size):
    lines = ["It was a long day and a quiet one for a change", "She took a seat near a window with a view"] * 3
    read = reader(page(lines, (1654, 2339), font_size=size)).text
    assert read.count("a") >= "".join(lines).count("a")
    assert read.split().count("a") >= 16


@pytest.mark.parametrize("size", [20, 30])
def test_a_bar_is_the_letter_i_only_on_the_baseline(reader, size):
    lines = ["Then I think that I can go and see them", "Home | About | Contact | Search"]
    assert reader(page(lines, font_size=size)).text.splitlines() == lines


def test_a_tables_rules_and_underlining_are_not_characters(reader):
    rows = [("www.example.org", "north", "gate"), ("www.example.com", "south", "door")]
    image = page(
        [(x, 30 + 40 * n, cell) for n, row in enumerate(rows) for x, cell in zip((30, 270, 360), row, strict=True)]
    )
    for line in (258, 20, 258, 115), (348, 20, 348, 115), (30, 58, 420, 58):
        ImageDraw.Draw(image).line(line, "black", 2)
    assert reader(image).text.splitlines() == [" ".join(row) for row in rows]


def test_an_underscore_is_seen_below_the_words():
    def underscored(text, underlined=False):
        grey = np.array(page([text], font_size=30, mode="L"))
        grey[62:64, 30:200] *= not underlined
        x = 30 + ImageFont.load_default(30).getlength("north") + 7
        return marks.has_underscore(
            grey, np.array([[(x - 5, 36), (x + 5, 36)], [(x - 5, 60), (x + 5, 60)]], np.float32)
        )

    assert [underscored(f"north{mark}shore") for mark in ("_", " ", "-", ". ")] == [True, False, False, False]
    assert not underscored("north shore", underlined=True)


@pytest.mark.parametrize("size", [18, 26])
def test_addresses_stay_whole(reader, size):
    lines = [
        "Go to https://www.example.org/docs/start.html for the rest",
        "or write to jane.doe@mail.example.edu. Then wait for an answer",
        "See https://example.org/wiki/Optical_character_recognition as well",
    ]
    assert reader(page(lines, (1000, 200), size)).text.splitlines() == lines


@pytest.mark.parametrize(
    ("read", "mended"),
    [
        ("https ://a.org/ /b. html", "https://a.org/b.html"),
        ("https:/ /a.org?id=48 3&b=c", "https://a.org?id=483&b=c"),
        ("a jo@ mail.com. Then", "a jo@mail.com. Then"),
        ("e.g. and/or 1. 2", "e.g. and/or 1. 2"),
    ],
)
def test_only_addresses_are_closed_up(read, mended):
    assert addresses.closed_up(read) == mended


def test_pictures_with_no_text(reader):
    blank = [Image.new("RGB", size, "white") for size in ((1, 1), (20, 20_000), (20_000, 20))]
    photos = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.grass(), skimage.data.brick()]
    assert [document.text for document in reader.map([*blank, *photos])] == [""] * 7


@pytest.mark.parametrize("format", ["TIFF", "PDF"])
def test_every_page_is_read(reader, format):
    first, *rest = page(LINES[:1]), page([]), page(LINES[1:])
    data = saved(first, format, save_all=True, append_images=rest, resolution=200)
    document = reader(data)
    assert document.text == f"{LINES[0]}\f\f{LINES[1]}\n{LINES[2]}"
    assert overlay(document, data).height == pytest.approx(1200, abs=10)
    assert [p.number for p in tfkit.TextReader(pages=[3])(data).pages] == [3]


def test_crops_long_lines_and_allowed_characters():
    def crop(text):
        image = page([text], (2000, 100))
        x0, y0, x1, y1 = image.point(lambda value: 255 - value).getbbox()
        return image.crop((x0 - 3, y0 - 3, x1 + 3, y1 + 3))

    word, line = crop("Garden"), " ".join(LINES)
    read = tfkit.TextReader(crop=True).map([word, word.rotate(90, expand=True), crop(line)])
    assert [document.text for document in read] == ["Garden", "Garden", line]
    assert tfkit.TextReader(crop=True, allow="0123456789")(crop("2O48")).text == "2048"
    assert tfkit.TextReader(crop=True, min_confidence=0.5, allow="0123456789")(word).text == ""


def test_results_do_not_depend_on_the_batch(reader):
    pages = [page(LINES[n:], (600, 200)) for n in range(3)]
    assert [d.text for d in reader.map(pages)] == [d.text for d in tfkit.TextReader(batch_size=1).map(pages)]


def test_images_may_be_closed_or_reused_once_they_are_yielded(reader):
    def frames():
        buffer = np.empty((80, 600, 3), np.uint8)
        for line in LINES:
            with Image.open(io.BytesIO(saved(page([line], (600, 80))))) as image:
                yield image
                buffer[:] = image
            yield buffer

    assert [document.text for document in reader.map(frames())] == [line for line in LINES for _ in range(2)]


def test_another_script_is_not_passed_off_as_latin(reader):
    words = reader(ROOT / "tests/read_text/scripts.png").words
    assert sum(word.text == "\ufffd" for word in words) >= 5
    assert max(word.confidence for word in words) < 0.9


def test_two_columns_and_a_receipt(reader):
    left, right = (
        [(x, 40 + 36 * n, line) for n, line in enumerate(lines)] for x, lines in ((30, LINES), (480, LINES[::-1]))
    )
    assert reader(page(left + right)).text.splitlines() == LINES + LINES[::-1]
    items = [("Brown bread", "2.10"), ("Orange juice", "3.45"), ("Total", "5.55")]
    receipt = page(
        [(x, 40 + 36 * n, text) for n, item in enumerate(items) for x, text in zip((30, 600), item, strict=True)]
    )
    assert reader(receipt).text.splitlines() == [" ".join(item) for item in items]


def one_line(*texts, size=(900, 400)):
    words = [
        Word(t, ((x, 50), (x + 90, 50), (x + 90, 80), (x, 80)), 0.9)
        for t, x in zip(texts, range(20, 900, 105), strict=False)
    ]
    return Document((Page(*size, (Line(tuple(words)),)),))


def test_text_stays_text_in_hocr_and_tsv():
    document = one_line("<b>", "R&D", "-->", "=A1", '"so')
    spans = ElementTree.fromstring(formats.hocr(document).encode()).findall(".//*[@class='ocrx_word']")
    assert [span.text for span in spans] == [word.text for word in document.words]
    assert spans[0].get("title") == "bbox 20 50 110 80; x_wconf 90"
    rows = list(csv.DictReader(io.StringIO(formats.table(document)), delimiter="\t"))
    assert [row["level"] for row in rows] == list("123455555")
    assert [row["text"] for row in rows[4:]] == ["<b>", "R&D", "'-->", "'=A1", "'\"so"]
    assert [rows[4][name] for name in ("left", "top", "width", "height", "conf")] == ["20", "50", "90", "30", "90.0"]


def text_of(pdf):
    texts = [sheet.get_textpage().get_text_range() for sheet in pdfium.PdfDocument(pdf)]
    if shutil.which("pdftotext"):
        poppler = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True).stdout
        assert poppler.decode().split() == " ".join(texts).split()
    return [" ".join(text.split()) for text in texts]


def test_a_searchable_pdf_of_an_image():
    pdf = searchable_pdf(one_line("Crème", "(€5)", "Жук"), page(LINES))
    assert text_of(pdf) == ["Crème (€5) Жук"]
    picture = next(pdfium.PdfDocument(pdf)[0].get_objects())
    assert picture.get_bitmap().to_pil().convert("RGB").tobytes() == page(LINES).tobytes()


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_pdf_keeps_its_pages_and_gains_only_what_it_lacked(reader, rotation):
    scan = pdfium.PdfDocument(saved(page(LINES).rotate(rotation, expand=True), "PDF", resolution=200))
    scan[0].set_rotation(rotation)
    scan.save(original := io.BytesIO())
    document = reader(original.getvalue())
    pdf = searchable_pdf(document, original.getvalue())
    assert text_of(pdf) == [" ".join(LINES)]
    before, after = (pdfium.PdfDocument(data)[0].render().to_numpy().copy() for data in (original.getvalue(), pdf))
    np.testing.assert_array_equal(before, after)
    assert searchable_pdf(document, pdf) == pdf


@pytest.mark.parametrize(("text", "confidence", "is_kept"), [(":", 0.6, False), ("&", 0.95, True), ("a", 0.6, True)])
def test_unsure_punctuation_alone_in_a_photo_is_dropped(text, confidence, is_kept):
    blank = np.zeros((8, 8), np.uint8)
    readings = [(0, "STOP", 0.99), (0, "!", 0.6), (1, text, confidence)]
    found = [Candidate(0, blank, 0.9, blank, blank, line, reading=Reading(*reading)) for line, *reading in readings]
    assert [c.reading.text for c in plausible(found)] == ["STOP", "!", text][: 2 + is_kept]
