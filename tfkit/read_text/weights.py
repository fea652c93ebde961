"""Loading the reader's and the finder's checkpoints."""

from dataclasses import replace
from pathlib import Path

from tfkit.models.finder import Finder, FinderConfig
from tfkit.models.ptie import Ptie, PtieConfig
from tfkit.read_text.alphabet import Alphabet
from tfkit.runtime import checkpoint
from tfkit.runtime.header import reading


def load_reader(path: Path) -> tuple[Ptie, Alphabet]:
    stored = checkpoint.load(path, "read-text")
    with reading(path):
        config, alphabet = PtieConfig(**stored.config), Alphabet(str(stored.settings["alphabet"]))
        if len(alphabet) != config.tokens:
            raise ValueError(f"its alphabet has {len(alphabet)} tokens and its model {config.tokens}")
        config = replace(config, image_widths=tuple(config.image_widths))
        return checkpoint.build(Ptie, config, stored.tensors), alphabet


def load_finder(path: Path) -> Finder:
    stored = checkpoint.load(path, "find-text")
    with reading(path):
        if not all(tensor.isfinite().all() for tensor in stored.tensors.values()):  # in int8 they would pass unseen
            raise ValueError("it holds numbers that are not finite")
        return checkpoint.build(Finder, FinderConfig(**stored.config), stored.tensors)
