"""Draw and speak the samples. Needs the DejaVu fonts, piper-tts and soundfile: python samples/make.py"""

import math
from pathlib import Path

import cv2
import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from piper import PiperVoice

HERE = Path(__file__).parent
SPEECH = "Good morning, everyone. The meeting starts at nine, in the large room. Please bring your notes."


def rough(rng, shape, cells):
    """Noise at several scales, the coarser the stronger."""
    layers = (
        cv2.resize(rng.normal(size=(shape[0] // c + 2, shape[1] // c + 2)), shape[::-1], interpolation=cv2.INTER_CUBIC)
        * c**0.6
        for c in cells
    )
    total = sum(layers)
    return total / total.std()


def sign():
    rng, (h, w), horizon = np.random.default_rng(1), (1200, 1600), 800
    down = np.linspace(0, 1, h)[:, None, None]
    sky = np.array([60, 120, 215]) * (1 - down) + np.array([215, 230, 245]) * down
    cloud = cv2.resize((rough(rng, (h, w // 2), (8, 20, 50, 140)) - 0.6).clip(0, 1), (w, h))[..., None]
    picture = sky + (250 - sky) * cloud
    blades = (
        cv2.resize(rough(rng, (h // 4, w), (1, 2, 4)), (w, h)) * 17 * down[..., 0] + rough(rng, (h, w), (20, 90)) * 7
    )
    picture[horizon:] = (np.array([88, 138, 48]) + blades[..., None] * (1, 1.2, 0.7))[horizon:]
    image = Image.fromarray(picture.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    draw.rectangle((786, 500, 814, 1130), (128, 130, 134))
    for radius, colour in ((290, "white"), (268, (196, 24, 32))):
        angles = (math.pi / 8 + n * math.pi / 4 for n in range(8))
        draw.polygon([(800 + radius * math.cos(a), 400 + radius * math.sin(a)) for a in angles], colour)
    draw.text((800, 400), "STOP", "white", ImageFont.truetype("DejaVuSansCondensed-Bold.ttf", 170), anchor="mm")
    draw.rounded_rectangle((540, 720, 1060, 920), 14, "white", "black", 5)
    font = ImageFont.truetype("DejaVuSans.ttf", 56)
    draw.multiline_text(
        (800, 820), "Private road\nParking £2.50", "black", font, anchor="mm", align="center", spacing=20
    )
    image.resize((800, 600), Image.Resampling.LANCZOS).save(HERE / "sign.jpg", quality=85)


def meeting():
    """The voice was trained on LJ Speech, which is in the public domain."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json"))
    pause, parts = np.zeros(8000, np.float32), []
    for sentence in PiperVoice.load(model, config).synthesize(SPEECH):
        parts += [pause, soxr.resample(sentence.audio_float_array, sentence.sample_rate, 16000) * 0.7]
    samples = np.concatenate([*parts, pause])[4000:-4000]
    soundfile.write(HERE / "meeting.wav", samples + np.random.default_rng(0).normal(0, 2e-4, len(samples)), 16000)


if __name__ == "__main__":
    sign()
    meeting()
