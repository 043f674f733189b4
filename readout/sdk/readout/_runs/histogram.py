"""A histogram with one or two axes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Axis:
    """Bins of equal width. A bin holds its lower edge."""

    title: str
    """The column or the expression that is counted."""
    bins: int
    min: float
    max: float

    @property
    def edges(self) -> NDArray[np.float64]:
        """The `bins + 1` edges, computed as the appliance computes them."""
        edges = self.min + (self.max - self.min) * np.arange(self.bins + 1, dtype=np.float64) / self.bins
        edges[-1] = self.max
        return edges

    @property
    def centers(self) -> NDArray[np.float64]:
        edges = self.edges
        return (edges[:-1] + edges[1:]) / 2


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """Histograms with the same axes can be added with `+`."""

    name: str
    axes: tuple[Axis, ...]
    weight: str | None
    """The expression that each entry added to its bin, or None if it added 1."""
    counts_with_flow: NDArray[np.float64]
    """As `counts`, with one more bin at each end of each axis for the entries beyond it."""

    @property
    def counts(self) -> NDArray[np.float64]:
        """The contents of the bins, as `counts[x]` or `counts[x, y]`."""
        return self.counts_with_flow[(slice(1, -1),) * len(self.axes)]

    @property
    def edges(self) -> NDArray[np.float64]:
        """The edges of the first axis."""
        return self.axes[0].edges

    @property
    def y_edges(self) -> NDArray[np.float64] | None:
        return self.axes[1].edges if len(self.axes) > 1 else None

    @property
    def total(self) -> float:
        """The number of entries, or the sum of their weights, with those beyond the axes."""
        return float(self.counts_with_flow.sum())

    def to_numpy(self) -> tuple[NDArray[np.float64], ...]:
        """The counts and each axis's edges, as `numpy.histogram` and `numpy.histogram2d` return them."""
        return self.counts, *(axis.edges for axis in self.axes)

    def __add__(self, other: "Histogram") -> "Histogram":
        if not isinstance(other, Histogram):
            return NotImplemented
        if (self.axes, self.weight) != (other.axes, other.weight):
            raise ValueError(f"cannot add histograms with different axes or weights: {self} and {other}")
        return replace(self, counts_with_flow=self.counts_with_flow + other.counts_with_flow)

    def __repr__(self) -> str:
        axes = "; ".join(
            f"{axis.title} in {axis.bins} bins, {axis.min:g} to {axis.max:g}" for axis in self.axes
        )
        weight = f"; weight {self.weight}" if self.weight else ""
        return f"<Histogram {self.name}: {axes}{weight}; total {self.total:.15g}>"
