"""Each command as a user runs it, with its real default weights."""

import io
import json
import os
import pty
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import MEETING, ROOT, SAID, SIGN, TFKIT, bare, encoded, records, run, speech
from tfkit.runtime import catalog, checkpoint

ON_THE_SIGN = "STOP\nPrivate road\nParking £2.50\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def formats(*names):
    return [f"--format={name}" for name in names]


def test_transcribe():
    Path("empty.wav").touch()
    done = run(
        "transcribe",
        "empty.wav",
        MEETING,
        "--out",
        "o",
        "--json",
        *formats("txt", "json", "tsv", "srt", "vtt"),
        status=1,
    )
    failed, record = records(done)
    assert failed == {"input": "empty.wav", "error": "the file is empty"}
    assert bare(record["text"]) == SAID
    assert " ".join(word["text"] for segment in record["segments"] for word in segment["words"]) == record["text"]
    assert Path("o/meeting.txt").read_text() == record["text"] + "\n"
    assert json.loads(Path("o/meeting.json").read_text())["segments"] == record["segments"]
    assert all(record["segments"][0]["text"] in Path(path).read_text() for path in record["outputs"])


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("ipod", "aac")])
def test_transcribe_from_a_pipe(container, codec):
    assert bare(run("transcribe", "-", stdin=encoded([speech()], container, codec)).out) == SAID


def test_read_text():
    assert run("read-text", SIGN).out == ON_THE_SIGN
    done = run(
        "read-text", "-", "-o", "o", *formats("txt", "json", "tsv", "hocr", "pdf", "overlay"), stdin=SIGN.read_bytes()
    )
    assert done.out.split() == [f"o/stdin.{suffix}" for suffix in ("txt", "json", "tsv", "hocr", "pdf", "overlay.png")]
    assert Path("o/stdin.txt").read_text() == ON_THE_SIGN
    assert all("Private" in Path(path).read_text() for path in done.out.split()[1:4])
    assert Image.open("o/stdin.overlay.png").size == (1600, 600)


def test_segment():
    Path("photos/a").mkdir(parents=True)
    shutil.copy(SIGN, "photos/a/x.JPG")
    (record,) = records(
        run("segment", "photos/", "--out", "masks/", "--json", *formats("mask", "overlay", "cutout", "matte"))
    )
    assert record["outputs"] == [f"masks/a/x{kind}.png" for kind in ("", ".overlay", ".cutout", ".matte")]
    mask, overlay, cutout, matte = map(Image.open, record["outputs"])
    assert (mask.mode, cutout.mode, matte.mode, mask.size) == ("P", "RGBA", "L", (800, 600))
    assert overlay.height > 600
    names = {entry["id"]: entry["name"] for entry in json.loads(Path("masks/classes.json").read_text())}
    assert [names[mask.getpixel(at)] for at in ((400, 120), (80, 60), (80, 550))] == ["stop sign", "sky", "grass"]
    assert sorted(region["id"] for region in record["classes"]) == np.unique(mask).tolist()
    assert Image.open(io.BytesIO(run("segment", SIGN).stdout)).tobytes() == mask.tobytes()


def test_one_folder_never_mixes_vocabularies():
    stored = checkpoint.load(catalog.locate(None, "segment"), "segment")
    stored.settings["classes"][1] = "human"
    checkpoint.save(stored, Path("other.safetensors"))
    shutil.copy(SIGN, "b.jpg")
    run("segment", SIGN, "-o", "o")
    assert (
        "vocabulary" in run("segment", "b.jpg", "-o", "o", "--model", "other.safetensors", "--overwrite", status=2).err
    )
    assert "2 done" in run("segment", SIGN, "b.jpg", "-o", "o", "--model", "other.safetensors").err
    assert "human" in Path("o/classes.json").read_text()


def imports_torch(*arguments, status=0):
    done = run(*arguments, command=[sys.executable, "-X", "importtime", "-m", "tfkit"], status=status)
    return any(line.endswith(" torch") for line in done.err.splitlines())


def test_help_usage_errors_and_idle_reruns_do_not_import_torch():
    assert imports_torch("read-text", SIGN, "-o", "o")
    assert not imports_torch("read-text", SIGN, "-o", "o")
    assert not any(imports_torch(command, "--help") for command in ("segment", "read-text", "transcribe", "train"))
    assert not imports_torch("segment", SIGN, "--only", "dgo", status=2)
    assert not imports_torch("transcribe", status=2)


def test_binary_is_not_written_to_a_terminal():
    _, terminal = pty.openpty()
    done = subprocess.run([*TFKIT, "segment", SIGN], stdout=terminal, stderr=subprocess.PIPE)
    assert (done.returncode, b"--out" in done.stderr) == (2, True)


def test_a_model_that_cannot_be_loaded():
    assert "the catalog has parakeet-tdt" in run("transcribe", MEETING, "--model", "whisper", status=1).err
    assert "is for read-text" in run("segment", SIGN, "--json", "--model", "ptie-latin", status=1).err
    assert "cuda:63 is not available" in run("read-text", SIGN, "--device", "cuda:63", status=1).err


def test_models():
    assert all(name in run("models", "list").out for name in ("setr-scene", "ptie-latin", "parakeet-tdt"))
    assert Path(run("models", "pull", "setr-scene").out.strip()).is_file()
    (facts,) = records(run("models", "info", "setr-scene", "--json"))
    assert (facts["ready"], facts["classes"][1], facts["config"]["width"]) == (True, "person", 384)
    assert "é" in run("models", "info", "ptie-latin", env=os.environ | {"PYTHONIOENCODING": "ascii"}).out


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(origin):
    """Into a new environment that borrows this one's libraries."""
    if origin == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    if origin == "wheel":
        run("--wheel", "--no-isolation", "--outdir", "dist", ROOT, command=[sys.executable, "-m", "build"])
    package = next(Path("dist").glob("*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    venv.create("env", symlinks=True)
    (site,) = Path("env").resolve().glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    python, installed = Path("env/bin/python").absolute(), [Path("env/bin/tfkit").absolute()]
    run("install", "--no-deps", "--no-build-isolation", "--ignore-installed", package, command=[python, "-m", "pip"])

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert str(site) in run("models", "pull", "ptie-latin", command=installed, env=environment).out
    assert run("read-text", SIGN, command=installed, env=environment).out == ON_THE_SIGN
    assert "stop sign" in run("segment", SIGN, "--json", command=installed, env=environment).out
    assert bare(run("transcribe", MEETING, command=installed, env=environment).out) == SAID
