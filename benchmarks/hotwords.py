"""Whether --hotwords finds more rare words without harming the rest.

    python benchmarks/hotwords.py DATA/speech-librispeech-dev [CLIPS]

The list has every word of the labels that is rare in English (wordfreq), whether or not the model knew it.
"""

import collections
import sys
from pathlib import Path

import wordfreq
from harness import header, row

import tfkit
from tfkit.training import datasets, metrics


def main(folder, count):
    paths, truths = zip(*datasets.texts(folder)[:count], strict=True)
    said = [truth.lower().split() for truth in truths]
    rare = {w for words in said for w in words if w.isalpha() and len(w) > 3 and wordfreq.zipf_frequency(w, "en") < 2.3}
    header(
        f"{len(paths)} clips, {len(rare)} hotwords",
        "Rare words found",
        "Of",
        "Put in wrongly",
        "WER",
        "WER of the rest",
    )
    for name, hotwords in (("without", []), ("with", sorted(rare))):
        texts = [transcript.text for transcript in tfkit.Transcriber(hotwords=hotwords).map(paths)]
        found = wanted = extra = 0
        for words, text in zip(said, texts, strict=True):
            a, b = (
                collections.Counter(w for w in each if w in rare) for each in (words, map(metrics.bare, text.split()))
            )
            found, wanted, extra = found + (a & b).total(), wanted + a.total(), extra + (b - a).total()
        pairs = list(zip(truths, texts, strict=True))
        rest = [pair for pair, words in zip(pairs, said, strict=True) if not rare.intersection(words)]
        row(name, found, wanted, extra, *(metrics.word_error_rate(each)["wer"] for each in (pairs, rest)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
