"""Turns the appliance's totals into rates over the last 5 s, the span that its page uses."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from .appliance import Status

_SPAN_S = 5.0

CounterName = tuple[str, ...]
"""The keys that lead to a counter in the status, such as `("frames", "lost")`."""


class Rates:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[CounterName, int]]] = deque()

    def add(self, time_s: float, status: Status) -> None:
        totals = dict(_counters({key: status.get(key) for key in ["frames", "hits", "events", "actors"]}, ()))
        earlier = self._samples[-1][1] if self._samples else {}
        # No counter falls while one process runs.
        if any(totals.get(name, 0) < total for name, total in earlier.items()):
            self.clear()
        self._samples.append((time_s, totals))
        while len(self._samples) > 2 and time_s - self._samples[1][0] >= _SPAN_S:
            self._samples.popleft()

    def clear(self) -> None:
        self._samples.clear()

    @property
    def are_known(self) -> bool:
        return len(self._samples) > 1

    def of(self, *name: str) -> float:
        """A counter's rise per second. It is NaN until there are two samples."""
        if not self.are_known:
            return math.nan
        start_s, first = self._samples[0]
        end_s, last = self._samples[-1]
        return (last.get(name, 0) - first.get(name, 0)) / (end_s - start_s)


def _counters(group: Mapping[str, Any], path: CounterName) -> Iterator[tuple[CounterName, int]]:
    for key, value in group.items():
        if isinstance(value, dict):
            yield from _counters(value, (*path, key))
        elif isinstance(value, int):
            yield (*path, key), value
