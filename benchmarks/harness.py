"""Timing whole processes side by side."""

import json
import os
import platform
import subprocess
import sys
import tempfile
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


# A process inherits its parent's peak memory, so each is started from this small one.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(file=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, status, file=sys.stderr)
"""


def timed(*command, status=0):
    """Wall time from start to exit, and the peak resident memory."""
    arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    seconds, memory, ending = map(float, done.stderr.split()[-3:])
    if ending != status:
        sys.exit(f"{' '.join(arguments[3:9])} failed:\n{done.stderr[-2000:]}")
    return Timing(seconds, memory / (1 << 20 if sys.platform == "darwin" else 1 << 10), done.stdout)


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
