import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from tests.helpers import MEETING, SIGN, page, records, run
from tfkit import InputError, TextReader
from tfkit.read_text import geometry
from tfkit.runtime import catalog, checkpoint
from tfkit.training import datasets, loop, metrics
from tfkit.training.finder_recipe import FinderRecipe
from tfkit.training.reader_recipe import ReaderRecipe
from tfkit.training.segmenter_recipe import SegmenterRecipe, Start, meanings, vocabulary
from tfkit.training.synthetic import pages, words
from tfkit.training.synthetic.assets import Assets


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def synthetic():
    for folder in ("fonts/plain", "fonts/varied", "words", "backgrounds"):
        Path("synthetic", folder).mkdir(parents=True)
    for kind in ("plain", "varied"):
        Path(f"synthetic/fonts/{kind}/a.ttf").write_bytes(ImageFont.load_default(20).font_bytes)
    Path("synthetic/words/en.txt").write_text("the\ngarden\nopens\nearly\nwednesday\n")
    shutil.copy(SIGN, "synthetic/backgrounds")
    return Path("synthetic")


def crops(labels):
    """Each drawn text, and what it is to be read as."""
    Path("crops").mkdir()
    for n, drawn in enumerate(labels):
        page([(4, 0, drawn)], (16 * len(drawn) + 6, 34)).save(f"crops/{n}.png")
    Path("crops/labels.tsv").write_text(
        "".join(f"{n}.png\t{text}\n" for n, text in enumerate(labels.values())), "utf-8"
    )
    return Path("crops")


def test_the_generator_is_seeded_and_its_labels_are_true(synthetic, reader):
    def draw(assets):
        rng = random.Random(1)
        return [words.word(rng, assets, (3, 9)) for _ in range(60)], [pages.page(rng, assets, 256) for _ in range(9)]

    (drawn, sheets), (again, _) = draw(Assets(synthetic)), draw(Assets(synthetic))
    assert all(np.array_equal(a[0], b[0]) and a[1] == b[1] for a, b in zip(drawn, again, strict=True))
    with torch.inference_mode():
        read = reader.recognizer.read([crop for crop, _ in drawn])
    assert metrics.word_accuracy([(text, r.text) for (_, text), r in zip(drawn, read, strict=True)])["accuracy"] > 50
    heights = np.concatenate([geometry.measure(strips)[1] for _, strips in sheets])
    assert len(heights) > 30
    assert heights.min() > 3


@pytest.mark.parametrize(("recipe", "size"), [(ReaderRecipe, ["tiny", False]), (FinderRecipe, [])])
def test_a_stopped_run_resumes_exactly(recipe, size, synthetic):
    def train(out, resume=False):
        run = loop.Run(Path(out), torch.device("cpu"), 1, steps=4, resume=resume, save_seconds=0)
        return loop.train(lambda: recipe([], synthetic, None, 2, *size, torch.device("cpu")), run)

    assert [status.step for status in train("whole.safetensors")] == [1, 2, 3, 4]
    next(status for status in train("parts.safetensors") if status.step == 2)
    assert [status.step for status in train("parts.safetensors", resume=True)] == [3, 4]
    assert Path("whole.safetensors").read_bytes() == Path("parts.safetensors").read_bytes()


def test_fine_tuning_teaches_a_new_character():
    folder = crops({"K-12": "Ж-12", "K 40": "Ж 40", "7K5": "7Ж5", "gate": "gate"})
    options = "--steps", 60, "--batch-size", 4, "--learning-rate", 0.002
    done = run("train", "read-text", folder, "--out", "mine.safetensors", "--dev", folder, *options)
    assert "exact 100.00" in done.err
    assert run("read-text", "--crop", "crops/2.png", "--model", "mine.safetensors").out == "7Ж5\n"
    assert "--overwrite" in run("train", "read-text", folder, "--out", "mine.safetensors", status=2).err


@pytest.mark.parametrize(
    "options",
    [
        ("--steps", 60),
        ("--steps", 30, "--tune", 1, "--decoder", "pup+linear", "--batch-size", 4, "--from", "setr-scene"),
    ],
)
def test_a_segmenter_learns_a_users_classes(options):
    for folder in ("images", "masks"):
        Path("shapes", folder).mkdir(parents=True)
    Path("shapes/classes.txt").write_text("background\nred disc\n")
    for n in range(4):
        photo, mask = Image.open(SIGN).crop((0, 200, 200, 600)).resize((160, 160)), Image.new("L", (160, 160))
        for image, ink in ((photo, "red"), (mask, 1)):
            ImageDraw.Draw(image).circle((55 + 15 * n, 100 - 12 * n), 45, ink)
        photo.save(f"shapes/images/{n}.jpg")
        mask.save(f"shapes/masks/{n}.png")
    run("train", "segment", "shapes", "--out", "mine.safetensors", "--size", 112, *options)
    (scores,) = records(run("eval", "segment", "shapes", "--model", "mine.safetensors", "--json"))
    assert scores["by_class"]["red disc"] > 80


def test_an_early_exit_is_added_to_a_checkpoint_that_has_none_and_nothing_else_moves():
    stored = checkpoint.load(catalog.locate(None, "read-text"), "read-text")
    stored.config = {name: value for name, value in stored.config.items() if not name.startswith("exit_")}
    stored.tensors = {name: tensor for name, tensor in stored.tensors.items() if not name.startswith("exit.")}
    checkpoint.save(stored, Path("old.safetensors"))
    folder, word = crops({"gate": "gate", "7405": "7405"}), Path("crops/1.png")
    assert TextReader("old.safetensors", crop=True)(word).text == "7405"
    options = "--from", "old.safetensors", "--only-exit", "--steps", 120, "--batch-size", 4
    run("train", "read-text", folder, "--out", "new.safetensors", *options)
    tensors = checkpoint.load(Path("new.safetensors"), "read-text").tensors
    assert all(torch.equal(tensor, tensors[name]) for name, tensor in stored.tensors.items())
    hasty = TextReader("new.safetensors", crop=True)
    hasty.recognizer.network.decoder = None
    assert hasty(word).text == "7405"


def test_eval_on_speech_and_pages():
    for name in ("speech", "pages"):
        Path(name).mkdir()
    label = "Good morning everyone, the meeting starts at 9 in the SMALL room. Please bring your notes"
    Path("speech/labels.tsv").write_text(f"{MEETING}\t{label}\n")
    assert records(run("eval", "transcribe", "speech", "--json"))[0]["wer"] == pytest.approx(100 / 16)
    labelled = [{"polygon": [], "text": text} for text in ("stop", "Private road", "Parking", "2.50", None, "exit")]
    Path("pages/labels.jsonl").write_text(json.dumps({"image": str(SIGN), "words": labelled}))
    assert "precision 100.00, recall 83.33" in run("eval", "read-text", "pages").out


def test_blending_keeps_a_share_of_the_tuning():
    for folder in ("images", "masks"):
        Path("one", folder).mkdir(parents=True)
        Image.new("L", (60, 60), 1).save(f"one/{folder}/a.png")
    Path("one/classes.txt").write_text("background\nfog\n")
    start = Start(catalog.locate(None, "segment"), 0.5)
    made = SegmenterRecipe([Path("one")], start, "naive", 0, 56, 2, torch.device("cpu")).export().tensors
    tuning = {name: t for name, t in checkpoint.load(start.path, "segment").tensors.items() if "encoder" in name}
    assert len(tuning) == 12 * 4 * 2
    assert all(torch.equal(made[name], t.float() * (0.5 if name.endswith("up") else 1)) for name, t in tuning.items())


def test_a_sets_background_is_whatever_it_does_not_name():
    sets = [["background", "dog"], ["sky", "dog|cat"], ["background", "subject"]]
    assert (names := vocabulary(sets)) == ["other", "dog", "sky", "cat"]
    wanted = [[[1, 0, 1, 1], [0, 1, 0, 0]], [[0, 0, 1, 0], [0, 1, 0, 1]], [[1, 1, 1, 1]] * 2]
    assert [meanings(classes, names).astype(int).tolist() for classes in sets] == wanted


def test_classes_are_matched_by_name():
    overlaps = metrics.Overlaps(["background", "sofa", "bird"], ["other", "couch", "sky"])
    overlaps.add(np.array([0, 0, 1, 1, 2, 255]), np.array([2, 1, 1, 1, 0, 1]))
    assert overlaps.by_class() == pytest.approx({"background": 100 / 3, "sofa": 200 / 3, "bird": 0})


def test_label_files_as_people_save_them():
    labels = crops({"a": "a", "b": "b"}) / "labels.tsv"
    labels.write_bytes('\ufeff0.png\t"é\r\n\r\n\t\r\n.\\1.png\tb c \r\n'.encode())
    assert datasets.texts(Path("crops")) == [(Path("crops/0.png"), '"é'), (Path("crops/1.png"), "b c")]
    for data, why in {
        b"0.png,a\n": "line 1: expected a path, a tab",
        b"path\ttext\n0.png\ta\n": "line 1: there is no file",
        b'"0.png"\t"a"\n': "without quoting",
        b"0.png\ta\tb\n": "two columns",
        "0.png\té".encode("cp1252"): "UTF-8",
    }.items():
        labels.write_bytes(data)
        with pytest.raises(InputError, match=why):
            datasets.texts(Path("crops"))
    Path("crops/labels.jsonl").write_text('{"image": "0.png", "words": [{"polygon": [[null, 2]], "text": "a"}]}')
    with pytest.raises(InputError, match=r"line 1: .*not a number"):
        datasets.pages(Path("crops"))
