"""What the batch engine needs to know of a command, and what the user asked of it."""

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    from tfkit.batch.ledger import Ledger


class Format(NamedTuple):
    suffix: str
    binary: bool = False


class Engine(Protocol):
    @property
    def device(self) -> object: ...
    @property
    def precision(self) -> str: ...
    @property
    def finishers(self) -> int: ...
    def stream(self, sources: Iterable[Any]) -> Iterator[Any]: ...
    def join(self, parts: list[Any]) -> Any: ...


@dataclass(frozen=True)
class Request:
    inputs: Sequence[str]
    formats: Sequence[str]
    """Empty for the task's first."""
    out: Path | None
    files_from: str | None
    null: bool
    json: bool
    overwrite: bool
    shard: tuple[int, int] | None
    dry_run: bool
    with_filename: bool | None
    quiet: bool
    verbose: bool


class Task(abc.ABC):
    kinds: ClassVar[str]
    """The inputs in words, for when none is found."""
    suffixes: ClassVar[Sequence[str]]
    formats: ClassVar[Mapping[str, Format]]
    streams_pipes: ClassVar[bool] = False
    """Whether a pipe can be decoded as it comes. Otherwise it is saved first, to be read more than once."""

    @abc.abstractmethod
    def settings(self) -> object:
        """JSON that differs whenever the outputs would. It must not load the model."""

    @abc.abstractmethod
    def load(self) -> Engine: ...

    @abc.abstractmethod
    def render(self, result: Any, format: str, source: Any) -> bytes: ...

    def lines(self, parts: Iterator[Any]) -> Iterator[str]:
        """The `txt` format, for a task that has one, as its parts arrive."""
        raise NotImplementedError

    def progress(self, part: Any) -> tuple[float, str]:
        """How much of its input is done once this part is, as a share and in words."""
        return 0, ""

    def prepare(self, ledger: "Ledger", outputs: set[str], request: Request) -> None:  # noqa: B027
        """Check or write what belongs to the output folder as a whole. `outputs` are those of every shard."""
