"""Deciding, before any model is loaded, what each input needs."""

import functools
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfkit.batch import naming
from tfkit.batch.inputs import STDIN, Input
from tfkit.batch.ledger import Ledger, stamp
from tfkit.errors import cause


@dataclass(slots=True)
class Job:
    input: Input
    outputs: dict[str, str] = field(default_factory=dict)
    """By suffix, relative to the output folder."""
    needed: list[str] = field(default_factory=list)
    """The suffixes whose outputs are missing or stale."""
    stamp: str = ""
    """Empty for a pipe, which can never be known to be the same again."""
    error: str | None = None

    @property
    def runs(self) -> bool:
        return not self.error and (not self.outputs or bool(self.needed))


def without_outputs(inputs: Sequence[Input], ledger: Ledger) -> list[Input]:
    """Drop what a search found of this output folder's own results."""
    prefix, real = os.path.join(ledger.root, ""), functools.cache(os.path.realpath)

    def is_output(item: Input) -> bool:
        folder, name = os.path.split(item.absolute)
        path = os.path.join(real(folder), name)
        return path.startswith(prefix) and path.removeprefix(prefix).replace(os.sep, "/") in ledger.entries

    return [item for item in inputs if not (ledger.entries and item.searched and is_output(item))]


def look_at(inputs: Sequence[Input]) -> tuple[list[Job], set[tuple[int, int]]]:
    """A job for each input, and the files' identities on disk."""
    jobs, identities = [Job(item, error=item.error) for item in inputs], set()
    for job in jobs:
        try:
            status = os.fstat(0) if job.input.path == STDIN else os.stat(job.input.path)
        except (OSError, ValueError) as error:
            job.error = cause(error)
            continue
        identities.add((status.st_dev, status.st_ino))
        job.stamp = stamp(status) if stat.S_ISREG(status.st_mode) and job.input.path != STDIN else ""
    return jobs, identities


def name_outputs(jobs: list[Job], identities: set[tuple[int, int]], suffixes: Sequence[str], ledger: Ledger) -> None:
    def is_input(name: str) -> bool:
        try:
            status = os.stat(os.path.join(ledger.out, name))
        except OSError:
            return False
        return (status.st_dev, status.st_ino) in identities

    present = {job.input.absolute for job in jobs}
    given = {}
    for entry in sorted(ledger.entries.values(), key=lambda entry: entry.output):
        if source := next((source for source in ledger.sources(entry) if source in present), None):
            given[source, entry.suffix] = entry.output
    names = naming.assign([job.input for job in jobs], suffixes, given, is_input)
    for job in jobs:
        job.outputs = {suffix: names[job.input.absolute, suffix] for suffix in suffixes}


def obstacle(job: Job, output: str, ledger: Ledger) -> str | None:
    """Why what is at `output` must not be replaced unasked, if it must not."""
    path, entry = os.path.join(ledger.out, output), ledger.entries.get(output)
    if not os.path.lexists(path):
        return None
    if entry is None:
        why = "was not written by tfkit"
    elif not ledger.ours(output):
        why = "has been edited"
    elif job.input.absolute not in ledger.sources(entry):
        why = f"came from {'standard input' if entry.source == STDIN else entry.source}"
    elif not job.stamp:
        why = "came from an earlier pipe"
    else:
        return None
    return f"{path} {why}; pass --overwrite to replace it"


def decide(job: Job, ledger: Ledger, settings: str, overwrite: bool) -> None:
    for suffix, output in job.outputs.items():
        entry = ledger.entries.get(output)
        if (
            entry
            and job.stamp
            and (entry.stamp, entry.settings) == (job.stamp, settings)
            and job.input.absolute in ledger.sources(entry)
            and entry.content.is_at(os.path.join(ledger.out, output))
        ):
            continue
        job.needed.append(suffix)
        if not overwrite:
            job.error = job.error or obstacle(job, output, ledger)
