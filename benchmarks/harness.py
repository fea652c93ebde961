"""Timing whole processes side by side."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).with_name("peers.py")
WORK = Path(os.environ.get("TFKIT_BENCHMARK_DIR") or Path(tempfile.gettempdir()) / "tfkit-benchmarks")


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    output: str

    @property
    def texts(self):
        return [json.loads(line)["text"] for line in self.output.split("\n") if line]


def timed(*command, status=0):
    """Wall time from start to exit, and the peak resident memory."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(map(str, command), stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(ending)
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            sys.exit(f"{' '.join(map(str, command[:6]))} failed:\n{errors.read().decode()[-2000:]}")
        return Timing(
            seconds,
            usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10),
            output.read().decode("utf-8", "replace"),
        )


def tfkit(*arguments):
    return timed(sys.executable, "-m", "tfkit", *arguments)


def peer(name, *arguments):
    return timed(sys.executable, PEERS, name, *arguments)


def header(*columns):
    from importlib.metadata import version

    print(f"\n{platform.machine()}, {os.cpu_count()} cores, torch {version('torch')}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
