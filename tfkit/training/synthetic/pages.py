"""Square pieces of documents, screens and street scenes, with the strip of every word on them."""

import itertools
import random

import cv2
import numpy as np

from tfkit.read_text.geometry import POINTS
from tfkit.training.synthetic import effects
from tfkit.training.synthetic.assets import Assets
from tfkit.training.synthetic.fonts import EM, Face

Box = tuple[float, float, float, float]


def page(rng: random.Random, assets: Assets, side: int) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image (side, side, 3) and its words' strips (words, 2, points, 2)."""
    pick = rng.random()
    image, strips = (_document if pick < 0.55 else _screen if pick < 0.78 else _scene)(rng, assets, side)
    is_clean = pick < 0.78 and rng.random() < 0.4  # a screenshot, or a PDF
    return image if is_clean else effects.photographed(rng, image, 10 if pick < 0.78 else 18, 120), strips


def _strips(boxes: list[Box]) -> np.ndarray:
    x0, y0, x1, y1 = np.array(boxes, np.float32).reshape(-1, 4).T[..., None]
    x = x0 + (x1 - x0) * np.linspace(0, 1, POINTS, dtype=np.float32)
    return np.stack([np.stack([x, np.broadcast_to(y, x.shape)], -1) for y in (y0, y1)], 1)


def _block(rng: random.Random, assets: Assets, ink: np.ndarray, area: Box, face: Face, em: float) -> list[Box]:
    """Fill an area of `ink` with running text, or with a table's or a receipt's rows."""
    left, y, right, bottom = map(int, area)
    hinted = face.size != EM
    scale_y = 1 if hinted else em / EM
    scale_x = 1 if hinted else scale_y * rng.choice([1, 1, rng.uniform(0.7, 1.2)])
    leading, capitals = rng.choice([rng.uniform(0.98, 1.35), rng.uniform(1.1, 2.2)]), rng.choice([0.03, 0.03, 0.3, 1])
    tracking = 0 if hinted else rng.choice([0, 0, 0, rng.gauss(0.02, 0.03), rng.uniform(0, 0.25)])
    pitch = rng.uniform(0.55, 0.65) if not hinted and rng.random() < 0.12 else 0
    columns = sorted(rng.uniform(0.2, 0.9) for _ in range(rng.randint(1, 3))) if rng.random() < 0.25 else []
    edges = [left + int((right - left) * share) for share in (0, *columns, 1)]
    ruled, is_worn, align = rng.random() < 0.25, not hinted and rng.random() < 0.12, rng.choice([0, 0, 0, 0.5, 1])
    space, boxes = rng.choice([1, 1, rng.uniform(0.85, 1.5)]), []
    token = assets.texts.running if rng.random() < 0.65 else assets.texts.token
    while y + em <= bottom:
        for start, end in itertools.pairwise(edges):
            room = (end - start - em * bool(columns)) * (rng.uniform(0.4, 1) if columns or rng.random() < 0.3 else 1)
            tokens = [token(rng, capitals) for _ in range(int(room / em / 2.8) + 1)]
            tokens = [text if face.has(text) else text.upper() for text in tokens]
            if not (text := " ".join(filter(face.has, tokens))):
                continue
            line = face.set(text, rng, tracking, space, pitch=pitch)
            origin = line.boxes[0][0]
            kept = [box for box in line.boxes if (box[2] - origin) * scale_x <= room]
            if not kept:
                continue
            drawn = line.ink[:, : kept[-1][2] + 1]
            drawn = effects.worn(rng, drawn) if is_worn else drawn
            size = max(1, round(drawn.shape[1] * scale_x)), max(1, round(drawn.shape[0] * scale_y))
            fx, fy = size[0] / drawn.shape[1], size[1] / drawn.shape[0]
            drawn = cv2.resize(drawn, size, interpolation=cv2.INTER_AREA if scale_y < 1 else cv2.INTER_LINEAR)
            x = round(start - origin * fx + align * max(0, end - start - em - (kept[-1][2] - origin) * fx))
            top = round(y + 0.8 * em - line.baseline * fy)
            window = ink[max(top, 0) : max(top + size[1], 0), max(x, 0) : max(x + size[0], 0)]
            np.maximum(window, drawn[max(-top, 0) :, max(-x, 0) :][: len(window), : window.shape[1]], out=window)
            cap = line.baseline - 0.68 * face.size
            boxes += [
                (x + a * fx, top + min(b, cap) * fy, x + c * fx, top + max(d, line.baseline) * fy)
                for a, b, c, d in kept
            ]
        if ruled:
            rule = int(y + em * rng.uniform(0.88, max(0.9, leading - 0.1)))
            cv2.line(ink, (left, rule), (right, rule), (220,), 1 + int(em / 22))
        y += round(em * leading * (2 if rng.random() < 0.08 else 1))
    if ruled and rng.random() < 0.6:
        for x in edges:
            cv2.line(ink, (x - int(em / 3), int(area[1])), (x - int(em / 3), bottom), (220,))
    return boxes


def _areas(rng: random.Random, area: Box, depth: int) -> list[Box]:
    """Cut an area into panels."""
    x0, y0, x1, y1 = area
    if depth == 0 or min(x1 - x0, y1 - y0) < 50:
        return [area]
    share = rng.uniform(0.25, 0.75)
    if rng.random() < 0.3 and x1 - x0 > 200:
        x = x0 + (x1 - x0) * share
        halves = (x0, y0, x, y1), (x, y0, x1, y1)
    else:
        y = y0 + (y1 - y0) * share
        halves = (x0, y0, x1, y), (x0, y, x1, y1)
    return [part for half in halves for part in _areas(rng, half, depth - 1)]


def _inset(rng: random.Random, area: Box) -> Box:
    return area[0] + rng.uniform(3, 22), area[1] + rng.uniform(3, 12), area[2] - rng.uniform(3, 22), area[3] - 3


def _overhanging(rng: random.Random, area: Box, side: int) -> Box:
    """Inset, but running on past the sides of the piece, so that there is room for long words."""
    x0, y0, x1, y1 = _inset(rng, area)
    before, after = (rng.choice([0, 1, 1]) * rng.uniform(0, side) for _ in range(2))
    return x0 - before * (area[0] == 0), y0, x1 + after * (area[2] == side), y1


def _figure(rng: random.Random, ink: np.ndarray, area: Box) -> None:
    """Marks that are not text: a bar code, tick boxes, dotted rules, a scribble or icons."""
    x0, y0, x1, y1 = (max(0, int(v)) for v in area)
    kind, size = rng.randrange(5), rng.randint(6, 26)
    if kind == 0:
        window = ink[y0 : min(y1, y0 + 3 * size), x0 : min(x1, x0 + 10 * size)]
        window[:] = (effects.noise(rng, (1, window.shape[1])) > 0) * 255
    elif kind == 1:
        for y in range(y0, y1 - 2, 2 * size):
            for x in range(x0, x1, rng.randint(3, 10)):
                ink[y : y + 1 + size // 20, x : x + 1 + size // 6] = 255
    elif kind == 2:
        steps = effects.noise(rng, (30, 2)).cumsum(0) * size / 2 + ((x0 + x1) / 2, (y0 + y1) / 2)
        cv2.polylines(ink, [steps.clip((x0, y0), (x1, y1)).astype(np.int32)], False, (255,), 1, cv2.LINE_AA)
    else:
        for x in range(x0 + size, x1 - size, size * rng.randint(2, 6)):
            corners, turn = rng.choice([3, 4, 4, 4, 5, 10]), np.pi / 4
            angles = np.arange(corners) * 2 * np.pi / corners + turn
            radii = size * 0.7 * np.resize([1, 0.45 if corners == 10 else 1], corners)
            shape = (np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None] + (x, y0 + size)).astype(np.int32)
            cv2.drawContours(ink, [shape], 0, (255,), rng.choice([1, -1]) if corners > 3 else -1, cv2.LINE_AA)


def _blend(image: np.ndarray, ink: np.ndarray, color: np.ndarray) -> None:
    if ink.size:
        alpha = ink * np.float32(1 / 255)
        paint = cv2.merge([np.full(ink.shape, int(value), np.uint8) for value in color])
        image[:] = cv2.blendLinear(paint, image, alpha, 1 - alpha)


def _color(rng: random.Random, against: float | None = None) -> np.ndarray:
    """Any colour, or one that stands out against a grey level."""
    while True:
        color = np.array([rng.uniform(0, 255) for _ in range(3)])
        if rng.random() < 0.5:
            color = color * 0.1 + rng.choice([0, 229])
        if against is None or abs(color @ (0.3, 0.59, 0.11) - against) > 60:
            return color


def _document(rng: random.Random, assets: Assets, side: int) -> tuple[np.ndarray, np.ndarray]:
    ink, boxes = np.zeros((side, side), np.uint8), []
    em, (turn, slant) = effects.log_uniform(rng, 8, 38), rng.choice([(0.002, 0.001), (0.015, 0.005), (0.1, 0.06)])
    for area in _areas(rng, (0, 0, side, side), rng.randint(0, 2)):
        pick = rng.random()
        if pick < 0.8:
            size = em * rng.choice([1, 1, 1, rng.uniform(0.8, 2.2)])
            room = _overhanging(rng, area, side) if turn < 0.1 else _inset(rng, area)
            boxes += _block(rng, assets, ink, room, assets.face(rng, 0.8), size)
        elif pick < 0.94:
            _figure(rng, ink, _inset(rng, area))
        if rng.random() < 0.15:
            cv2.rectangle(ink, (int(area[0]), int(area[1])), (int(area[2]), int(area[3])), (255,), rng.randint(1, 2))
    view = np.array([[1, 0, side / 2], [0, 1, side / 2], [0, 0, 1]]) @ effects.viewpoint(rng, side, side, turn, slant)
    ink = np.asarray(cv2.warpPerspective(ink, view, (side, side), flags=cv2.INTER_CUBIC))
    if rng.random() < 0.4:
        grainy = ink + effects.noise(rng, ink.shape) * rng.uniform(3, 28)
        ink = effects.to_bytes((grainy - rng.uniform(50, 100)) * rng.uniform(1.5, 4) + 100 * (grainy > 50))
    paper = np.array([rng.uniform(-12, 0) for _ in range(3)]) + rng.choice([267, rng.uniform(170, 260)])
    shade = effects.clouds(rng, ink.shape, rng.uniform(30, 300)) * rng.choice([0, 4, 14]) - ink * np.float32(
        rng.uniform(0.3, 1) * paper[0] / 267
    )
    image = cv2.merge([effects.to_bytes(shade + np.float32(level)) for level in paper])
    strips = _strips(boxes)
    return image, effects.project(view, strips - 0.5) + 0.5 if boxes else strips


def _screen(rng: random.Random, assets: Assets, side: int) -> tuple[np.ndarray, np.ndarray]:
    image, ink, boxes = np.empty((side, side, 3), np.uint8), np.zeros((side, side), np.uint8), []
    theme = _color(rng)
    for area in _areas(rng, (0, 0, side, side), rng.randint(2, 4)):
        window = np.s_[int(area[1]) : int(area[3]), int(area[0]) : int(area[2])]
        panel, pick = image[window], rng.random()
        cv2.rectangle(panel, (0, 0), (side, side), (theme if rng.random() < 0.5 else _color(rng)).tolist(), -1)
        if rng.random() < 0.3:
            photo = assets.texture(rng, panel.shape[0], panel.shape[1], (0.2, 1))
            strength = rng.uniform(0.1, 0.5) if pick < 0.75 else 1
            panel[:] = cv2.addWeighted(photo, strength, panel, 1 - strength, 0)
        ink[window] = 0
        if pick < 0.75:
            face, em = assets.face(rng, 0.5), effects.log_uniform(rng, 10, 90)
            if rng.random() < 0.4:
                em = rng.randint(9, 17)
                face = assets.face(rng, 1).at(em, em < 11 or rng.random() < 0.7)
            boxes += _block(
                rng, assets, ink, _overhanging(rng, area, side), face, min(em, max(9, area[3] - area[1] - 16))
            )
        elif pick < 0.88:
            _figure(rng, ink, _inset(rng, area))
        _blend(panel, ink[window], _color(rng, float(np.dot(cv2.mean(panel)[:3], (0.3, 0.59, 0.11)))))
    return image, _strips(boxes)


def _scene(rng: random.Random, assets: Assets, side: int) -> tuple[np.ndarray, np.ndarray]:
    image = assets.texture(rng, side, side, (0.4, 1))
    taken, found = np.zeros((side, side), bool), [_strips([])]
    for _ in range(rng.choice([0, 3, 6, 10])):
        em = effects.log_uniform(rng, 11, 170)
        curved = rng.random() < 0.22
        w, h = int(min(em * rng.uniform(4, 12), side * 1.1)), int(em * (1.7 if curved else rng.uniform(1.7, 4.5)))
        ink = np.zeros((h, w), np.uint8)
        if not (
            boxes := _block(rng, assets, ink, (em / 4, em / 4, w - em / 4, h - em / 4), assets.face(rng, 0.25), em)
        ):
            continue
        strips = _strips(boxes)
        if curved:
            ink, strips = effects.bend(rng, ink, strips, 2.6)
        view = effects.viewpoint(rng, ink.shape[1], ink.shape[0], rng.choice([0.04, 0.15, 0.5]), 0.13)
        corners = effects.project(view, np.array([(x, y) for x in (0, ink.shape[1]) for y in (0, ink.shape[0])]))
        low, (w, h) = corners.min(0), np.ceil(np.ptp(corners, axis=0)).astype(int)
        x, y = rng.randint(0, max(0, side - w)), rng.randint(0, max(0, side - h))
        window = np.s_[y : y + h, x : x + w]
        if taken[window].any():
            continue
        taken[window] = True
        view, panel = np.array([[1, 0, -low[0]], [0, 1, -low[1]], [0, 0, 1]]) @ view, image[window]
        if rng.random() < 0.65:
            board = np.full_like(ink, rng.randint(170, 255))
            _blend(panel, cv2.warpPerspective(board, view, panel.shape[1::-1]), _color(rng))
        ink = np.asarray(cv2.warpPerspective(ink, view, panel.shape[1::-1]))
        color = _color(rng, float(np.dot(cv2.mean(panel, ink)[:3], (0.3, 0.59, 0.11))))
        if rng.random() < 0.25:
            rim = 1 + 2 * int(1 + em / 30)
            _blend(panel, effects.thicken(ink, rim, rim), _color(rng, float(color.mean())))
        _blend(panel, ink, color)
        found.append(effects.project(view, strips - 0.5) + np.array([x + 0.5, y + 0.5], np.float32))
    return image, np.concatenate(found)
