"""Settings that a command may make for its whole process, and that the library leaves to its caller."""

import ctypes
import os
import platform
import sys
import threading
import time


def _return_free_memory(libc: ctypes.CDLL) -> None:
    """Kernels, cached for each shape, lie scattered over the heap, which would otherwise grow for as long as a run."""
    while True:
        time.sleep(5)
        libc.malloc_trim(0)


def keep_few_kernels() -> None:
    """For speech, where no two batches have the same shape. The caches are oneDNN's and torch's."""
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "96")


def tidy_process(quiet: bool = False) -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's products here are tiny, and its idle threads spin
    sys.setswitchinterval(0.0005)  # a model's thread waits this long after each operator if a decoding thread is busy
    if platform.libc_ver()[0] == "glibc":
        # Left alone, malloc hands each freed activation back to the kernel, and faults it in again a layer later.
        mmap_threshold, trim_threshold, libc = -3, -1, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 16 << 20)
        libc.mallopt(trim_threshold, 64 << 20)
        threading.Thread(target=_return_free_memory, args=[libc], daemon=True).start()
