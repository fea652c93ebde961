"""Draw and speak the samples. Needs espeak-ng, ffmpeg and the DejaVu fonts: python samples/make.py"""

import math
import subprocess
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).parent
SPEECH = "Good morning, everyone. The meeting starts at nine, in the large room. Please bring your notes."


def rough(rng, shape, cells):
    """Noise at several scales, the coarser the stronger."""
    layers = (cv2.resize(rng.normal(size=(shape[0] // c + 2, shape[1] // c + 2)), shape[::-1], interpolation=cv2.INTER_CUBIC) * c**0.6 for c in cells)
    total = sum(layers)
    return total / total.std()


def sign():
    rng, (h, w), horizon = np.random.default_rng(1), (1200, 1600), 800
    down = np.linspace(0, 1, h)[:, None, None]
    sky = np.array([60, 120, 215]) * (1 - down) + np.array([215, 230, 245]) * down
    cloud = cv2.resize((rough(rng, (h, w // 2), (8, 20, 50, 140)) - 0.6).clip(0, 1), (w, h))[..., None]
    picture = sky + (250 - sky) * cloud
    blades = cv2.resize(rough(rng, (h // 4, w), (1, 2, 4)), (w, h)) * 17 * down[..., 0] + rough(rng, (h, w), (20, 90)) * 7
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
    draw.multiline_text((800, 820), "Private road\nParking £2.50", "black", font, anchor="mm", align="center", spacing=20)
    image.resize((800, 600), Image.Resampling.LANCZOS).save(HERE / "sign.jpg", quality=85)


def meeting():
    spoken = subprocess.run(["espeak-ng", "-v", "en-us", "-s", "145", "--stdout", SPEECH], capture_output=True, check=True)
    encode = ["ffmpeg", "-v", "error", "-y", "-i", "-", "-ar", "16000", "-bitexact", HERE / "meeting.wav"]
    subprocess.run(encode, input=spoken.stdout, check=True)


if __name__ == "__main__":
    sign()
    meeting()
