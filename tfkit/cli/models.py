"""`tfkit models`"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tfkit.cli.options import check_checkpoint_out
from tfkit.cli.process import tidy_process
from tfkit.errors import UsageError
from tfkit.media.text import to_json, visible
from tfkit.runtime import catalog

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _entry(name: str) -> catalog.Entry:
    for entry in catalog.entries().values():
        if name == entry.name or (name == entry.repository and entry.task == "transcribe"):
            return entry
    raise UsageError(f"{name}: no such model; the catalog has {', '.join(catalog.entries())}")


def _facts(entry: catalog.Entry) -> dict[str, Any]:
    fields = ("name", "task", "default", "summary", "terms", "repository", "revision", "url", "download_mb")
    facts = {field: getattr(entry, field) for field in fields if getattr(entry, field) is not None}
    return facts | {"ready": catalog.is_ready(entry)}


def list_models(json: Json = False) -> None:
    """Show the catalog, and what is on this machine."""
    rows = [_facts(entry) for entry in catalog.entries().values()]
    if json:
        print("\n".join(map(to_json, rows)))
        return
    from rich.console import Console
    from rich.table import Table

    table = Table("Name", "Command", "Status", "What it does", box=None, pad_edge=False, caption="* the default")
    table.caption_justify = "left"
    for column in table.columns[:3]:
        column.no_wrap = True
    for row in rows:
        status = "ready" if row["ready"] else f"{row['download_mb']} MB to download"
        table.add_row(row["name"] + " *" * row["default"], row["task"], status, row["summary"])
    Console().print(table)


def info(
    name: Annotated[str, typer.Argument(help="A catalog name or a .safetensors file.")], json: Json = False
) -> None:
    """Show a model's source, terms, size, and its classes or alphabet."""
    from tfkit.runtime.header import read_header

    facts: dict[str, Any] = {}
    if os.path.isfile(name) and name not in catalog.entries():
        path = Path(name)
    else:
        entry = _entry(name)
        facts = _facts(entry)
        path = catalog.locate(entry.name, entry.task) if entry.file or facts["ready"] else Path()
        if entry.file:
            facts["card"] = str(path.with_suffix(".md"))
        if entry.classes:
            facts["classes"] = entry.class_names
    if path.is_file():
        facts |= {"path": str(path), "bytes": path.stat().st_size}
        facts |= {} if facts.get("task") == "transcribe" else read_header(path)
    if json:
        print(to_json(facts))
        return
    for key, value in facts.items():
        if isinstance(value, dict):
            value = [f"{field} {setting}" for field, setting in value.items()]
        if value is not None:
            print(visible(f"{key + ':':13}{', '.join(map(str, value)) if isinstance(value, list) else value}"))


def pull(names: Annotated[list[str], typer.Argument(metavar="NAME", help="Catalog names.")]) -> None:
    """Download models now, so that later runs need no network."""
    tidy_process()
    for entry in [_entry(name) for name in names]:
        if entry.repository:
            catalog.hub_files(entry.repository, entry.revision, entry.hub_files)
        if entry.url:
            from tfkit.segment.convert import fetch_published

            fetch_published(entry)
        print(catalog.locate(entry.name, entry.task), flush=True)


def convert(
    file: Annotated[
        Path,
        typer.Argument(help="An mmsegmentation SETR checkpoint or a DINOv2 linear head.", exists=True, dir_okay=False),
    ],
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.", dir_okay=False)],
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line, if the checkpoint has none.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing --out.")] = False,
) -> None:
    """Turn a published segmenter into a tfkit checkpoint, without running any code in it."""
    check_checkpoint_out(out, overwrite)
    if out.exists() and out.samefile(file):
        raise UsageError(f"{out} exists; it is the input")
    from tfkit.media.text import read_lines
    from tfkit.runtime import checkpoint
    from tfkit.segment.convert import convert

    names = [line.strip() for _, line in read_lines(classes)] if classes else None
    checkpoint.save(convert(file, names), out, half=False)
    print(out)
