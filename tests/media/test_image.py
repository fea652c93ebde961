import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.helpers import ROOT, SIGN, page, saved
from tfkit import InputError
from tfkit.media import pages
from tfkit.media.image import flatten, read_image
from tfkit.media.pages import read_pages

PHOTO = Image.open(SIGN).resize((120, 90))


def distance(source, wanted=PHOTO):
    image, size = read_image(source)
    assert image.size == size == wanted.size
    return np.abs(np.asarray(flatten(image), int) - np.asarray(wanted.convert("RGB"))).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM"])
def test_the_content_decides_the_format(format, tmp_path):
    (path := tmp_path / "x.JPG").write_bytes(saved(PHOTO, format))
    assert distance(path) < 7


def test_heic():
    assert distance(ROOT / "tests/media/sign.heic") < 7


TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", TURNS)
def test_an_exif_orientation_is_applied_once(format, orientation):
    (exif := Image.Exif())[0x112] = orientation
    data = saved(PHOTO.transpose(Image.Transpose[TURNS[orientation]]), format, exif=exif)
    assert distance(data) < 7
    assert distance(Image.open(io.BytesIO(data))) < 7
    assert read_image(data, at_least=20)[1] == PHOTO.size


@pytest.mark.parametrize(
    ("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("1", "TIFF"), ("LA", "PNG")]
)
def test_other_modes(mode, format):
    assert distance(saved(PHOTO.convert(mode), format), PHOTO.convert(mode)) < 7


def test_a_colour_profile_is_applied():
    """sRGB's profile with red and blue exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert distance(saved(Image.merge("RGB", PHOTO.split()[::-1]), icc_profile=profile)) < 1
    assert distance(saved(PHOTO, icc_profile=b"not a profile")) == 0


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bit_grey_equals_its_8_bit_twin(format):
    grey = PHOTO.convert("L")
    assert distance(saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), format), grey) == 0


def test_arrays():
    pixels = np.asarray(PHOTO)
    assert [
        distance(array) for array in (pixels, pixels / 255, pixels.astype(np.uint16) * 257, pixels.astype(int))
    ] == [0] * 4
    with pytest.raises(InputError, match="height, width"):
        read_image(pixels.transpose(2, 0, 1))


@pytest.mark.parametrize(("ink", "backdrop"), [("black", 255), ("white", 0)])
def test_the_backdrop_contrasts_with_what_is_opaque(ink, backdrop):
    image, _ = read_image(saved(page(["Hello"], ink=ink, paper=(0, 0, 0, 0), mode="RGBA")))
    assert flatten(image).getpixel((0, 0)) == (backdrop,) * 3


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)) + chunk(b"IDAT")
    )


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"", "empty"),
        (b"hello", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (SIGN.read_bytes()[:20_000], "truncated"),
        (png_header(20_000, 20_000), "300 megapixels"),
        (png_header(90_000, 90_000), "300 megapixels"),
        (b"%PDF-1.4\n1 0 obj", "damaged"),
        ((ROOT / "tests/media/encrypted.pdf").read_bytes(), "encrypted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_say_why(data, why):
    with pytest.raises(InputError, match=why):
        list(read_pages(data))


@pytest.mark.parametrize("format", ["TIFF", "PDF"])
def test_pages(format, monkeypatch):
    first, *rest = (Image.new("RGB", (40, 30), (n * 10,) * 3) for n in range(20))
    data = saved(first, format, save_all=True, append_images=rest)
    sheets = list(read_pages(data))
    assert [(s.number, s.pages, round(s.image.getpixel((9, 9))[0] / 10)) for s in sheets] == [
        (n + 1, 20, n) for n in range(20)
    ]
    assert [sheet.number for sheet in read_pages(data, {2, 19, 50})] == [2, 19]
    with pytest.raises(InputError, match="20 pages"):
        list(read_pages(data, {21}))
    monkeypatch.setattr(pages, "MAX_PAGES", 10)
    with pytest.raises(InputError, match="limit of 10 pages"):
        next(read_pages(data))
