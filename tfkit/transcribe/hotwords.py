"""An automaton over characters that favours a user's names and jargon, however the tokens spell them."""

from collections.abc import Sequence

import torch

from tfkit.errors import UsageError
from tfkit.models.speech_decoders import Boost

MAX_CHARACTERS = 10_000
BONUS, SETTLED = 6.0, 3
"""Added to the score of a token that carries a hotword on, once this many of its characters have been heard.

A bonus for starting one finds few more, and spoils other words.
"""


def automaton(hotwords: Sequence[str], pieces: Sequence[str], device: torch.device) -> Boost:
    """A state is the start of a hotword, with its leading space, that the latest tokens spell."""
    phrases = {" " + " ".join(phrase.split()) for phrase in hotwords if phrase.strip()}
    if sum(map(len, phrases)) > MAX_CHARACTERS:
        raise UsageError(f"the hotwords are over the limit of {MAX_CHARACTERS} characters")
    if not any(piece.isupper() for piece in pieces):
        phrases = {phrase.lower() for phrase in phrases}
    phrases |= {" " + phrase[1].upper() + phrase[2:] for phrase in phrases}  # as a sentence would start
    prefixes = sorted({"", *(phrase[:end] for phrase in phrases for end in range(1, len(phrase) + 1))})
    states, ids = {prefix: n for n, prefix in enumerate(prefixes)}, {piece: n for n, piece in enumerate(pieces)}
    bonus = torch.zeros(len(states), len(pieces), dtype=torch.float16)
    successor = torch.zeros(len(states), len(pieces), dtype=torch.int16)
    for opening in (True, False):  # any state may start a hotword; carrying one on comes first
        for prefix in prefixes[1:]:
            for at in [0] if opening else range(1, len(prefix)):
                if (token := ids.get(prefix[at:])) is not None:
                    rows = slice(None) if opening else states[prefix[:at]]
                    successor[rows, token] = states[prefix]
                    bonus[rows, token] = BONUS * (at > SETTLED)
    return Boost(bonus.to(device), successor.to(device))
