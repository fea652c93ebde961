"""Files that appear whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX = ".tfkit-part-"


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(SCRATCH_PREFIX + secrets.token_hex(8))
    try:
        yield scratch
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)
