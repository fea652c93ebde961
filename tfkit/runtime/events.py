"""The stream that a pipeline gives: each input's parts, then its End. Importing this does not import torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

Part = TypeVar("Part")


@dataclass(frozen=True)
class End:
    error: Exception | None = None


def by_input(events: Iterable[Part | End]) -> Iterator[list[Part] | Exception]:
    parts: list[Part] = []
    for event in events:
        if isinstance(event, End):
            yield event.error or parts
            parts = []
        else:
            parts.append(event)
