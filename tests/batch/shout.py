"""A command with no model, which capitalises text files: the batch engine alone, in a process that starts quickly."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import typer

from tfkit.batch.task import Format, Task
from tfkit.cli import app
from tfkit.cli.options import Common, Inputs, formats_option, with_common
from tfkit.errors import InputError
from tfkit.runtime.events import End


class Engine:
    device, precision, finishers = "cpu", "fp32", 2

    def stream(self, sources):
        for source in sources:
            time.sleep(float(os.environ.get("SHOUT_DELAY", 0)))
            lines = Path(source).read_text().upper().splitlines()
            yield from lines
            yield End(InputError("it is bad") if "BAD" in lines else None)

    def join(self, parts):
        return SimpleNamespace(text="\n".join(parts), to_dict=lambda: {"text": "\n".join(parts)})


class Shout(Task):
    kinds, suffixes = "notes", (".in", ".md", ".txt")
    formats = {"txt": Format(".txt"), "bin": Format(".bin", True)}  # noqa: RUF012

    def __init__(self, mark):
        self.mark = mark

    def settings(self):
        return self.mark

    def load(self):
        print("LOADED", file=sys.stderr)
        return Engine()

    def lines(self, parts):
        return parts

    def render(self, result, format, source):
        return (result.text + self.mark).encode() * int(os.environ.get("SHOUT_COPIES", 1))


@with_common
def shout(
    common: Common,
    inputs: Inputs = None,
    format: Annotated[list[str] | None, formats_option(Shout)] = None,
    mark: str = "",
) -> int:
    return common.run(Shout(mark), inputs, format)


if __name__ == "__main__":
    typer.run(app.with_exit_status(shout))
