"""The largest inputs that people bring are done, and larger ones refused, in little memory."""

import io
import resource
import struct
import sys
import zlib

import pypdfium2 as pdfium
import pytest
from PIL import Image

from tests.helpers import SIGN, page, records, run, saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps mapped memory")


def capped(gigabytes, *arguments, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2)

    return run(*arguments, "--json", "--device=cpu", "--threads=2", preexec_fn=cap, **options)


def png_that_claims(width, height):
    data = bytearray(saved(Image.new("L", (1, 1))))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


def blank_pdf(pages):
    document = pdfium.PdfDocument.new()
    for _ in range(pages):
        document.new_page(9, 9).close()
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("command", ["segment", "read-text"])
def test_past_a_limit_the_refusal_names_it(command, tmp_path):
    files = {"a.png": png_that_claims(20_000, 20_000), "b.png": png_that_claims(2**31 - 1, 2**31 - 1)}
    if command == "read-text":
        files["c.pdf"] = blank_pdf(20_001)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    errors = [record["error"].split("limit of ")[1] for record in records(capped(1, command, tmp_path, status=1))]
    assert errors == ["300 megapixels", "300 megapixels", "20000 pages"][: len(files)]


def test_200_megapixels(tmp_path):
    size, path = (16_320, 12_240), tmp_path / "huge.jpg"
    photo = Image.open(SIGN).resize(size, Image.Resampling.NEAREST)
    photo.paste(page(["Small print"], (500, 130), 60), (300, 11_800))
    photo.save(path)
    del photo
    (record,) = records(capped(3, "read-text", path))
    assert sorted(record["text"].splitlines()) == ["Parking £2.50", "Private road", "STOP", "Small print"]
    (record,) = records(capped(3, "segment", path))
    assert (record["width"], record["height"]) == size
    assert "stop sign" in [found["name"] for found in record["classes"]]
