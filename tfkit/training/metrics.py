"""How results are scored."""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfkit.errors import TfkitError
from tfkit.training.datasets import IGNORE

SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "television": "tv",
    "diningtable": "dining table",
    "pottedplant": "potted plant",
    "refridgerator": "refrigerator",
    "books": "book",
    "shelves": "shelf",
    "floor mat": "rug",
}
"""What PASCAL VOC and NYU Depth call some of our classes."""
CATCH_ALLS = ("background", "other", "foreground")


class Overlaps:
    """Intersection over union of a set's classes, which a model's are matched to by name."""

    def __init__(self, classes: Sequence[str], predicted: Sequence[str]) -> None:
        self.classes, count = classes, len(classes)
        ids = {SYNONYMS.get(name, name): n for n, name in enumerate(classes)}
        rest = next((ids[name] for name in CATCH_ALLS if name in ids), count)
        exact = {name: n for n, name in enumerate(classes)}
        self._as_set = np.array([exact.get(name, ids.get(SYNONYMS.get(name, name), rest)) for name in predicted])
        self._counts = np.zeros((count, count + 1), np.int64)

    def add(self, truth: np.ndarray, prediction: np.ndarray) -> None:
        known = truth != IGNORE
        pairs = truth[known].astype(np.int64) * self._counts.shape[1] + self._as_set[prediction[known]]
        self._counts += np.bincount(pairs, minlength=self._counts.size).reshape(self._counts.shape)

    def by_class(self) -> dict[str, float]:
        """For the classes that occur in the labels."""
        right, labelled = self._counts.diagonal(), self._counts.sum(1)
        union = labelled + self._counts.sum(0)[:-1] - right
        return {name: float(100 * right[n] / union[n]) for n, name in enumerate(self.classes) if labelled[n]}

    def shared(self) -> set[str]:
        """The set's classes that the model can name."""
        return {name for n, name in enumerate(self.classes) if n in self._as_set}


def bare(text: str) -> str:
    """Lower case, with nothing but letters and digits."""
    return "".join(character for character in text.lower() if character.isalnum())


def word_accuracy(pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    return {
        "accuracy": 100 * sum(bare(truth) == bare(read) for truth, read in pairs) / len(pairs),
        "exact": 100 * sum(truth == read for truth, read in pairs) / len(pairs),
    }


def bag_of_words(pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
    """Precision, recall and F1 of each page's words in any order, with counts summed over the pages."""
    right = wanted = found = 0
    for pair in pairs:
        truth, read = (collections.Counter(filter(None, map(bare, text.split()))) for text in pair)
        right, wanted, found = right + (truth & read).total(), wanted + truth.total(), found + read.total()
    return {
        "f1": 200 * right / max(wanted + found, 1),
        "precision": 100 * right / max(found, 1),
        "recall": 100 * right / max(wanted, 1),
    }


@functools.cache
def normalizers() -> tuple[Callable[[str], str], Callable[[str], str]]:
    """Whisper's for English, and its basic one for other languages."""
    try:
        import jiwer  # noqa: F401
        from whisper_normalizer.basic import BasicTextNormalizer
        from whisper_normalizer.english import EnglishTextNormalizer
    except ImportError as error:
        raise TfkitError("scoring speech needs two more packages: pip install jiwer whisper-normalizer") from error
    return EnglishTextNormalizer(), BasicTextNormalizer()


def word_error_rate(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """A set counts as English unless over 1% of its labels' words have a letter outside ASCII."""
    english, basic = normalizers()
    import jiwer

    labelled = " ".join(truth for truth, _ in pairs).split()
    normal = basic if sum(not bare(word).isascii() for word in labelled) > len(labelled) / 100 else english
    errors = words = 0
    for truth, heard in ((normal(a).split(), normal(b).split()) for a, b in pairs):
        counts = jiwer.process_words(" ".join(truth), " ".join(heard)) if truth else None
        errors += counts.substitutions + counts.deletions + counts.insertions if counts else len(heard)
        words += len(truth)
    return ({"wer": 100 * errors / words} if words else {}) | {"errors": errors, "words": words}
