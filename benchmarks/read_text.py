"""read-text beside RapidOCR and, on pages, Tesseract: accuracy and whole-process time on the same files.

python benchmarks/read_text.py DATA/words-*-dev DATA/pages-*-dev

The sets of words are read together, as one folder of crops.
"""

import itertools
import json
import shutil
import sys
from pathlib import Path

from harness import WORK, header, peer, row, tfkit
from PIL import Image

from tfkit.training import datasets, evaluation, metrics


def as_png(path, target):
    """Tesseract reads no AVIF."""
    target.parent.mkdir(parents=True, exist_ok=True)
    Image.open(path).convert("RGB").save(target, compress_level=1)
    return target


def right_when_sure(run, truths):
    """Of the words over 0.9, the percentage that their page's labels have. An unlabelled word counts as wrong."""
    pages = (json.loads(record)["pages"][0] for record in run.output.split("\n") if record)
    sure = (" ".join(w["text"] for line in p["lines"] for w in line["words"] if w["confidence"] > 0.9) for p in pages)
    return metrics.bag_of_words(zip(truths, sure, strict=True))["precision"]


def compare(folders, pages):
    labels = {folder: evaluation.labelled_texts(folder) for folder in folders}
    paths = [path for each in labels.values() for path, _ in each]
    files = [as_png(path, WORK / folders[0].name / f"{n:05}.png") for n, path in enumerate(paths)]
    runs = {
        "tfkit": tfkit("read-text", "--json", *([] if pages else ["--crop"]), *files),
        "RapidOCR": peer("rapidocr", "pages" if pages else "words", *files),
    }
    if pages and shutil.which("tesseract"):
        runs["Tesseract"] = peer("tesseract", *files)
    for name, run in runs.items():
        texts, scores = iter(run.texts), []
        for folder, each in labels.items():
            pairs = list(zip((truth for _, truth in each), itertools.islice(texts, len(each)), strict=True))
            scores.append(evaluation.score_texts("read-text", folder, pairs)["f1" if pages else "accuracy"])
        sets, ratio = ", ".join(folder.name for folder in folders), run.seconds / runs["tfkit"].seconds
        sure = right_when_sure(run, [truth for truth, _ in pairs]) if pages and name == "tfkit" else ""
        shown = ", ".join(f"{s:.1f}" for s in scores)
        row(sets, len(files), name, shown, run.seconds, ratio, round(run.megabytes), sure)


def main(folders):
    header("Sets", "Files", "Tool", "Accuracy or F1", "Seconds", "Time / tfkit's", "Peak MB", "Right when over 0.9")
    if words := [folder for folder in folders if not datasets.has_pages(folder)]:
        compare(words, pages=False)
    for folder in filter(datasets.has_pages, folders):
        compare([folder], pages=True)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
