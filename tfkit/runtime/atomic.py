"""Files that appear whole or not at all."""

import contextlib
import functools
import os
import platform
import zlib
from collections.abc import Iterator
from pathlib import Path

_PREFIX = f".tfkit-part-{zlib.crc32(os.fsencode(platform.node())):08x}-"


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    sweep(target.parent)
    scratch = target.with_name(f"{_PREFIX}{os.getpid()}-{os.urandom(6).hex()}")
    try:
        yield scratch
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


@functools.cache
def sweep(folder: Path) -> None:
    """Remove, once, the scratch files that killed runs on this machine left in a folder."""
    for name in os.listdir(folder):
        pid = name.removeprefix(_PREFIX).partition("-")[0]
        if name.startswith(_PREFIX) and pid.isdecimal() and not _is_running(int(pid)):
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _is_running(pid: int) -> bool:
    if os.name == "nt":  # where signal 0 would interrupt it
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
