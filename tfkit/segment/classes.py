"""A model's vocabulary: its names, their colours, and choosing among them. Needs no torch."""

import colorsys
import difflib
import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

from tfkit.errors import UsageError
from tfkit.runtime import catalog
from tfkit.runtime.header import read_header, reading

OTHER = "other"
SUBJECT = "subject"
"""In labelled data, the class that marks a photo's main subject."""

_NATURAL = {
    OTHER: (0, 0, 0),
    "person": (235, 60, 90),
    "sky": (110, 185, 255),
    "tree": (20, 130, 60),
    "grass": (140, 215, 70),
    "water": (20, 90, 220),
    "road": (140, 110, 170),
    "building": (225, 150, 70),
    "mountain": (150, 95, 55),
    "ground": (225, 200, 120),
    "snow": (190, 245, 245),
    "wall": (170, 175, 195),
    "floor": (175, 120, 95),
}


def color(number: int, name: str) -> tuple[int, ...]:
    """Steps of the golden ratio round the hues keep neighbouring ids, which are related things, apart."""
    hsv = number * 0.618034 % 1, (0.9, 0.6, 0.75)[number % 3], (1.0, 0.8)[number % 2]
    return _NATURAL.get(name) or tuple(round(255 * value) for value in colorsys.hsv_to_rgb(*hsv))


def describe(names: Sequence[str]) -> list[dict[str, Any]]:
    return [{"id": n, "name": name, "color": list(color(n, name))} for n, name in enumerate(names)]


def digest(described: list[dict[str, Any]]) -> str:
    return hashlib.sha256(json.dumps([entry["name"] for entry in described]).encode()).hexdigest()[:32]


def of_model(model: str | os.PathLike[str] | None) -> list[str]:
    found = catalog.find(model, "segment")
    if isinstance(found, catalog.Entry) and found.classes:
        return [OTHER, *found.class_names]
    path = catalog.locate(model, "segment")
    with reading(path):
        return [str(name) for name in read_header(path, "segment")["classes"]]


def select(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    def spelling(name: str) -> str:
        return name.lower().replace("_", " ").replace("-", " ")

    known = [spelling(name) for name in names]
    for name in wanted:
        if spelling(name) not in known:
            close = difflib.get_close_matches(spelling(name), known, 2) or [k for k in known if spelling(name) in k]
            hint = f"did you mean {' or '.join(map(repr, close[:3]))}?" if close else "'tfkit models info' lists them"
            raise UsageError(f"the model has no class {name!r}; {hint}")
    return [n for n, name in enumerate(known) if name in map(spelling, wanted)]
