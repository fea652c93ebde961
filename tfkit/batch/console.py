"""Results to standard output; progress, failures and the summary to standard error."""

import os
import sys
import time
import traceback
from typing import Any

from tfkit.media.text import visible


class Console:
    def __init__(self, quiet: bool, verbose: bool, null: bool) -> None:
        self.quiet, self.verbose, self._end = quiet, verbose, b"\0" if null else b"\n"
        self.done = self.current = self.failed = 0
        self._started = time.monotonic()
        self._bar: Any = None
        self._terminal = sys.stdout.isatty()

    def start(self, files: int) -> None:
        if not self.quiet and sys.stderr.isatty():
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"
            self._bar = tqdm(total=files, leave=False, bar_format=layout, dynamic_ncols=True, smoothing=0.05)
            self.advance()

    def advance(self, share: float = 0, detail: str = "") -> None:
        """Show the files that have ended, and how far along the next one is."""
        if self._bar is not None:
            ended = self.done + self.current + self.failed
            self._bar.set_description_str(
                f"{ended}/{self._bar.total} files" + (detail and f", {detail}"), refresh=False
            )
            self._bar.update(max(0, min(self._bar.total, ended + share) - self._bar.n))

    def write(self, data: bytes) -> None:
        if self._bar is not None and self._terminal:
            self._bar.clear()
        view = memoryview(data)
        while view:
            view = view[os.write(sys.stdout.fileno(), view) :]

    def line(self, text: str, path: str | None = None) -> None:
        prefix = b"" if path is None else os.fsencode(visible(path) if self._end == b"\n" else path)
        self.write(prefix + (b"" if path is None else b"\t" if self._end == b"\n" else b"\0") + text.encode() + b"\n")

    def path(self, path: str) -> None:
        """Exact in a pipe, unless a line break in it would read as two paths."""
        escaped = self._terminal or (self._end == b"\n" and "\n" in path)
        self.write(os.fsencode(visible(path) if escaped else path) + self._end)

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        print(visible(message), file=sys.stderr, flush=True)

    def detail(self, message: str) -> None:
        if self.verbose:
            self.say(f"[{time.monotonic() - self._started:.2f} s] {message}")

    def fail(self, path: str, why: str, error: BaseException | None = None) -> None:
        self.failed += 1
        self.say(f"tfkit: {path}: {why}")
        if error and self.verbose:
            traceback.print_exception(error)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def summarise(self, done: str = "done") -> None:
        if not self.quiet:
            counts = [f"{self.done} {done}"]
            counts += [f"{self.current} up to date"] * bool(self.current) + [f"{self.failed} failed"] * bool(
                self.failed
            )
            self.say(f"{', '.join(counts)} in {time.monotonic() - self._started:.1f} s")
