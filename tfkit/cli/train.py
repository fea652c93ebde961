"""`tfkit train`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tfkit.cli.options import Device, check_checkpoint_out
from tfkit.cli.process import tidy_process
from tfkit.errors import UsageError

if TYPE_CHECKING:
    from tfkit.training.loop import Recipe

Task = Literal["segment", "read-text", "find-text"]
SCRATCH = "scratch"
_BATCH_SIZES = {"segment": (16, 32), "read-text": (64, 1024), "find-text": (6, 32)}  # without CUDA, and with it


def train(
    task: Annotated[Task, typer.Argument(help="Which model to train.")],
    data: Annotated[list[Path], typer.Argument(help="Folders of labelled data.", exists=True, file_okay=False)],
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.", dir_okay=False)],
    minutes: Annotated[float, typer.Option(min=0.001, help="How long to train.")] = 5,
    steps: Annotated[int | None, typer.Option(min=1, help="Train this many steps instead: repeats exactly.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Carry on with a run that was stopped.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing --out.")] = False,
    dev: Annotated[
        list[Path] | None, typer.Option(help="Held-out data to measure at each save.", exists=True, file_okay=False)
    ] = None,
    device: Device = "auto",
    batch_size: Annotated[int | None, typer.Option(min=2, help="Samples per step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(min=0, help="The peak rate.")] = None,
    workers: Annotated[int | None, typer.Option(min=0, help="Processes that make batches.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the first weights and every batch.")] = 0,
    save_every: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Time between saves.")] = 60,
    start: Annotated[
        str | None,
        typer.Option(
            "--from", help=f"The model to start from, or '{SCRATCH}'. Default: ours for text, none for segment."
        ),
    ] = None,
    synthetic: Annotated[
        Path | None,
        typer.Option(help="Text: fonts, words and photos to draw text from.", exists=True),
    ] = None,
    reader_size: Annotated[
        Literal["tiny", "small"], typer.Option(help="read-text, from scratch: 1 or 8 million parameters.")
    ] = "tiny",
    only_exit: Annotated[
        bool, typer.Option("--only-exit", help="read-text: train only the early exit, adding one if there is none.")
    ] = False,
    decoder: Annotated[
        Literal["linear", "naive", "pup", "mla", "pup+linear"], typer.Option(help="segment: the decoder.")
    ] = "naive",
    tune: Annotated[int, typer.Option(min=0, max=12, help="segment: also tune this many top encoder blocks.")] = 0,
    blend: Annotated[float, typer.Option(min=0, max=1, help="segment: how much of --from's tuning to keep.")] = 1,
    size: Annotated[int, typer.Option(min=56, max=1036, help="segment: the side of the training crops.")] = 280,
) -> None:
    """Train a model on your own labelled data.

    \b
      tfkit train segment my-photos/ --out mine.safetensors
      tfkit train read-text my-crops/ --out mine.safetensors --minutes 10 --dev held-out/
    """
    check_checkpoint_out(out, resume or overwrite, "--resume to carry on with it, or ")
    is_new = start in (None, SCRATCH)
    for option, is_misplaced, place in (
        ("--synthetic", synthetic and task == "segment", "read-text and find-text"),
        ("--only-exit", only_exit and task != "read-text", "read-text"),
        ("--blend", blend != 1 and (task != "segment" or is_new), "segment with --from"),
    ):
        if is_misplaced:
            raise UsageError(f"{option} is for {place}")

    tidy_process()
    from tfkit.runtime import catalog
    from tfkit.runtime.device import cores, pick_device
    from tfkit.training import loop

    target = pick_device(device)
    samples = batch_size or _BATCH_SIZES[task][target.type == "cuda"]

    def make_recipe() -> "Recipe":
        from tfkit.training.finder_recipe import FinderRecipe
        from tfkit.training.reader_recipe import ReaderRecipe
        from tfkit.training.segmenter_recipe import SegmenterRecipe, Start

        recipe: Recipe
        if task == "segment":
            earlier = None if is_new else Start(catalog.locate(start, task), blend)
            recipe = SegmenterRecipe(data, earlier, decoder, tune, size, samples, target)
        else:
            first = None if start == SCRATCH else catalog.locate(start, task)
            if task == "read-text":
                recipe = ReaderRecipe(data, synthetic, first, samples, reader_size, only_exit, target)
            else:
                recipe = FinderRecipe(data, synthetic, first, samples, target)
        recipe.learning_rate = learning_rate or recipe.learning_rate
        return recipe

    if workers is None:
        workers = min(cores() - 1, 12) if target.type == "cuda" else 0
    run = loop.Run(out, target, minutes, steps, resume, seed, workers, save_every)

    from tqdm import tqdm

    with tqdm(total=1.0, disable=None, leave=False, bar_format="{l_bar}{bar}| {remaining} left{postfix}") as bar:
        for status in loop.train(make_recipe, run):
            line = f"step {status.step}, {status.samples} samples, loss {status.loss:.3f}"
            bar.set_postfix_str(line, refresh=False)
            bar.update(status.progress - bar.n)
            if status.saved:
                for folder in dev or []:
                    from tfkit.training import evaluation

                    line += f"; {folder.name}: {evaluation.describe(evaluation.evaluate(task, folder, out, device))}"
                bar.write(f"{status.progress:4.0%} {line}", sys.stderr)
    print(out)
