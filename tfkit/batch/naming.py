"""Output names: no two alike, even where case is ignored, and none that is an input. Touches no file."""

import collections
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence

from tfkit.batch.inputs import STDIN, Input

Key = tuple[str, str]
"""An input's absolute path and an output's suffix."""


def fold(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFD", name).casefold()


def _candidates(item: Input, suffix: str, is_twin: bool) -> Iterator[tuple[str, bool]]:
    """The plain name; then with the input's own suffix; then likewise under more and more of its folders.

    Each comes with whether it is a last resort, which goes to the first who asks rather than to none of them.
    """
    parts = (
        ["stdin"]
        if item.path == STDIN
        else [part for part in os.path.splitdrive(item.absolute)[1].split(os.sep) if part]
    )
    parts = parts or ["root"]
    # Folders cannot tell apart two paths that differ only in case.
    for depth in range(item.depth, item.depth + 1 if is_twin else max(item.depth, len(parts)) + 1):
        name = "/".join(parts[-depth:])
        yield os.path.splitext(name)[0] + suffix, False
        yield name + suffix, False
    for number in itertools.count(1):
        yield f"{'/'.join(parts[-item.depth :])}~{number}{suffix}", True


def _folders(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def assign(
    inputs: Sequence[Input], suffixes: Sequence[str], given: Mapping[Key, str], is_input: Callable[[str], bool]
) -> dict[Key, str]:
    """A relative path for each output. `given` has the names that these inputs got in earlier runs.

    Names are first chosen as if there had been no earlier run, so that shards agree however much
    the others have written by the time that each one starts.
    """
    twins = collections.Counter(fold(item.absolute) for item in inputs)
    fallbacks = {
        (item.absolute, suffix): _candidates(item, suffix, twins[fold(item.absolute)] > 1)
        for item in inputs
        for suffix in suffixes
    }
    names: dict[Key, str] = {}
    files: set[str] = set()
    folders: set[str] = set()

    def is_free(name: str) -> bool:
        folded = fold(name)
        return not (folded in files or folded in folders or any(f in files for f in _folders(folded)) or is_input(name))

    def take(key: Key, name: str) -> None:
        names[key] = name
        files.add(fold(name))
        folders.update(_folders(fold(name)))

    waiting = list(fallbacks)
    while waiting:
        asked = [(key, *next(fallbacks[key])) for key in waiting]
        counts = collections.Counter(fold(name) for _, name, _ in asked)
        folders.update(folder for folded in counts for folder in _folders(folded) if folder not in files)
        waiting = []
        for key, name, is_last_resort in asked:
            if (counts[fold(name)] == 1 or is_last_resort) and is_free(name):
                take(key, name)
            else:
                waiting.append(key)

    kept = {key: name for key, name in given.items() if not is_input(name)}
    owners = {fold(name): key for key, name in kept.items()}
    files.update(owners)
    for key, name in list(names.items()):
        if key in kept:
            names[key] = kept[key]
        elif fold(name) in owners:
            take(key, next(longer for longer, _ in fallbacks[key] if is_free(longer)))
    return names
