"""A path or some bytes, as a file that can be read and rewound."""

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

from tfkit.errors import InputError, cause


@contextlib.contextmanager
def opened(
    source: str | os.PathLike[str] | bytes | IO[bytes], rewindable: Callable[[bytes], bool] = lambda head: True
) -> Iterator[IO[bytes]]:
    """A pipe is first copied to a temporary file, if `rewindable` says from its first bytes that it must be."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        try:
            if isinstance(source, str | os.PathLike):
                file = stack.enter_context(open(source, "rb"))
            else:
                file = io.BytesIO(source) if isinstance(source, bytes) else source
            if not file.seekable() and (not (head := _peek(file)) or rewindable(head)):
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            if file.seekable():
                start = file.tell()
                if not file.read(1):
                    raise InputError("the file is empty")
                file.seek(start)
        except OSError as error:
            raise InputError(cause(error)) from error
        yield file


def _peek(file: IO[bytes]) -> bytes:
    return file.peek(12) if isinstance(file, io.BufferedReader) else b""
