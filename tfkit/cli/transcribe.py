"""`tfkit transcribe`"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfkit.batch.task import Engine, Format, Task
from tfkit.cli.options import Common, Inputs, formats_option, names_in, with_common
from tfkit.cli.process import keep_few_kernels
from tfkit.errors import UsageError
from tfkit.media import suffixes
from tfkit.media.text import read_lines, to_json
from tfkit.runtime import catalog

if TYPE_CHECKING:
    from tfkit.transcribe.result import Heard, Transcript


@dataclass
class Transcribe(Task):
    kinds = "audio or video"
    suffixes = suffixes.RECORDINGS
    formats = {name: Format(f".{name}") for name in ("txt", "json", "tsv", "srt", "vtt")}  # noqa: RUF012
    streams_pipes = True

    common: Common
    options: dict[str, Any] = field(default_factory=dict)
    layout: tuple[int, int] = (42, 2)

    def settings(self) -> object:
        return [catalog.fingerprint(self.common.model, "transcribe"), self.common.precision, self.options, self.layout]

    def load(self) -> Engine:
        keep_few_kernels()
        from tfkit import Transcriber

        return Transcriber(**self.common.engine, **self.options)

    def lines(self, parts: Iterator["Heard"]) -> Iterator[str]:
        from tfkit.transcribe import formats, result

        return formats.paragraphs(result.segments(parts, self.options["split_channels"]))

    def progress(self, part: "Heard") -> tuple[float, str]:
        def clock(seconds: float) -> str:
            return f"{int(seconds // 60)}:{int(seconds % 60):02}"

        if not part.length:
            return 0, f"{clock(part.end)} heard"
        return min(1, part.end / part.length), f"{clock(part.end)} of {clock(part.length)} heard"

    def render(self, result: "Transcript", format: str, source: Any) -> bytes:
        from tfkit.transcribe import formats

        if format == "txt":
            text = "".join(f"{line}\n" for line in formats.paragraphs(result.segments))
        elif format in ("srt", "vtt"):
            text = (formats.srt if format == "srt" else formats.vtt)(formats.cues(result, *self.layout))
        else:
            text = formats.table(result) if format == "tsv" else to_json(result.to_dict()) + "\n"
        return text.encode()


def _seconds(time: str) -> float:
    if not re.fullmatch(r"(\d{1,4}:){0,2}\d{1,7}(\.\d+)?", time):
        raise typer.BadParameter("give seconds, MM:SS or HH:MM:SS")
    return sum(float(part) * 60**n for n, part in enumerate(reversed(time.split(":"))))


@with_common
def transcribe(
    common: Common,
    inputs: Inputs = None,
    format: Annotated[list[str] | None, formats_option(Transcribe)] = None,
    split_channels: Annotated[
        bool, typer.Option("--split-channels", help="Transcribe each channel alone, and label the turns.")
    ] = False,
    start: Annotated[
        float | None, typer.Option(metavar="TIME", parser=_seconds, help="Seconds, or [HH:]MM:SS.")
    ] = None,
    end: Annotated[float | None, typer.Option(metavar="TIME", parser=_seconds, help="Likewise.")] = None,
    track: Annotated[int | None, typer.Option(min=1, metavar="N", help="Which sound track, from 1.")] = None,
    hotwords: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Names and jargon to favour, spelt as you want them.")
    ] = None,
    hotwords_from: Annotated[Path | None, typer.Option(metavar="FILE", help="The same, one a line.")] = None,
    max_line_width: Annotated[int, typer.Option(min=8, max=500, metavar="N", help="Characters a subtitle line.")] = 42,
    max_line_count: Annotated[int, typer.Option(min=1, max=20, metavar="N", help="Lines a subtitle.")] = 2,
) -> int:
    """Turn speech in audio and video into text or subtitles.

    \b
      tfkit transcribe meeting.m4a
      tfkit transcribe talks/ --out subtitles/ --format srt
      tfkit transcribe call.wav --split-channels --hotwords Okonkwo,Kubernetes
    """
    if end is not None and end <= (start or 0):
        raise UsageError("--end must be after --start")
    favoured = names_in(hotwords) + [line.strip() for _, line in (read_lines(hotwords_from) if hotwords_from else [])]
    options = {"split_channels": split_channels, "start": start or 0, "end": end, "track": track, "hotwords": favoured}
    return common.run(Transcribe(common, options, (max_line_width, max_line_count)), inputs, format)
