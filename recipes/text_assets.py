"""Build the folder that `tfkit train --synthetic` draws fonts and words from.

    pip install fonttools wordfreq
    python recipes/text_assets.py OUT FONT_FOLDER...

Fonts are cut down to the characters that we draw. Faces whose letters do not look like
letters (dingbats, maths, initials) are left out, and capitals-only faces lose their lower case.
"""

import collections
import logging
import multiprocessing
import re
import string
import sys
from pathlib import Path

import numpy as np
import wordfreq
from fontTools import subset
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tfkit.read_text.alphabet import LATIN, TYPOGRAPHIC, UNREADABLE

# What offices, browsers and tills print with, or clones of it.
PLAIN = re.compile(
    r"(DejaVu|Liberation|Carlito|Caladea|Roboto|Open Sans|Noto (Sans|Serif|Sans Mono)$|Nimbus|Free(Sans|Serif|Mono)"
    r"|Tahoma|Courier Prime|Lato$|Inter$|Source Sans|P052|C059|URW (Gothic|Bookman)|Aerial|Tymes|Veranda|OCR"
    r"|Latin Modern (Roman|Mono)$|PT (Sans|Serif|Mono)"
    r"|Inconsolata$|Gelasio$|Cantarell|GNUTypewriter|Terminus|PxPlus IBM VGA8)"
)
FOREIGN = re.compile(
    r"(DejaVu (Sans|Serif)|Liberation (Sans|Serif)|WenQuanYi Micro Hei|Yusei Magic"
    r"|Noto (Sans|Serif|Naskh) (Arabic|Hebrew|Devanagari|Bengali|Tamil|Thai))$"
)
LANGUAGES = {"en": 90_000} | dict.fromkeys(["de", "fr", "es", "pt", "it", "nl", "sv", "da", "is"], 15_000)
FOREIGN_LANGUAGES = ["ru", "el", "ar", "he", "hi", "bn", "ta", "zh", "ja", "ko"]
FACES_PER_FAMILY = 6
PROBE = string.ascii_uppercase + string.ascii_lowercase + string.digits


def shapes(path):
    """The family, the style and a unit vector per character of PROBE."""
    try:
        font = ImageFont.truetype(path, 32)
        vectors = []
        for character in PROBE:
            canvas = Image.new("L", (128, 128))
            ImageDraw.Draw(canvas).text((32, 32), character, 255, font)
            glyph = canvas.crop(canvas.getbbox()).resize((16, 16)).filter(ImageFilter.GaussianBlur(1))
            vector = np.asarray(glyph, np.float32).ravel()
            vectors.append((vector - vector.mean()) / (vector.std() * 16 + 1e-6))
        return *font.getname(), np.array(vectors)
    except OSError:
        return None


def cut(source, target, characters, hinted):
    logging.disable(logging.CRITICAL)
    options = subset.Options(hinting=hinted, layout_features=[], notdef_outline=True, desubroutinize=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "kern", "gvar", "fvar", "avar", "HVAR", "MVAR", "STAT"]
    try:
        font = TTFont(source, fontNumber=0, lazy=True)
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=characters)
        subsetter.subset(font)
        target.parent.mkdir(parents=True, exist_ok=True)
        font.save(target)
    except Exception as error:
        print(f"{source}: left out ({error!r})")
    if target.exists() and target.stat().st_size > (1_000_000 if hinted else 90_000):
        target.unlink()  # traced from scans, and slow to draw


def write_words(out):
    """Write a list per language, commonest first. Return the characters of the foreign ones."""
    (out / "words").mkdir(parents=True, exist_ok=True)
    for language, count in LANGUAGES.items():
        words = [word for word in wordfreq.top_n_list(language, count) if set(word) <= set(LATIN)]
        (out / "words" / f"{language}.txt").write_text("\n".join(words), encoding="utf-8")
    foreign = [
        word
        for language in FOREIGN_LANGUAGES
        for word in wordfreq.top_n_list(language, 800)
        if not set(word) & set(LATIN) and (len(word) > 3 or language in ("zh", "ja", "ko"))
    ]
    (out / "words" / "foreign.txt").write_text("\n".join(foreign), encoding="utf-8")
    return "".join(foreign) + "".join(foreign).upper()


def main(out, folders):
    foreign_characters = write_words(out)
    latin = LATIN.replace(UNREADABLE, "") + "".join(TYPOGRAPHIC)
    paths = sorted(p for folder in folders for p in Path(folder).rglob("*") if p.suffix in (".ttf", ".otf", ".ttc"))
    with multiprocessing.Pool() as pool:
        faces = {face[:2]: (path, face[2]) for path, face in zip(paths, pool.map(shapes, paths), strict=True) if face}
        usual = np.mean([vectors for (family, _), (_, vectors) in faces.items() if PLAIN.match(family)], axis=0)
        usual /= np.linalg.norm(usual, axis=1, keepdims=True)
        families, jobs = collections.defaultdict(list), []
        for (family, style), (path, vectors) in faces.items():
            name = re.sub(r"\W", "", f"{family}_{style}") + path.suffix.replace("ttc", "ttf")
            if FOREIGN.match(family) and style in ("Regular", "Book", "Bold"):
                jobs.append((path, out / "fonts/foreign" / name, foreign_characters, False))
            likeness = vectors @ usual.T
            found = (likeness > likeness.diagonal()[:, None]).sum(axis=1) < 5  # among the five likest
            if found[:26].mean() < 0.6:
                continue
            telling = [PROBE.index(letter) for letter in "abdeghnqr"]
            capitals = np.mean([likeness[i, i - 26] > likeness[i, i] for i in telling]) > 0.4
            characters = latin
            if capitals or found[26:52].mean() < 0.55:
                characters = "".join(c for c in characters if not c.islower())
            if found[52:].mean() < 0.5:
                characters = "".join(c for c in characters if c.isalpha() or c == " ")
            is_plain = bool(PLAIN.match(family)) and not re.search("Thin|Light|Math", family + style)
            target = out / "fonts" / ("plain" if is_plain else "varied") / name
            families[family if is_plain else family.split()[0]].append((path, target, characters, is_plain))
        rng = np.random.default_rng(0)
        for family in families.values():
            jobs += [family[i] for i in rng.permutation(len(family))[:FACES_PER_FAMILY]]
        pool.starmap(cut, jobs, chunksize=8)
    print({folder.name: len(list(folder.iterdir())) for folder in (out / "fonts").iterdir()})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
