"""Characters to token ids and back. Only this file knows the special tokens."""

import string
import unicodedata
from collections.abc import Iterable

UNREADABLE = "\ufffd"
"""What the reader writes for a word in a script that it was not taught."""

_ACCENTED = "àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿœ"
LATIN = (
    " " + string.digits + string.ascii_letters + string.punctuation
    + _ACCENTED + _ACCENTED.upper() + "ß€£¥¢°©®™§±×«»¿¡•½¼µ²³" + UNREADABLE
)  # fmt: skip

TYPOGRAPHIC = {"‘": "'", "’": "'", "´": "'", "“": '"', "”": '"', "–": "-", "—": "-"}
"""Marks that are read as their plain twins: a small crop does not tell them apart."""

END = 0
"""Ends a word. As the decoder's first input it starts one."""


class Alphabet:
    def __init__(self, characters: str) -> None:
        self.characters = characters
        self._ids = {character: i for i, character in enumerate(characters, start=1)}

    def __len__(self) -> int:
        return len(self.characters) + 1

    def __contains__(self, character: str) -> bool:
        return character in self._ids

    def encode(self, text: str) -> list[int]:
        return [self._ids[character] for character in text]

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.characters[i - 1] for i in ids if i != END)


def plain(text: str) -> str:
    """Spell a label as the reader would: composed accents, plain marks, single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).translate(str.maketrans(TYPOGRAPHIC)).split())
