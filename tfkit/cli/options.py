"""The options that segment, read-text and transcribe share."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tfkit.batch.task import Request, Task
from tfkit.cli.process import tidy_process
from tfkit.errors import UsageError
from tfkit.runtime import DEVICE_NAME


def _device(name: str) -> str:
    if not re.fullmatch(DEVICE_NAME, name):
        raise typer.BadParameter("choose auto, cuda, cuda:N, mps or cpu")
    return name


Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT", help="Files, folders, or - for standard input.", show_default=False),
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME|PATH", help="A name from 'tfkit models list', a hub repository or a path.")
]
Device = Annotated[str, typer.Option(metavar="auto|cuda[:N]|mps|cpu", callback=_device, help="Where to run.")]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16", "int8"], typer.Option(help="auto is the fastest that keeps the accuracy.")
]


def _flag(name: str, help: str) -> Any:
    return typer.Option(*name.split(), help=help, show_default=False)


@dataclass(frozen=True)
class Common:
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Write files here, mirroring the input tree.")
    ] = None
    json: Annotated[bool, _flag("--json", "Print a JSON record for each input.")] = False
    files_from: Annotated[
        str | None, typer.Option(metavar="LIST", help="Take paths from a file, or from standard input with -.")
    ] = None
    null: Annotated[bool, _flag("--null -0", "The list and the printed paths are NUL-separated.")] = False
    with_filename: Annotated[
        bool | None, _flag("--with-filename/--no-filename -H", "Start each line of text with its file's path, or not.")
    ] = None
    overwrite: Annotated[bool, _flag("--overwrite", "Replace outputs that were edited, or are not tfkit's.")] = False
    shard: Annotated[str | None, typer.Option(metavar="K/N", help="Do only the K-th of N parts.")] = None
    dry_run: Annotated[bool, _flag("--dry-run -n", "Print what would be written, and change nothing.")] = False
    model: Model = None
    device: Device = "auto"
    precision: Precision = "auto"
    batch_size: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: fitted to the device.")] = None
    threads: Annotated[int | None, typer.Option(min=1, max=1024, metavar="N", help="Default: one per core.")] = None
    quiet: Annotated[bool, _flag("--quiet -q", "No progress or summary.")] = False
    verbose: Annotated[bool, _flag("--verbose -v", "Show the device, precision, timings and tracebacks.")] = False

    @property
    def engine(self) -> dict[str, Any]:
        """Arguments that all three Python classes take."""
        return {name: getattr(self, name) for name in ("model", "device", "precision", "batch_size", "threads")}

    def run(self, task: Task, inputs: Sequence[str] | None, formats: Sequence[str] | None) -> int:
        from tfkit.batch import runner

        if unknown := [name for name in formats or [] if name not in task.formats]:
            raise UsageError(f"unknown format {unknown[0]!r}: choose {', '.join(task.formats)}")
        shard = None
        if self.shard is not None:
            match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", self.shard)
            if not match or not 1 <= int(match[1]) <= int(match[2]):
                raise UsageError(f"--shard takes K/N with K from 1 to N, not {self.shard!r}")
            shard = int(match[1]), int(match[2])
        tidy_process(self.quiet)
        passed = ("out", "files_from", "null", "json", "overwrite", "dry_run", "with_filename", "quiet", "verbose")
        request = Request(inputs or [], formats or [], shard=shard, **{name: getattr(self, name) for name in passed})
        return runner.run(task, request)


def check_checkpoint_out(out: Path, may_exist: bool, remedy: str = "") -> None:
    if out.suffix != ".safetensors":
        raise UsageError(f"{out}: --out must end in .safetensors")
    if out.exists() and not may_exist:
        raise UsageError(f"{out} exists: pass {remedy}--overwrite to replace it")


def with_common(command: Callable[..., int]) -> Callable[..., int]:
    """Show Typer the fields of `Common` in place of a command's `common` parameter."""
    shared = inspect.signature(Common).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "common"]

    @functools.wraps(command)
    def expanded(**options: Any) -> int:
        return command(common=Common(**{name: options.pop(name) for name in shared}), **options)

    parameters = [*own, *shared.values()]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def formats_option(task: type[Task]) -> Any:
    return typer.Option(
        "--format",
        "-f",
        metavar="|".join(task.formats),
        autocompletion=lambda: list(task.formats),
        help=f"May be repeated. Default: {next(iter(task.formats))}.",
    )


def names_in(lists: Sequence[str] | None) -> list[str]:
    """The names in a repeatable, comma-separated option."""
    return [name.strip() for names in lists or [] for name in names.split(",") if name.strip()]
