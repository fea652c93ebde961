"""segment beside SegFormer-B0 and the paper's ViT-L: photo in, mask out, whole process.

python benchmarks/segment.py DATA/voc-dev [DATA/coco-dev ...]
"""

import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from harness import WORK, header, peer, row, tfkit
from PIL import Image

from tfkit.segment import classes
from tfkit.training import datasets, evaluation


def ours(*arguments):
    shutil.rmtree(WORK / "masks", ignore_errors=True)
    return tfkit("segment", *arguments, "--out", WORK / "masks")


def paper_checkpoint():
    """SETR-PUP on ViT-L/16 with its published windows, and random weights."""
    from tfkit.models.setr import Setr, SetrConfig
    from tfkit.runtime import checkpoint
    from tfkit.segment.weights import Settings

    if not (path := WORK / "setr-vit-l.safetensors").exists():
        settings = Settings([f"class {n}" for n in range(150)], 512, window=512, stride=341)
        tensors = Setr(SetrConfig()).state_dict()
        checkpoint.save(checkpoint.Checkpoint("segment", asdict(SetrConfig()), tensors, asdict(settings)), path)
    return path


def enlarged(photos, size):
    """The same photos as JPEGs of this size, with a sensor's grain so that they are no easier to decode."""
    folder = WORK / f"photos-{size[0]}"
    folder.mkdir(parents=True, exist_ok=True)
    grain = np.random.default_rng(0).integers(-5, 6, (size[1], size[0], 1), np.int16)
    for photo in photos:
        if not (target := folder / f"{photo.stem}.jpg").exists():
            pixels = np.asarray(Image.open(photo).convert("RGB").resize(size, Image.Resampling.BICUBIC)) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(target, quality=90)
    return folder


def main(folders):
    WORK.mkdir(parents=True, exist_ok=True)
    if not (onnx := WORK / "segformer-b0.onnx").exists():
        peer("export_segformer", onnx)
    header("Photos", "Tool", "mIoU", "Seconds a photo", "Time / tfkit's", "Peak MB")
    for folder in folders:
        labelled = datasets.masks(folder)
        photos, run = labelled.images, ours(*labelled.images)
        masks = (np.asarray(Image.open(WORK / "masks" / f"{photo.stem}.png")) for photo in photos)
        miou, each = evaluation.score_masks(labelled, classes.of_model(None), masks)["miou"], run.seconds / len(photos)
        row(f"{len(photos)} of {folder.name}", "tfkit", miou, f"{each:.3f}", 1.0, round(run.megabytes))
        others = [
            ("SegFormer-B0, transformers", len(photos), peer("segformer", WORK / "peer", *photos)),
            ("SegFormer-B0, ONNX Runtime", len(photos), peer("segformer_onnx", onnx, WORK / "peer", *photos)),
        ]
        if folder == folders[0]:
            others.append(
                ("SETR ViT-L, fp32", 4, ours(*photos[:4], "--model", paper_checkpoint(), "--precision", "fp32"))
            )
        for name, count, other in others:
            seconds = other.seconds / count
            row(f"{count} of {folder.name}", name, "", f"{seconds:.3f}", seconds / each, round(other.megabytes))
    photos = datasets.masks(folders[0]).images[:40]
    small, large = (ours(enlarged(photos, size)) for size in ((640, 480), (4000, 3000)))
    for name, run in (("640 x 480", small), ("4000 x 3000", large)):
        row(
            f"40 JPEGs, {name}",
            "tfkit",
            "",
            f"{run.seconds / 40:.3f}",
            run.seconds / small.seconds,
            round(run.megabytes),
        )


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
