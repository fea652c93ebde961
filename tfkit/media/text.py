"""Text files in, and text out that stays inert in terminals, tables and JSON."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfkit.errors import InputError, cause

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile(r"[+-]?[\d.,]*%?")


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that is not blank, after the place to name in a message about it."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"{path}: {cause(error)}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    return [(f"{path}, line {n}", line) for n, line in enumerate(lines, start=1) if line.strip()]


def visible(text: str) -> str:
    """With control characters, and bytes that are not UTF-8, spelt out as escapes."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]

    return _CONTROL.sub(escape, text)


def to_json(value: Any) -> str:
    """One line of JSON. A byte that is not UTF-8 is written as Python's `os.fsdecode` spells it: \\udc80 to \\udcff."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


def tsv(rows: Iterable[Iterable[str | float]]) -> str:
    """Unquoted, as Tesseract and Whisper write it.

    A leading apostrophe keeps a spreadsheet from running a cell as a formula, and a CSV reader
    from taking an opening quotation mark for the start of a quoted field.
    """

    def cell(value: str | float) -> str:
        if not isinstance(value, str):
            return str(value)
        risky = value.startswith(("=", "+", "-", "@", '"')) and not _NUMBER.fullmatch(value)
        return "'" * risky + visible(value)

    return "".join("\t".join(map(cell, row)) + "\n" for row in rows)
