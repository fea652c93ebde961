"""Grey crops of one word, or a few, as the finder or a person would cut them out."""

import random

import cv2
import numpy as np

from tfkit.read_text.alphabet import UNREADABLE, plain
from tfkit.training.synthetic import effects
from tfkit.training.synthetic.assets import Assets
from tfkit.training.synthetic.fonts import EM, Face, Line


def word(rng: random.Random, assets: Assets, lengths: tuple[int, int], extra: str = "") -> tuple[np.ndarray, str]:
    """A crop and its label, of `lengths` characters. `extra` characters are mixed in where a face has them."""
    pick = rng.random()
    if pick < 0.015:
        return _no_text(rng, assets), ""
    kind = "scene" if pick < 0.58 else "paper" if pick < 0.85 else "screen"
    if rng.random() < 0.02 and (foreign := _foreign(rng, assets, lengths)):
        face, text, label = *foreign, UNREADABLE
    else:
        face, text = _choose(rng, assets, kind, lengths, extra)
        label = plain(text)
    if kind == "screen" and label != UNREADABLE:
        crop = _on_screen(rng, assets, face, text)
    else:
        crop = _printed(rng, assets, face, text, kind == "scene")
    if rng.random() < 0.008 and len(set(label.lower()) - set("onszxhi0689.,-")) > 3:
        return crop[::-1, ::-1].copy(), UNREADABLE
    return crop, label


def _choose(rng: random.Random, assets: Assets, kind: str, lengths: tuple[int, int], extra: str) -> tuple[Face, str]:
    while True:
        face = assets.face(rng, {"scene": 0.22, "paper": 0.65, "screen": 1}[kind])
        if kind == "screen":
            size = rng.randint(9, 17)
            face = face.at(size, size < 11 or rng.random() < 0.7)
        capitals = 0.5 if kind == "scene" else 0.25
        for _ in range(6):
            text = assets.texts.token(rng, capitals)
            while rng.random() < (0.04 if len(text) >= lengths[0] else 0.3 if lengths[0] > 7 else 0):
                text += " " + assets.texts.token(rng, capitals)
            if extra and rng.random() < 0.3:
                at = rng.randrange(len(text))
                text = text[:at] + rng.choice(extra) + text[at + 1 :]
            if lengths[0] <= len(text) <= lengths[1]:
                text = text if face.has(text) else text.upper()
                if len(text) <= lengths[1] and face.has(text):
                    return face, text


def _foreign(rng: random.Random, assets: Assets, lengths: tuple[int, int]) -> tuple[Face, str] | None:
    if not (assets.foreign and assets.texts.foreign):
        return None
    text = rng.choice(assets.texts.foreign)
    text = text.upper() if rng.random() < 0.3 else text
    faces = [face for face in assets.foreign if face.has(text)]
    return (rng.choice(faces), text) if faces and len(text) <= lengths[1] else None


def _no_text(rng: random.Random, assets: Assets) -> np.ndarray:
    height = rng.randint(10, 40)
    crop = cv2.cvtColor(assets.texture(rng, height, int(height * rng.uniform(0.7, 5)), (0.04, 0.3)), cv2.COLOR_RGB2GRAY)
    if rng.random() < 0.25:
        crop[:] = rng.randint(100, 255)
        if rng.random() < 0.6:
            cv2.rectangle(crop, (2, 2), (crop.shape[1] - 3, height - 3), (rng.randint(0, 80),), rng.choice([1, 1, -1]))
    return effects.photographed(rng, crop, height, 60)


def _set(rng: random.Random, assets: Assets, face: Face, text: str, scene: bool) -> tuple[np.ndarray, list[float]]:
    """Ink with its neighbours, and the box around the text itself."""
    size = face.size
    before, after = (assets.texts.natural(rng)[:2] if rng.random() < 0.25 else "" for _ in range(2))
    before, after = (part if face.has(part) else "" for part in (before, after))
    tracking = rng.uniform(0.05, 0.5) if scene and rng.random() < 0.12 else rng.gauss(0.005, 0.025)
    line: Line = face.set(
        f"{before} {text} {after}",
        rng,
        tracking=tracking if size == EM else 0,
        space=rng.uniform(0.9, 1.8),
        jitter=rng.uniform(0, 0.05) if size == EM and rng.random() < 0.08 else 0,
        pitch=rng.uniform(0.5, 0.7) if size == EM and not scene and rng.random() < 0.1 else 0,
    )
    ink, boxes = line.ink, line.boxes[bool(before) : len(line.boxes) - bool(after)]
    x0, y0, x1, y1 = boxes[0][0], min(b[1] for b in boxes), boxes[-1][2], max(b[3] for b in boxes)
    if y1 - y0 < 0.4 * size or rng.random() < 0.6:  # the finder's boxes span at least the capitals' height
        y0, y1 = min(y0, round(line.baseline - 0.68 * size)), max(y1, line.baseline)
    for side in (-1, 1):
        if rng.random() < 0.18:
            gap = y1 - y0 + round(rng.uniform(0.08, 0.4) * size)
            ink = np.maximum(ink, effects.shifted(line.ink, rng.randint(-size, size), side * gap))
    if rng.random() < (0.05 if scene else 0.14):  # underlining, or a table's rule
        y = rng.choice([line.baseline + 1, y1 + 1, y1 + 1, y0 - 3]) + round(rng.uniform(0, 0.15) * size)
        ink[max(y, 0) : y + max(1, round(rng.uniform(0.03, 0.08) * size))] = 255
    return ink, [x0, y0, x1, y1]


def _margins(rng: random.Random, height: float) -> np.ndarray:
    """How far the crop reaches past the text, to the left, top, right and bottom."""
    usual = rng.uniform(0, 0.22) if rng.random() < 0.88 else rng.uniform(0.2, 0.45)
    sides = ((-1, -0.01), (-1, -0.07), (1, -0.01), (1, -0.07))  # a full stop would not survive a cut at the end
    return np.array([max(least, usual + rng.gauss(0, 0.06)) * height * sign for sign, least in sides])


def _on_screen(rng: random.Random, assets: Assets, face: Face, text: str) -> np.ndarray:
    ink, box = _set(rng, assets, face, text, scene=False)
    x0, y0, x1, y1 = np.rint(box + _margins(rng, box[3] - box[1]) + [-0.5, -0.5, 0.5, 0.5]).astype(int).clip(0)
    alpha = (ink[y0:y1, x0:x1] / np.float32(255)) ** rng.uniform(0.6, 1.3)
    paper, contrast = rng.uniform(180, 255), rng.uniform(70, 180)
    crop = effects.to_bytes(paper - alpha * contrast)
    if rng.random() < 0.4:
        crop = effects.compressed(crop, rng.randint(55, 95))
    return crop


def _printed(rng: random.Random, assets: Assets, face: Face, text: str, scene: bool) -> np.ndarray:
    ink, (x0, y0, x1, y1) = _set(rng, assets, face, text, scene)
    if rng.random() < 0.15:
        ink = effects.thicken(ink, rng.randint(2, 3), rng.randint(1, 3))
    if rng.random() < (0.04 if scene else 0.25):
        ink = effects.worn(rng, ink)
    outline = np.array([(x0 + (x1 - x0) * t, y) for y in (y0, y1) for t in (0, 0.25, 0.5, 0.75, 1)])
    if scene and len(text) > 2 and rng.random() < 0.14:
        ink, outline = effects.bend(rng, ink, outline, 2.4)
    layers = ink
    if decorated := scene and rng.random() < 0.25:
        if rng.random() < 0.5:
            edge = effects.thicken(ink, *[rng.choice([3, 3, 5])] * 2)
        else:
            dx, dy = rng.randint(-2, 2), rng.randint(-1, 2)
            edge = np.maximum(effects.shifted(ink, dx, dy), effects.shifted(ink, 2 * dx, 2 * dy))
        layers = cv2.merge([ink, edge])

    turn, slant = (rng.choice([0.02, 0.04, 0.08, 0.22]), rng.choice([0.04, 0.1, 0.22])) if scene else (0.012, 0.03)
    view = effects.viewpoint(rng, ink.shape[1], ink.shape[0], turn * min(1, 6 / len(text)), slant)
    outline = effects.project(view, outline)
    box = np.concatenate([outline.min(0), outline.max(0)]) + _margins(rng, y1 - y0)
    size = np.maximum(np.rint(box[2:] - box[:2]), 4).astype(int)
    layers = cv2.warpPerspective(layers, np.array([[1, 0, -box[0]], [0, 1, -box[1]], [0, 0, 1]]) @ view, tuple(size))

    detail = effects.log_uniform(rng, 8, 36) if scene else effects.log_uniform(rng, 7, 30)  # pixels per text height
    scale = min(1, detail / (y1 - y0))
    squeeze = effects.log_uniform(rng, 0.6, 1) if detail > 12 else 1
    width, height = max(3, round(size[0] * scale * squeeze)), max(4, round(size[1] * scale))
    alpha = cv2.resize(layers, (width, height), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)
    if scene:
        image, contrast = _paint(rng, assets, alpha, bool(decorated))
    else:
        image, contrast = _copy(rng, alpha, detail)
    return effects.photographed(rng, image, detail, contrast)


def _paint(rng: random.Random, assets: Assets, alpha: np.ndarray, decorated: bool) -> tuple[np.ndarray, float]:
    """Dark paint on a lighter wall. The recipe inverts half of all crops."""
    shape, contrast = alpha.shape[:2], effects.log_uniform(rng, 28, 200)

    def surface(level: float, roughness: float) -> np.ndarray:
        texture = assets.texture(rng, shape[0], shape[1], (0.03, 0.4))[..., 1].astype(np.float32)
        return level + (texture - texture.mean()) * min(1, roughness * contrast / (float(texture.std()) + 1))

    wall = rng.uniform(contrast + 10, 245)
    image = surface(wall, 0.36 * rng.random() ** 1.5)
    paint = surface(wall - contrast, 0.25 * rng.random()) if rng.random() < 0.25 else wall - contrast
    if decorated:
        edge: np.ndarray | float = wall + contrast * rng.choice([rng.uniform(-1.8, -1.4), rng.uniform(-0.5, 0.8)])
        if rng.random() < 0.15:
            edge, paint = paint, wall  # hollow letters
        image += (edge - image) * alpha[..., 1]
        alpha = alpha[..., 0]
    image += (paint - image) * alpha
    if rng.random() < 0.35:
        image += effects.clouds(rng, shape, shape[0] * rng.uniform(0.7, 3)) * (contrast * rng.uniform(0.1, 0.4))
    if rng.random() < 0.06:  # a wire or a branch
        ends = [(rng.randrange(shape[1]), rng.choice([0, shape[0], rng.randrange(shape[0])])) for _ in range(2)]
        cv2.line(image, ends[0], ends[1], (wall - contrast * rng.uniform(-0.3, 1.2),), 1 + shape[0] // 30)
    return image, contrast


def _copy(rng: random.Random, alpha: np.ndarray, detail: float) -> tuple[np.ndarray, float]:
    """Toner on paper, perhaps through a fax's black-or-white threshold."""
    alpha = alpha / max(float(alpha.max()), 0.2)
    if rng.random() < 0.45:
        alpha = cv2.GaussianBlur(alpha, (0, 0), 0.3 + detail * rng.uniform(0, 0.025))
        alpha = alpha / max(float(alpha.max()), 0.2) + effects.noise(rng, alpha.shape) * rng.uniform(0.01, 0.1)
        hardness = rng.choice([2, 3, 50]) if detail > 12 else rng.uniform(1.2, 3)
        alpha = ((alpha - rng.uniform(0.25, 0.5)) * hardness + 0.5).clip(0, 1)
    if rng.random() < 0.12:
        alpha = np.maximum(alpha, (effects.noise(rng, alpha.shape) - rng.uniform(1.6, 2.8)).clip(0, 1))
    contrast = rng.uniform(60, 240)
    return rng.uniform(max(contrast, 170), 255) - alpha * contrast, contrast
