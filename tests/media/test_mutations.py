"""Damaged files end in a result or in one of our errors."""

import contextlib
import itertools
import random

import pytest
from PIL import Image

from tests.helpers import SIGN, encoded, page, saved, speech
from tfkit import InputError, ModelError, Segmenter, TextReader
from tfkit.media.audio import read_audio
from tfkit.media.pages import read_pages
from tfkit.read_text.weights import load_finder
from tfkit.runtime import catalog, checkpoint

WORD, MUTATIONS = page(["word"], (128, 96)), 18


def survivors(data, read, error, count=40, header=200):
    """How many of `count` mutations can still be read."""
    rng, survived = random.Random(0), 0
    for _ in range(count):
        damaged = bytearray(data[: rng.randrange(len(data))] if rng.random() < 0.15 else data)
        for _ in range(rng.choice([1, 3, 20]) if damaged else 0):
            damaged[rng.randrange(min(len(damaged), rng.choice([header, len(data)])))] = rng.choice(
                [0, 255, 57, rng.randrange(256)]
            )
        with contextlib.suppress(error):
            read(bytes(damaged))
            survived += 1
    return survived


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "PDF"])
def test_images(format):
    assert (
        survivors(saved(Image.open(SIGN).resize((64, 48)), format), lambda data: list(read_pages(data)), InputError)
        < 40
    )


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_s16le"), ("flac", "flac"), ("ipod", "aac"), ("webm", "libopus"), ("ogg", "libopus")],
)
def test_recordings(container, codec):
    data = encoded([speech()[:16_000]], container, codec)
    assert survivors(data, lambda data: sum(block.size for block in read_audio(data)), InputError) < 40


def test_checkpoints(tmp_path):
    def read(data):
        (path := tmp_path / "x.safetensors").write_bytes(data)
        load_finder(path)

    assert survivors(catalog.locate(None, "find-text").read_bytes(), read, ModelError, 60, 300) < 60


@pytest.mark.parametrize(
    ("task", "use"),
    [
        ("read-text", lambda path: TextReader(path, crop=True)(WORD)),
        ("find-text", lambda path: TextReader(finder=path)(WORD)),
        ("segment", lambda path: Segmenter(path, size=56)(WORD)),
    ],
)
def test_whatever_a_checkpoint_says_of_itself(task, use, tmp_path):
    stored, path, refused = checkpoint.load(catalog.locate(None, task), task), tmp_path / "x.safetensors", 0
    places = [(table, name) for table in (stored.config, stored.settings) for name in table]
    values = [0, -1, 5, 10**9, 1.5, "x", None, [], [0]]
    for (table, name), value in random.Random(0).sample(list(itertools.product(places, values)), MUTATIONS):
        right, table[name] = table[name], value
        checkpoint.save(stored, path)
        table[name] = right
        try:
            use(path)
        except ModelError as error:
            refused += str(error).startswith(f"{path}: ")
    assert refused > MUTATIONS / 2
