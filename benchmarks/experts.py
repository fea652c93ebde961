"""The PTIE paper's ablation on our weights, and how far confidences can be trusted.

python benchmarks/experts.py DATA/words-*-dev
"""

import collections
import sys
from pathlib import Path

import numpy as np
import torch
from harness import header, row

import tfkit
from tfkit.models.ptie import PATCHES, TALL, collapse
from tfkit.read_text import geometry
from tfkit.read_text.recognition import SURE
from tfkit.training import datasets
from tfkit.training.metrics import bare

EXIT, SHIPPED = "the early exit alone", "as shipped"


@torch.inference_mode()
def readings(recognizer, crops):
    """For each way of reading, each crop's (confidence, text)."""
    model, found = recognizer.network, collections.defaultdict(dict)
    widths = [geometry.fitting_width(c.shape[1] / len(c), 32, model.config.image_widths) for c in crops]
    for width in set(widths):
        members = [n for n in range(len(crops)) if widths[n] == width]
        images, each = torch.from_numpy(np.stack([geometry.fit(crops[n], 32, width) for n in members])), {}
        no_rivals = torch.zeros(len(images), model.config.max_length + 1, dtype=torch.long), torch.zeros(len(images))
        for i in (TALL, 1 - TALL):
            memory = model.remember(model.encode(model.begin(images, i)))
            for j, direction in enumerate(("left to right", "right to left")):
                each[f"{PATCHES[i][0]} x {PATCHES[i][1]}, {direction}"] = model.greedy([memory], j, *no_rivals)
        each[EXIT] = collapse(model.draft(model.begin(images, TALL)), model.config.max_length + 1)
        each[SHIPPED] = model.read([images], SURE)
        for name, (words, scores) in each.items():
            for n, word, score in zip(members, words.tolist(), scores.tolist(), strict=True):
                found[name][n] = score, recognizer.alphabet.decode(word)
    return {name: [by_crop[n] for n in range(len(crops))] for name, by_crop in found.items()}


def main(folders):
    paths, truths = zip(*(pair for folder in folders for pair in datasets.texts(folder)), strict=True)
    found = readings(tfkit.TextReader(device="cpu", crop=True).recognizer, datasets.load_images(paths, "L"))
    found["all four"] = [max(each) for each in zip(*list(found.values())[:4], strict=True)]
    print(f"{np.mean([sure >= SURE.early for sure, _ in found[EXIT]]):.0%} of the words leave early")
    header(f"Experts ({len(paths)} words)", "Accuracy", "Wrong first letters", "middle", "last", "Right when over 0.9")
    for name, read in found.items():
        pairs = [(bare(truth), bare(text), sure) for truth, (sure, text) in zip(truths, read, strict=True)]
        wrong = [[a != b for a, b in zip(x, y, strict=True)] for x, y, _ in pairs if len(x) == len(y) > 2]
        places = [w[0] for w in wrong], [letter for w in wrong for letter in w[1:-1]], [w[-1] for w in wrong]
        shares = [x == y for x, y, _ in pairs], *places, [x == y for x, y, sure in pairs if sure > 0.9]
        row(name, *(100 * float(np.mean(share)) for share in shares))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
