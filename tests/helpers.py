"""Small inputs, and running the command as a user would."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfkit.media.audio import read_audio

ROOT = Path(__file__).parents[1]
SIGN, MEETING = ROOT / "samples/sign.jpg", ROOT / "samples/meeting.wav"
SAID = "good morning everyone the meeting starts at nine in the large room please bring your notes"
TFKIT = [sys.executable, "-m", "tfkit"]


def run(*arguments, command=TFKIT, status=0, stdin=b"", **options):
    done = subprocess.run([*command, *map(str, arguments)], input=stdin, capture_output=True, timeout=600, **options)
    done.out, done.err = (stream.decode(errors="surrogateescape") for stream in (done.stdout, done.stderr))
    assert done.returncode == status, done.err
    assert "Traceback" not in done.err
    return done


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def bare(text):
    return " ".join(re.sub(r"[^\w\s]", "", text.lower()).replace("9", "nine").replace("every one", "everyone").split())


def speech():
    return np.concatenate(list(read_audio(MEETING)), 1)[0]


def page(lines, size=(900, 400), font_size=26, ink="black", paper="white", mode="RGB"):
    """`lines` are texts to set one under another, or (x, y, text)."""
    image = Image.new(mode, size, paper)
    for n, line in enumerate(lines):
        x, y, text = (30, 30 + n * font_size * 1.5, line) if isinstance(line, str) else line
        ImageDraw.Draw(image).text((x, y), text, ink, ImageFont.load_default(font_size))
    return image


def saved(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def encoded(tracks, container, codec, rate=16000, starts=None, video_seconds=0, default=None, options=None):
    """Each track is (channels, samples) or (samples). `starts` places each second of the first on the timeline."""
    with av.open(buffer := io.BytesIO(), "w", container, options=options) as file:
        video = file.add_stream("mpeg4", rate=2, width=32, height=32) if video_seconds else None
        tracks = [np.atleast_2d(track).astype(np.float32) for track in tracks]
        layouts = [{1: "mono", 2: "stereo", 8: "7.1"}[len(track)] for track in tracks]
        streams = [file.add_stream(codec, rate=rate, layout=layout) for layout in layouts]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        for n in range(2 * video_seconds):
            picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            picture.pts = n
            file.mux(video.encode(picture))
        for track, stream, layout in zip(tracks, streams, layouts, strict=True):
            for second, at in enumerate(range(0, track.shape[1], rate)):
                frame = av.AudioFrame.from_ndarray(track[:, at : at + rate].T.reshape(1, -1).copy(), "flt", layout)
                frame.sample_rate, frame.pts = rate, round(starts[second] * rate) if starts else at
                file.mux(stream.encode(frame))
        for stream in streams + [video] * bool(video):
            file.mux(stream.encode(None))
    return buffer.getvalue()
