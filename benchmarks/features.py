"""Every feature and format through the command and the Python API, on small and large inputs made here.

python benchmarks/features.py [start] [segment] [read-text] [transcribe] [scale] [limits]
"""

import os
import random
import shutil
import statistics
import sys
import time
from pathlib import Path

import soundfile
from harness import WORK, header, row, tfkit, timed
from PIL import Image, ImageDraw, ImageFont

SAMPLES, OUT = Path(__file__).parents[1] / "samples", WORK / "features-out"
WORDS = "the of and to in that was for with garden report number Monday between 2024 12.50 morning results people"


def made(name, make):
    if not (path := WORK / "features" / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def photo(width, height):
    return made(f"photo-{width}.jpg", lambda path: Image.open(SAMPLES / "sign.jpg").resize((width, height)).save(path))


def sheet(lines):
    """A4 at 200 dpi."""
    image, rng = Image.new("L", (1654, 2339), 255), random.Random(0)
    for n in range(lines):
        ImageDraw.Draw(image).text(
            (150, 150 + 48 * n), " ".join(rng.choices(WORDS.split(), k=12)), 0, ImageFont.load_default(30)
        )
    return image


def pdf(pages, lines):
    page = sheet(lines)
    return made(
        f"{pages}-pages.pdf",
        lambda path: page.save(path, save_all=True, append_images=[page] * (pages - 1), resolution=200),
    )


def recording(times):
    def make(path):
        samples, rate = soundfile.read(SAMPLES / "meeting.wav")
        with soundfile.SoundFile(path, "w", rate, 1) as file:
            for _ in range(times):
                file.write(samples)

    return made(f"speech-{times}.flac", make)


def command(*arguments):
    shutil.rmtree(OUT, ignore_errors=True)
    return tfkit(*arguments, "--out", OUT)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sweep(name, task, inputs, features):
    """The API's time has the model loaded already; each format's is what writing it adds."""
    from tfkit.cli.options import Common

    for feature, flags, options in [("all formats", [f"--format={name}" for name in task.formats], {}), *features]:
        instance = task(Common(), **options)
        engine = instance.load()
        for label, path in inputs.items() if feature == "all formats" else list(inputs.items())[:1]:
            run, results = command(name, path, *flags), []
            api = seconds(lambda: results.append(engine(path)))  # noqa: B023
            formats = task.formats if feature == "all formats" else []
            each = {f: seconds(lambda f=f: instance.render(results[0], f, path)) for f in formats}  # noqa: B023
            row(
                f"{name}, {feature}",
                label,
                run.seconds,
                round(run.megabytes),
                api,
                ", ".join(f"{f} {s:.2f}" for f, s in each.items()),
            )


def start():
    for label, arguments in {
        "--help": ["--help"],
        "segment --help": ["segment", "--help"],
        "models list": ["models", "list"],
    }.items():
        row(label, "", statistics.median(tfkit(*arguments).seconds for _ in range(7)), "", "", "")
    wrong = statistics.median(timed(sys.executable, "-m", "tfkit", "segment", status=2).seconds for _ in range(7))
    row("a usage error", "", wrong, "", "", "")


def segment():
    from tfkit.cli.segment import Segment

    inputs = {"800 x 600": photo(800, 600), "4000 x 3000": photo(4000, 3000), "8000 x 1000": photo(8000, 1000)}
    sweep(
        "segment",
        Segment,
        inputs,
        [("--only", ["--only=sky"], {"only": ["sky"]}), ("--size 560", ["--size=560"], {"size": 560})],
    )


def read_text():
    from tfkit.cli.read_text import ReadText

    inputs = {"800 x 600": photo(800, 600), "4000 x 3000": photo(4000, 3000), "5 pages of 500 words": pdf(5, 42)}
    features = [
        ("--crop", ["--crop"], {"options": {"crop": True}}),
        ("--allow", ["--allow=STOP"], {"options": {"allow": "STOP"}}),
    ]
    sweep("read-text", ReadText, inputs, features)


def transcribe():
    from tfkit.cli.transcribe import Transcribe

    features = [
        ("--hotwords", ["--hotwords=Okonkwo"], {"options": {"hotwords": ["Okonkwo"]}}),
        ("--split-channels", ["--split-channels"], {"options": {"split_channels": True}}),
    ]
    sweep("transcribe", Transcribe, {"7 s": recording(1), "2 minutes": recording(17)}, features)


def scale():
    """Tiny crops, so that the batch engine's own share shows."""
    tiny = made("tiny.png", lambda path: sheet(1).crop((145, 150, 175, 190)).save(path)).read_bytes()

    def fill(folder, count):
        for n in range(count):
            (folder / f"{n // 1000}").mkdir(parents=True, exist_ok=True)
            (folder / f"{n // 1000}/{n}.png").write_bytes(tiny)

    for count in (10_000, 100_000):
        arguments = "read-text", "--crop", made(f"crops-{count}", lambda path, n=count: fill(path, n))
        first, again = command(*arguments), tfkit(*arguments, "--out", OUT)
        for label, run in (("first run", first), ("rerun", again)):
            row(f"read-text --crop, {label}", f"{count} files", run.seconds, round(run.megabytes), "", "")


def limits():
    Image.MAX_IMAGE_PIXELS = None
    for label, arguments in {
        "200 megapixels": ("segment", photo(16320, 12240)),
        "500 pages of 24 words": ("read-text", pdf(500, 2)),
    }.items():
        run = command(*arguments)
        row(arguments[0], label, run.seconds, round(run.megabytes), "", "")


if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    header("Feature", "Input", "Command, s", "Peak MB", "API, s", "Writing each format, s")
    for part in sys.argv[1:] or ["start", "segment", "read-text", "transcribe", "scale", "limits"]:
        globals()[part.replace("-", "_")]()
