"""The stream that a pipeline gives: each input's parts, then its End. Importing this does not import torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

Part = TypeVar("Part")


@dataclass(frozen=True)
class End:
    error: Exception | None = None


def parts_of_next(events: Iterator[Part | End]) -> Iterator[Part]:
    """One input's parts, and then its error, if it has one, raised."""
    for event in events:
        if not isinstance(event, End):
            yield event
        elif event.error:
            raise event.error
        else:
            return


def by_input(events: Iterable[Part | End]) -> Iterator[list[Part] | Exception]:
    parts: list[Part] = []
    for event in events:
        if isinstance(event, End):
            yield event.error or parts
            parts = []
        else:
            parts.append(event)
