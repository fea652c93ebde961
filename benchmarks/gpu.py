"""On CUDA: tfkit beside transformers in bf16 at its best batch size, from files to results, models already loaded.

    python benchmarks/gpu.py DATA/coco-dev DATA/words-iiit5k-dev DATA/speech-librispeech-dev

transformers may ask for librosa. With no GPU it runs on the CPU, which proves only that it runs.
Speech uses random weights of Parakeet's shape on both sides, so nothing large is downloaded.
"""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import random_speech
import torch
import transformers
from harness import WORK, header, row
from PIL import Image

import tfkit
from tfkit.media.audio import SAMPLE_RATE, read_audio
from tfkit.training import datasets

CUDA = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if CUDA else ("cpu", torch.float32)


def rate(work, amount):
    """The second of two runs."""
    for _ in range(2):
        start = time.perf_counter()
        with torch.inference_mode():
            work()
        if CUDA:
            torch.cuda.synchronize()
    return amount / (time.perf_counter() - start)


def drain(results):
    for _ in results:
        pass


def in_batches(load, run, paths, size):
    """With files decoded ahead in threads, as a DataLoader would."""
    with ThreadPoolExecutor() as pool:
        loaded = pool.map(load, paths)
        while batch := list(itertools.islice(loaded, size)):
            run(batch)


def compare(name, unit, amount, paths, ours, load, run, sizes):
    mine = rate(lambda: drain(ours.map(paths)), amount)
    row(name, "tfkit", f"{mine:.0f} {unit}", 1.0)
    row(name, "decoding the files alone", f"{rate(lambda: in_batches(load, len, paths, 64), amount):.0f} {unit}", "")
    if run:
        best, size = max((rate(lambda n=n: in_batches(load, run, paths, n), amount), n) for n in sizes)
        row(name, f"transformers, batches of {size}", f"{best:.0f} {unit}", mine / best)


def main(photos, words, speech):
    print(torch.cuda.get_device_name() if CUDA else "No GPU")
    header("Task", "Tool", "A second", "Time / tfkit's")
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    dinov2 = transformers.Dinov2Model(config).to(DEVICE, DTYPE).eval()
    head = torch.nn.Conv2d(384, 108, 1).to(DEVICE, DTYPE)

    def load_photo(path):
        photo = Image.open(path).convert("RGB")
        return np.asarray(photo.resize((392, 294))), photo.size[::-1]

    def segment(batch):
        pixels = torch.from_numpy(np.stack([pixels for pixels, _ in batch])).to(DEVICE).permute(0, 3, 1, 2)
        scores = head(dinov2(pixels.to(DTYPE) / 58 - 2).last_hidden_state[:, 1:].mT.unflatten(2, (21, 28)))
        for one, (_, size) in zip(scores, batch, strict=True):
            torch.nn.functional.interpolate(one[None], size, mode="bilinear").argmax(1).byte().cpu()

    paths = datasets.masks(photos).images * 2
    compare("segment", "photos", len(paths), paths, tfkit.Segmenter(), load_photo, segment, (16, 64))

    paths = [path for path, _ in datasets.texts(words)] * 3
    compare("read-text --crop", "words", len(paths), paths, tfkit.TextReader(crop=True), load_photo, None, ())

    folder = random_speech.write(WORK / "random-speech", 24 if CUDA else 2)
    parakeet = transformers.AutoModelForTDT.from_pretrained(folder, dtype=DTYPE).to(DEVICE)
    extractor = transformers.ParakeetFeatureExtractor(128)

    def load_sound(path):
        return np.concatenate(list(read_audio(path)), 1).mean(0)

    def transcribe(batch):
        inputs = extractor(batch, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        parakeet.generate(**inputs.to(DEVICE, DTYPE))

    paths = [path for path, _ in datasets.texts(speech)]
    seconds = sum(len(load_sound(path)) for path in paths) / SAMPLE_RATE
    compare("transcribe", "s of audio", seconds, paths, tfkit.Transcriber(folder), load_sound, transcribe, (32, 100))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
