"""Rerun records: what tfkit wrote into an output folder, from which file and with which settings.

Each output has a small file of its own under `.tfkit`, so shards need no lock. Its first line is
JSON that describes the output; its second is the input's record, for `--json` to print on a rerun.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tfkit.errors import TfkitError
from tfkit.runtime.atomic import replacing, sweep

FORMAT_VERSION = 1
FOLDER = ".tfkit"


class Content(NamedTuple):
    size: int
    modified: int
    sha256: str

    def is_at(self, path: str | Path) -> bool:
        try:
            status = os.stat(path)
            if status.st_size != self.size or status.st_mtime_ns == self.modified:
                return status.st_size == self.size
            with open(path, "rb") as file:  # copied or touched, but perhaps not changed
                return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        except OSError:
            return False


@dataclass(frozen=True, slots=True)
class Entry:
    output: str
    suffix: str
    source: str
    relative_source: str
    """From the output folder, which finds the source again after both have moved."""
    stamp: str
    """Changes when the source does."""
    settings: str
    content: Content
    replaced: Content | None
    """An entry is written before its output, so a kill between the two leaves this in place, and still ours."""


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Ledger:
    def __init__(self, out: Path) -> None:
        self.out, self.root = out, os.path.realpath(out)
        self.entries = {entry.output: entry for entry in self._read()}

    def _read(self) -> Iterator[Entry]:
        folder = os.path.join(self.out, FOLDER)
        for name in os.listdir(folder) if os.path.isdir(folder) else []:
            if name.startswith("."):
                continue
            try:
                with open(os.path.join(folder, name), "rb") as file:
                    fields = json.loads(file.readline())
                if (version := fields.pop("format")) != FORMAT_VERSION:
                    raise TfkitError(f"{folder}: its records are format {version}, which needs a newer tfkit")
                fields["content"] = Content(*fields["content"])
                fields["replaced"] = fields["replaced"] and Content(*fields["replaced"])
                entry = Entry(**fields)
                if not os.path.isabs(entry.output) and ".." not in entry.output.replace("\\", "/").split("/"):
                    yield entry
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                continue  # without its record an output counts as someone else's, and so is safe

    def _path(self, output: str) -> Path:
        return self.out / FOLDER / hashlib.sha256(os.fsencode(output)).hexdigest()[:32]

    def sources(self, entry: Entry) -> Iterator[str]:
        yield entry.source
        yield os.path.normpath(os.path.join(self.root, entry.relative_source))

    def ours(self, output: str) -> Content | None:
        """What we wrote at `output`, if that is what is there."""
        entry, path = self.entries.get(output), os.path.join(self.out, output)
        versions = (entry.content, entry.replaced) if entry else ()
        return next((content for content in versions if content and content.is_at(path)), None)

    def record(self, output: str) -> dict[str, Any]:
        return json.loads(self._path(output).read_bytes().split(b"\n")[1])

    def write(self, output: str, data: bytes, suffix: str, source: str, stamp: str, settings: str, record: str) -> None:
        same_drive = os.path.isabs(source) and os.path.splitdrive(source)[0] == os.path.splitdrive(self.root)[0]
        with replacing(self.out / output) as scratch:
            scratch.write_bytes(data)
            fields = {
                "format": FORMAT_VERSION,
                "output": output,
                "suffix": suffix,
                "source": source,
                "relative_source": os.path.relpath(source, self.root) if same_drive else source,
                "stamp": stamp,
                "settings": settings,
                "content": Content(len(data), scratch.stat().st_mtime_ns, hashlib.sha256(data).hexdigest()),
                "replaced": self.ours(output),
            }
            with replacing(self._path(output)) as entry:
                entry.write_text(f"{json.dumps(fields)}\n{record}\n", encoding="utf-8")

    def remove(self, output: str) -> None:
        (self.out / output).unlink(missing_ok=True)

    def tidy(self) -> None:
        for folder in (self.out, self.out / FOLDER):
            if folder.is_dir():
                sweep(folder)
