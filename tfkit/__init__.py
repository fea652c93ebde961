"""Segment photos, read text and transcribe speech, a folder at a time."""

import importlib
from typing import TYPE_CHECKING, Any

from tfkit.errors import InputError, ModelError, TfkitError, UsageError

__version__ = "0.3.0"

if TYPE_CHECKING:
    from tfkit.read_text.reader import TextReader
    from tfkit.read_text.result import Document
    from tfkit.segment.result import Segmentation
    from tfkit.segment.segmenter import Segmenter
    from tfkit.transcribe.result import Transcript
    from tfkit.transcribe.transcriber import Transcriber

__all__ = [
    "Document",
    "InputError",
    "ModelError",
    "Segmentation",
    "Segmenter",
    "TextReader",
    "TfkitError",
    "Transcriber",
    "Transcript",
    "UsageError",
]

# Imported on first use, since torch takes a second that `tfkit --help` does not have.
_HOMES = {
    "Document": "read_text.result",
    "Segmentation": "segment.result",
    "Segmenter": "segment.segmenter",
    "TextReader": "read_text.reader",
    "Transcriber": "transcribe.transcriber",
    "Transcript": "transcribe.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfkit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfkit.{_HOMES[name]}"), name)
