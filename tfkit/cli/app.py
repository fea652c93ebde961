"""The `tfkit` command. Nothing that it imports at the start imports torch."""

import functools
import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

import tfkit
from tfkit.cli import evaluate, models, read_text, segment, train, transcribe
from tfkit.errors import TfkitError
from tfkit.media.text import visible

# Plain help, since importing rich to draw it takes longer than all the rest of a start.
PLAIN: dict[str, Any] = {
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "no_args_is_help": True,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}


def _leave(status: int) -> NoReturn:
    """End now: Python's own exit would wait for batches in flight, and then take torch apart."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        status = status or 141
    os._exit(status)


def with_exit_status(command: Callable[..., int | None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            status = command(**options) or 0
        except KeyboardInterrupt:
            status = 130
        except BrokenPipeError:
            status = 141
        except (TfkitError, OSError) as error:
            if options.get("verbose"):
                sys.excepthook(type(error), error, error.__traceback__)
            print(f"tfkit: {visible(str(error))}", file=sys.stderr)
            status = getattr(error, "exit_status", 1)
        if command is train.train:  # its worker processes must be told to stop
            sys.exit(status)
        _leave(status)

    return guarded


def _version(asked: bool) -> None:
    if asked:
        print(f"tfkit {tfkit.__version__}")
        raise typer.Exit


app = typer.Typer(name="tfkit", **PLAIN)


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Segment photos, read text and transcribe speech, a folder at a time.

    \b
      tfkit segment photos/ --out masks/
      tfkit read-text sign.jpg
      tfkit transcribe meeting.m4a
    """


app.command("segment")(with_exit_status(segment.segment))
app.command("read-text")(with_exit_status(read_text.read_text))
app.command("transcribe")(with_exit_status(transcribe.transcribe))
app.command("eval")(with_exit_status(evaluate.evaluate))
app.command("train")(with_exit_status(train.train))

_models = typer.Typer(help="List, inspect, download and convert models.", **PLAIN)
_models.command("list")(with_exit_status(models.list_models))
_models.command("info")(with_exit_status(models.info))
_models.command("pull")(with_exit_status(models.pull))
_models.command("convert")(with_exit_status(models.convert))
app.add_typer(_models, name="models")


def main() -> None:
    gc.set_threshold(200_000)  # the imports to come make a million objects, none of them garbage
    # Typer checks options with pydantic, which would search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    app(prog_name="tfkit")
