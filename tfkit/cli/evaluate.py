"""`tfkit eval`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tfkit.cli.options import Device, Model, Precision
from tfkit.cli.process import tidy_process
from tfkit.media.text import to_json


def evaluate(
    task: Annotated[
        Literal["segment", "read-text", "find-text", "transcribe"], typer.Argument(help="What to measure.")
    ],
    data: Annotated[list[Path], typer.Argument(help="Folders of labelled data.", exists=True, file_okay=False)],
    model: Model = None,
    device: Device = "auto",
    precision: Precision = "auto",
    json: Annotated[bool, typer.Option("--json", help="A JSON record a folder, with each class's score.")] = False,
) -> None:
    """Measure a model's accuracy on labelled data.

    \b
      tfkit eval read-text receipts-dev/ --model mine.safetensors
    """
    tidy_process()
    from tfkit.training import evaluation

    for folder in data:
        scores = evaluation.evaluate(task, folder, model, device, precision)
        print(
            to_json({"data": str(folder), **scores}) if json else f"{folder}\t{evaluation.describe(scores)}", flush=True
        )
