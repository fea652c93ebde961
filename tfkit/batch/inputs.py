"""From arguments and lists to the files that a run is about."""

import codecs
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tfkit.errors import UsageError, cause

STDIN = "-"


@dataclass(frozen=True, slots=True)
class Input:
    path: str
    """As the user would write it."""
    absolute: str
    """The same for any way of writing it."""
    depth: int = 1
    """How many of the last parts of `absolute` an output mirrors."""
    searched: bool = False
    error: str | None = None


def read_list(name: str, null: bool) -> list[str]:
    try:
        with open(sys.stdin.fileno() if name == STDIN else name, "rb", closefd=name != STDIN) as file:
            data = file.read()
    except OSError as error:
        raise UsageError(f"{name}: {cause(error)}") from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{name}: the list is UTF-16; save it as UTF-8")
    if not null and b"\0" in data:
        raise UsageError(f"{name}: the list has NUL bytes; if they part its paths, add -0")
    entries = data.split(b"\0") if null else data.removeprefix(codecs.BOM_UTF8).splitlines()
    # A name may end in a space, but in a typed list that is more often a slip.
    return [
        os.fsdecode(entry if null or os.path.lexists(entry) else entry.strip()) for entry in entries if entry.strip()
    ]


def find(arguments: Sequence[str], listed: Sequence[str], suffixes: Sequence[str]) -> list[Input]:
    """Each file once, in the order given, with folders searched."""
    found: dict[str, Input] = {}
    real_folders: dict[str, str] = {}
    for n, path in enumerate([*arguments, *listed]):
        if path == STDIN and n < len(arguments):
            inputs = iter([Input(STDIN, STDIN)])
        elif os.path.isdir(path):
            inputs = _search(path, lambda name: name.lower().endswith(tuple(suffixes)))
        else:
            folder, name = os.path.split(path)
            if folder not in real_folders:
                real_folders[folder] = os.path.realpath(folder)
            inputs = iter(
                [Input(os.path.join(".", path) if path == STDIN else path, os.path.join(real_folders[folder], name))]
            )
        for item in inputs:
            found.setdefault(item.absolute, item)
    return list(found.values())


def _search(root: str, wanted: Callable[[str], bool]) -> Iterator[Input]:
    """Depth first and sorted. Links to folders are followed last, and only to folders not seen yet."""
    seen: set[tuple[int, int]] = set()
    pending, linked = [Input(root, os.path.realpath(root), 0)], list[Input]()
    while pending or linked:
        item = pending.pop() if pending else linked.pop(0)
        if item.searched:
            yield item
            continue
        try:
            status = os.stat(item.path)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(item.path) as listing:
                entries = sorted((entry for entry in listing if entry.name[0] != "."), key=lambda entry: entry.name)
        except OSError as error:
            yield Input(item.path, item.absolute, max(1, item.depth), True, cause(error))
            continue
        children = []
        for entry in entries:
            place = entry.path, os.path.join(item.absolute, entry.name), item.depth + 1
            if entry.is_symlink():
                try:
                    mode = os.stat(entry.path).st_mode
                except FileNotFoundError:
                    mode = stat.S_IFREG  # a photo's link to a drive that is gone should be heard of
                except OSError:
                    continue
                is_file = stat.S_ISREG(mode)
                linked += [Input(*place)] * stat.S_ISDIR(mode)
            elif not (is_file := entry.is_file()) and entry.is_dir():
                children.append(Input(*place))
            if is_file and wanted(entry.name):
                children.append(Input(*place, searched=True))
        pending += reversed(children)
