"""Sums up the values that the logged variables have had during one run."""

import math
from collections.abc import Mapping

from .variables import Value

SUFFIXES = ["_min", "_max", "_last", "_valid"]


class _Summary:
    """The good values of one variable, each with the time for which it stands."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._texts: list[str] = []
        self._has_changed = False
        self._number_seconds = 0.0
        self._integral = 0.0
        self._min = math.inf
        self._max = -math.inf

    def add(self, value: Value, seconds: float) -> None:
        self.seconds += seconds
        if isinstance(value, str):
            self._texts = [(self._texts or [value])[0], value]
            self._has_changed |= value != self._texts[0]
        else:
            self._number_seconds += seconds
            self._integral += value * seconds
            self._min = min(self._min, value)
            self._max = max(self._max, value)

    def by_suffix(self) -> dict[str, Value]:
        if self._texts:
            first, last = self._texts
            return {"": first, "_last": last} if self._has_changed else {"": first}
        if not self._number_seconds:
            return {}
        mean = self._min if self._min == self._max else self._integral / self._number_seconds
        return {"": _rounded(mean), "_min": _rounded(self._min), "_max": _rounded(self._max)}


def _rounded(value: float) -> float:
    """The appliance stores a number as text if it does not print as it was sent, as one of 17 digits may."""
    return value if isinstance(value, int) else float(f"{value:.10g}")


class RunConditions:
    def __init__(self, unseen_s: float) -> None:
        """`unseen_s` is how long the run had been open before its first sample."""
        self._unseen_s = unseen_s
        self._seconds = 0.0
        self._summaries: dict[str, _Summary] = {}

    def add(self, values: Mapping[str, Value | None], seconds: float) -> None:
        self._seconds += seconds
        for name, value in values.items():
            summary = self._summaries.setdefault(name, _Summary())
            if value is not None:
                summary.add(value, seconds)

    def add_unseen(self, seconds: float) -> None:
        self._unseen_s += seconds

    def as_conditions(self) -> dict[str, Value]:
        """A variable that never had a good value gives only `NAME_valid`, which is then 0."""
        conditions: dict[str, Value] = {}
        for name, summary in self._summaries.items():
            conditions |= {name + suffix: value for suffix, value in summary.by_suffix().items()}
            # It is rounded down, so that any gap shows as less than 1.
            share = summary.seconds / (self._seconds + self._unseen_s)
            conditions[f"{name}_valid"] = math.floor(1e4 * share) / 1e4
        return conditions
