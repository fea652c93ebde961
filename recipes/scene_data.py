"""Rewrite the labelled sets in the one vocabulary of `setr-scene`, for `tfkit train segment`.

    python recipes/scene_data.py DATA OUT

DATA holds coco-train, voc-train, stanford-train, nyu-train and ecssd-train. A class written "a|b"
may be either. coco-regions.tsv names COCO's outlined scenery; its names are model-labelled
(weights/setr-scene.md has the method).
"""

import collections
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tfkit.training import datasets
from tfkit.training.metrics import SYNONYMS

SCENERY = ["sky", "tree", "grass", "road", "water", "building", "mountain", "ground", "snow", "fence"]
ROOMS = [
    "wall", "floor", "ceiling", "window", "door", "cabinet", "table", "counter", "shelf", "curtain", "picture",
    "mirror", "pillow", "lamp", "rug", "towel", "bathtub",
]  # fmt: skip
NYU = {
    "table": "table|dining table",
    "desk": "table",
    "bookshelf": "shelf",
    "blinds": "window",
    "dresser": "cabinet",
    "night stand": "cabinet",
    "shower curtain": "curtain",
    "whiteboard": "other|picture",
}


def write(source, target, classes, relabel=None):
    """Copy a set under new class names, merging the classes that now share one."""
    labelled, merged = datasets.masks(source), list(dict.fromkeys(classes))
    numbers = np.full(256, datasets.IGNORE, np.uint8)
    numbers[: len(classes)] = [merged.index(name) for name in classes]
    (target / "masks").mkdir(parents=True)
    (target / "images").symlink_to((source / "images").resolve())
    (target / "classes.txt").write_text("\n".join(merged) + "\n", encoding="utf-8")
    for n, path in enumerate(labelled.masks):
        mask = relabel(path, labelled.mask(n)) if relabel else labelled.mask(n)
        Image.fromarray(numbers[mask]).save(target / "masks" / path.name, compress_level=1)


def main(data, out):
    def classes(name):
        return [SYNONYMS.get(label, label) for label in datasets.masks(data / f"{name}-train").classes]

    objects = classes("coco")[1:]
    regions = collections.defaultdict(list)
    for line in Path(__file__).with_name("coco-regions.tsv").read_text(encoding="utf-8").splitlines():
        image, region, name = line.split("\t")
        regions[image].append((int(region), name))
    # The first label fixes the order of the model's classes; no pixel has it.
    coco = ["|".join(objects), *objects, "|".join(["other", *SCENERY, *ROOMS])]
    unnamed = len(coco) - 1
    coco += sorted({name for named in regions.values() for _, name in named})

    def name_regions(path, mask):
        mask[mask == 0] = unnamed
        for region, name in regions[path.stem]:
            mask[np.asarray(Image.open(data / "coco-train/regions" / path.name)) == region] = coco.index(name)
        return mask

    write(data / "coco-train", out / "coco", coco, name_regions)
    write(data / "voc-train", out / "voc", classes("voc"))
    write(data / "ecssd-train", out / "ecssd", classes("ecssd"))
    write(
        data / "stanford-train", out / "stanford", [*classes("stanford")[:-1], "|".join(["other", "fence", *objects])]
    )
    props = "|".join(["other", *(name for name in objects if name not in classes("nyu"))])
    nyu = [NYU.get(name, name if name in objects + ROOMS else props) for name in classes("nyu")]
    write(data / "nyu-train", out / "nyu", nyu)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
