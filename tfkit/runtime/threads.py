"""Running stages side by side, in order and in bounded memory."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Ahead(Generic[T]):
    """Iterates in a thread of its own, at most `depth` items ahead of the reader."""

    def __init__(self, items: Iterable[T], depth: int) -> None:
        self._ready: collections.deque[T] = collections.deque()
        self._changed = threading.Condition()
        self._end: BaseException | None = None
        self._closed = False
        # A daemon, since it may be stuck reading a pipe when the program ends.
        threading.Thread(target=self._fill, args=(items, depth), daemon=True).start()

    def _fill(self, items: Iterable[T], depth: int) -> None:
        end: BaseException = StopIteration()
        try:
            for item in items:
                with self._changed:
                    self._ready.append(item)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: len(self._ready) < depth or self._closed)
                    if self._closed:
                        break
        except BaseException as error:
            end = error
        with self._changed:
            self._end = end
            self._changed.notify_all()
            if self._closed:  # an item may have come since
                self.close()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the next item, or the end, came in time."""
        with self._changed:
            return bool(self._changed.wait_for(lambda: self._ready or self._end or self._closed, seconds))

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        self.wait()
        with self._changed:
            self._changed.notify_all()
            if self._ready and not self._closed:
                return self._ready.popleft()
            raise self._end or StopIteration

    def close(self) -> None:
        """Stop the thread, and those of any nested `Ahead`s that were never read."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for item in self._ready:
                if isinstance(item, Ahead):
                    item.close()


def in_order(pool: Executor, function: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`pool.map`, but lazy: it takes items as they come and yields each result as soon as its turn is ready."""
    futures: Ahead[Future[R]] = Ahead((pool.submit(function, item) for item in items), depth)
    with contextlib.closing(futures):
        for future in futures:
            yield future.result()
