"""read-text beside RapidOCR and, on pages, Tesseract: accuracy and whole-process time on the same files.

python benchmarks/read_text.py DATA/words-*-dev DATA/pages-*-dev
"""

import shutil
import sys
from pathlib import Path

from harness import WORK, header, peer, row, tfkit
from PIL import Image

from tfkit.training import datasets, evaluation


def main(folders):
    header("Set", "Files", "Tool", "Accuracy or F1", "Seconds", "Time / tfkit's", "Peak MB")
    for folder in folders:
        pages, copies = datasets.has_pages(folder), WORK / folder.name
        copies.mkdir(parents=True, exist_ok=True)
        files = []
        for n, (path, _) in enumerate(evaluation.labelled_texts(folder)):  # as PNG, since Tesseract reads no AVIF
            files.append(copies / f"{n:05}.png")
            Image.open(path).convert("RGB").save(files[-1], compress_level=1)
        runs = {
            "tfkit": tfkit("read-text", "--json", *([] if pages else ["--crop"]), *files),
            "RapidOCR": peer("rapidocr", "pages" if pages else "words", *files),
        }
        if pages and shutil.which("tesseract"):
            runs["Tesseract"] = peer("tesseract", *files)
        for name, run in runs.items():
            score = evaluation.score_texts("read-text", folder, run.texts)["f1" if pages else "accuracy"]
            row(
                folder.name,
                len(files),
                name,
                score,
                run.seconds,
                run.seconds / runs["tfkit"].seconds,
                round(run.megabytes),
            )


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
