"""`tfkit segment`"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfkit.batch.task import Engine, Format, Request, Task
from tfkit.cli.options import Common, Inputs, formats_option, names_in, with_common
from tfkit.errors import UsageError
from tfkit.media import suffixes
from tfkit.runtime import catalog
from tfkit.segment import classes

if TYPE_CHECKING:
    from tfkit.batch.ledger import Ledger
    from tfkit.segment.result import Segmentation

CLASSES_FILE = "classes.json"


@dataclass
class Segment(Task):
    kinds = "photos"
    suffixes = suffixes.IMAGES
    formats = {"mask": Format(".png", True)} | {
        name: Format(f".{name}.png", True) for name in ("overlay", "cutout", "matte")
    }

    common: Common
    only: Sequence[str] = ()
    size: int | None = None
    background: tuple[int, ...] | None = None

    def settings(self) -> object:
        model = catalog.fingerprint(self.common.model, "segment")
        return [model, self.common.precision, sorted(self.only), self.size, self.background]

    def prepare(self, ledger: "Ledger", outputs: set[str], request: Request) -> None:
        """Write the vocabulary beside the masks, having made sure that no mask of another one stays."""
        if request.formats and "mask" not in request.formats:
            return
        path, wanted = ledger.out / CLASSES_FILE, classes.describe(classes.of_model(self.common.model))
        data = ("[\n" + ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in wanted) + "\n]\n").encode()
        if path.exists() and path.read_bytes() == data:
            return
        if path.exists() and not request.overwrite and not ledger.ours(CLASSES_FILE):
            raise UsageError(f"{path} was edited, or not written by tfkit; pass --overwrite to replace it")
        recorded, vocabulary = ledger.entries.get(CLASSES_FILE), classes.digest(wanted)
        if recorded and recorded.settings != vocabulary:
            masks = [
                e.output
                for e in ledger.entries.values()
                if e.suffix == ".png" and os.path.exists(ledger.out / e.output)
            ]
            redone = all(name in outputs and (request.overwrite or ledger.ours(name)) for name in masks)
            if masks and (request.shard or not redone):
                raise UsageError(f"{ledger.out} holds masks of another vocabulary that would stay; use another --out")
            for name in [] if request.dry_run else masks:
                ledger.remove(name)
        if not request.dry_run:
            ledger.write(CLASSES_FILE, data, "", "", "", vocabulary, "{}")

    def load(self) -> Engine:
        from tfkit import Segmenter

        return Segmenter(**self.common.engine, only=self.only, size=self.size)

    def render(self, result: "Segmentation", format: str, source: Any) -> bytes:
        from tfkit.media.image import to_png

        if format == "cutout":
            return to_png(result.cutout(self.background))
        return to_png({"mask": result.mask_image, "overlay": result.overlay, "matte": result.matte}[format]())


@with_common
def segment(
    common: Common,
    inputs: Inputs = None,
    format: Annotated[list[str] | None, formats_option(Segment)] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Keep these classes alone ('tfkit models info' lists all).")
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(min=56, max=2048, metavar="PIXELS", help="Look closer, and slower. Default: the model's."),
    ] = None,
    background: Annotated[
        str | None, typer.Option(metavar="COLOR", help="Fill a cutout's background: white, '#00ff00'.")
    ] = None,
) -> int:
    """Name what is in photos, pixel by pixel, or cut out their subject.

    \b
      tfkit segment photos/ --out masks/
      tfkit segment dog.jpg --format cutout > dog.png
      tfkit segment photos/ --json | jq -r 'select(any(.classes[]?; .name == "dog")).input'
    """
    color = None
    if background is not None:
        from PIL import ImageColor

        if "cutout" not in (format or []):
            raise UsageError("--background is for --format cutout")
        try:
            color = ImageColor.getrgb(background)
        except ValueError as error:
            raise UsageError(f"unknown colour {background!r}: give a name such as white, or '#rrggbb'") from error
    if wanted := names_in(only):  # a misspelt class is reported before torch is imported
        classes.select(classes.of_model(common.model), wanted)
    return common.run(Segment(common, wanted, size, color), inputs, format)
