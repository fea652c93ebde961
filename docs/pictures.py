"""Draw the README's picture from the samples: python docs/pictures.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import tfkit
from tfkit.media.audio import read_audio
from tfkit.media.image import label_font
from tfkit.read_text.overlay import overlay

ROOT = Path(__file__).parents[1]
SIGN, MEETING = ROOT / "samples/sign.jpg", ROOT / "samples/meeting.wav"

picture = Image.new("RGB", (1200, 500), "white")
draw = ImageDraw.Draw(picture)
panels = {
    "segment": (0, tfkit.Segmenter()(SIGN).overlay()),
    "read-text": (410, overlay(tfkit.TextReader()(SIGN), SIGN)),
}
for name, (x, panel) in panels.items():
    draw.text((x + 2, 2), name, "black", label_font(18))
    picture.paste(panel.resize((panel.width * 49 // 100, panel.height * 49 // 100), Image.Resampling.LANCZOS), (x, 28))

transcript, samples = tfkit.Transcriber()(MEETING), np.concatenate(list(read_audio(MEETING)), 1)[0]
draw.text((2, 362), "transcribe", "black", label_font(18))
for x, part in enumerate(np.array_split(samples, 1200)):
    draw.line((x, 425 - 50 * part.max(), x, 425 - 50 * part.min()), "#4a6fa5")
for n, word in enumerate(transcript.words):
    start, end = (1200 * time / transcript.duration for time in (word.start, word.end))
    draw.line((start + 1, 466, end - 1, 466), ("#12803c", "#7cc596")[n % 2], 3)
    draw.text(((start + end) / 2, 484), word.text, "black", label_font(15), anchor="mm")
picture.save(ROOT / "docs/results.jpg", quality=88)
