"""What the three Python classes share: decode inputs into units, run the units in batches, join the parts.

A unit is what the model takes at once: a photo, a page, a window of sound. Units of different
inputs share batches, and a long input never has to be in memory whole.
"""

import abc
import copy
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, overload

import torch
from torch import Tensor, nn

from tfkit.errors import InputError, UsageError, cause
from tfkit.runtime import catalog
from tfkit.runtime.device import cores, is_out_of_memory, pick_device
from tfkit.runtime.events import End, by_input
from tfkit.runtime.precision import DTYPES, pick_precision
from tfkit.runtime.threads import Ahead, in_order

Source = TypeVar("Source")
Unit = TypeVar("Unit")
Part = TypeVar("Part")
Result = TypeVar("Result")

STALL_SECONDS = 0.5
"""A batch that is not full is run once its next unit has kept it waiting this long."""
MAX_LANES = 4


class NonFiniteError(ArithmeticError):
    pass


def finite(tensor: Tensor) -> Tensor:
    if not tensor.sum(dtype=torch.float32).isfinite():
        raise NonFiniteError("the model's output is not finite")
    return tensor


class Pipeline(abc.ABC, Generic[Source, Unit, Part, Result]):
    task: ClassVar[str]

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str = "auto",
        *,
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        if any(count is not None and count < 1 for count in (batch_size, threads)):
            raise UsageError("batch_size and threads are at least 1")
        self.device = pick_device(device)
        self.precision = pick_precision(precision, self.device)
        self.threads = threads or min(torch.get_num_threads(), cores())
        self._model_name, self._batch_size = model, batch_size
        self._lock, self._running = threading.Lock(), 0
        self._in_fp32: Self | None = None
        self._budget = self._full_batch()
        if self.device.type == "cuda":  # cuDNN's attention is planned anew for each shape, at a tenth of a second each
            torch.backends.cuda.enable_cudnn_sdp(False)
        with torch.inference_mode():
            networks = self._load(self._locate())
        if self.device.type == "cpu":
            for layers in (m for network in networks for m in network.modules() if isinstance(m, nn.ModuleList)):
                for layer in layers:
                    layer.register_forward_pre_hook(self._share_cores)

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def finishers(self) -> int:
        """Threads for decoding inputs, and for finishing results. With more, they starve each other of the GIL."""
        return min(self.threads, 2 + self.threads // 8)

    def _locate(self) -> Path:
        return catalog.locate(self._model_name, self.task)

    def _hold(self, source: Source) -> Source:
        """Called on each input before the next is asked for. It is decoded later, in another thread."""
        return source

    @abc.abstractmethod
    def _load(self, path: Path) -> list[nn.Module]:
        """Load the networks onto `self.device` in `self.precision`, keep them, and return them."""

    @abc.abstractmethod
    def _split(self, source: Source) -> Iterator[Unit]:
        """Decode an input into one unit or more."""

    @abc.abstractmethod
    def _cost(self, unit: Unit) -> float: ...

    @abc.abstractmethod
    def _full_batch(self) -> float:
        """The total cost that keeps this device busy."""

    @abc.abstractmethod
    def _run(self, units: list[Unit]) -> list[Part]: ...

    @abc.abstractmethod
    def join(self, parts: list[Part]) -> Result:
        """The result of an input whose parts `stream` gave."""

    def __call__(self, source: Source) -> Result:
        (result,) = self.map([source])
        return result

    @overload
    def map(self, sources: Iterable[Source], return_errors: Literal[False] = False) -> Iterator[Result]: ...
    @overload
    def map(self, sources: Iterable[Source], return_errors: bool) -> Iterator[Result | InputError]: ...
    def map(self, sources: Iterable[Source], return_errors: bool = False) -> Iterator[Result | InputError]:
        """Results in order, as they are ready. A bad input raises InputError, or gives it with `return_errors`."""
        if isinstance(sources, str | bytes | os.PathLike):
            raise UsageError("map takes several inputs; call the object itself for one")

        def finish(parts: list[Part] | Exception) -> Result | InputError:
            try:
                if isinstance(parts, Exception):
                    raise parts
                return self.join(parts)
            except InputError as error:
                if not return_errors:
                    raise
                return error

        with ThreadPoolExecutor(self.finishers) as pool:
            yield from in_order(pool, finish, by_input(self.stream(sources)), self.finishers)

    def stream(self, sources: Iterable[Source]) -> Iterator[Part | End]:
        """Each input's parts, in order and as soon as they are ready, and then its `End`."""
        on_cpu = self.device.type == "cpu"
        # On a CPU, batches side by side beat one batch on all cores: no core waits while Python runs.
        lanes = min(self.threads, MAX_LANES) if on_cpu else 2
        decoders = Ahead((Ahead(self._units(self._hold(source)), 2) for source in sources), self.finishers + 1)
        callers_threads, failure = torch.get_num_threads(), None
        pool = ThreadPoolExecutor(lanes)
        try:
            for batch in in_order(pool, self._run_batch, self._batches(decoders), lanes):
                for event in batch:
                    if isinstance(event, End):
                        yield End(failure or event.error)
                        failure = None
                    elif isinstance(event, Exception):
                        failure = failure or event
                    elif failure is None:
                        yield event
        finally:
            decoders.close()
            pool.shutdown(wait=False, cancel_futures=True)
            if on_cpu:  # the lanes have changed what new threads start with
                torch.set_num_threads(callers_threads)

    def _units(self, source: Source) -> Iterator[Unit | End]:
        try:
            yield from self._split(source)
        except Exception as error:
            failure = InputError("too large for this machine's memory") if is_out_of_memory(error) else error
            if isinstance(failure, InputError) and isinstance(source, str | os.PathLike):
                failure.path = str(source)
            yield End(failure)
        else:
            yield End()

    def _batches(self, decoders: Ahead[Ahead[Unit | End]]) -> Iterator[list[Unit | End]]:
        batch: list[Unit | End] = []
        filled = 0.0
        current: Ahead[Unit | End] | None = None
        try:
            while True:
                full = filled >= (self._batch_size or self._budget) or len(batch) > 20_000
                # The End that follows a full batch's last unit comes at once, and should go with it.
                patience = STALL_SECONDS if not full else 0.02 if current else 0
                if batch and not ((current or not full) and (current or decoders).wait(patience)):
                    yield batch
                    batch, filled, full = [], 0, False
                if current is None:
                    if (current := next(decoders, None)) is None:
                        break
                    continue
                item = next(current)
                if isinstance(item, End):
                    current = None
                else:
                    if full:
                        yield batch
                        batch, filled = [], 0
                    filled += 1 if self._batch_size else self._cost(item)
                batch.append(item)
            if batch:
                yield batch
        finally:
            if current:
                current.close()

    def _share_cores(self, *_: Any) -> None:
        """Called before each layer, so that the last batch takes over the cores of those that have ended."""
        share = max(1, self.threads // max(1, self._running))
        if torch.get_num_threads() != share:
            torch.set_num_threads(share)

    def _run_batch(self, batch: list[Unit | End]) -> list[Part | End | Exception]:
        units = [item for item in batch if not isinstance(item, End)]
        with self._lock:
            self._running += 1
        try:
            self._share_cores()
            with torch.inference_mode():
                parts = iter(self._run_safely(units) if units else [])
        finally:
            with self._lock:
                self._running -= 1
        return [item if isinstance(item, End) else next(parts) for item in batch]

    def _run_safely(self, units: list[Unit]) -> list[Part | Exception]:
        """Halve a batch that fails until the unit at fault stands alone."""
        try:
            return list(self._run(units))
        except Exception as error:
            if isinstance(error, NonFiniteError) and self.precision != "fp32":
                return self._fp32()._run_safely(units)
            if exhausted := is_out_of_memory(error):
                self._budget = min(self._budget, sum(map(self._cost, units)) / 2)
                self._batch_size = self._batch_size and max(1, min(self._batch_size, len(units) // 2))
            if len(units) == 1:
                if exhausted or isinstance(error, NonFiniteError):
                    return [InputError(f"{self.device} ran out of memory" if exhausted else cause(error))]
                return [error]
        half = len(units) // 2  # outside the handler, whose traceback holds the failed batch's memory
        return self._run_safely(units[:half]) + self._run_safely(units[half:])

    def _fp32(self) -> Self:
        with self._lock:
            if self._in_fp32 is None:
                twin = copy.copy(self)
                twin.precision = "fp32"
                twin._load(self._locate())
                self._in_fp32 = twin
            return self._in_fp32
