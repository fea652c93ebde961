"""URLs, paths and e-mail addresses, whose punctuation leaves gaps that pass for spaces."""

import re

_ADDRESS = re.compile(r"://|\bwww\.|\w@\w|\b[A-Z]:\\|(?:^|\s)~?/\w+/|\w\.(?:com|org|net|edu|gov)\b")
_MARKS = "./\\:@_?=&-"
_INNER_MARK = re.compile(rf"\w[{re.escape(_MARKS)}]+\w")


def is_one(text: str) -> bool:
    return bool(_ADDRESS.search(text))


def _is_seam(left: str, right: str) -> bool:
    at_mark = left[-1] in _MARKS or right[0] in _MARKS or bool(_INNER_MARK.search(left) and _INNER_MARK.search(right))
    is_new_sentence = left[-1] in ".?:" and right[0].isupper()
    return at_mark and not is_new_sentence


def groups(parts: list[str]) -> list[list[int]]:
    """Which of these neighbours belong together. The gaps between them are all too narrow to be sure spaces."""
    runs: list[list[int]] = []
    for n, part in enumerate(parts):
        if n and _is_seam(parts[n - 1], part):
            runs[-1].append(n)
        else:
            runs.append([n])
    return [
        group for run in runs for group in ([run] if is_one(joined([parts[n] for n in run])) else [[n] for n in run])
    ]


def joined(parts: list[str]) -> str:
    """Neighbouring crops overlap, so both may have read the mark between them."""
    text = parts[0]
    for part in parts[1:]:
        twice = part[0] == text[-1] and part[0] in _MARKS and not text.endswith(":/")
        text += part[twice:]
    return text


def closed_up(text: str) -> str:
    """For what the finder took to be one word."""
    parts = text.split()
    return " ".join(joined([parts[n] for n in group]) for group in groups(parts))
