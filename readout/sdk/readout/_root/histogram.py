"""Converts a histogram to a TH1D or a TH2D."""

from typing import Any

import numpy as np
from uproot.writing.identify import to_TAxis, to_TH1x, to_TH2x

from .._runs.histogram import Histogram


def to_root(histogram: Histogram, title: str) -> Any:
    """A run keeps only each bin's content, so the sums for the mean and the width use the bins' centres."""
    counts = histogram.counts
    x = histogram.axes[0].centers
    x_counts = counts if counts.ndim == 1 else counts.sum(axis=1)
    axes = [
        to_TAxis(name, axis.title, axis.bins, axis.min, axis.max)
        for name, axis in zip(["xaxis", "yaxis"], histogram.axes)
    ]
    common = {
        "fName": None,
        "fTitle": f"{title}, weighted by {histogram.weight}" if histogram.weight else title,
        # In ROOT the index of x varies fastest.
        "data": histogram.counts_with_flow.ravel(order="F").astype(">f8"),
        "fEntries": histogram.total,
        "fTsumw": counts.sum(),
        "fTsumw2": counts.sum(),
        "fTsumwx": x_counts @ x,
        "fTsumwx2": x_counts @ x**2,
        "fSumw2": np.zeros(0, ">f8"),
        "fXaxis": axes[0],
    }
    if counts.ndim == 1:
        return to_TH1x(**common)
    y = histogram.axes[1].centers
    y_counts = counts.sum(axis=0)
    return to_TH2x(
        **common, fYaxis=axes[1], fTsumwy=y_counts @ y, fTsumwy2=y_counts @ y**2, fTsumwxy=x @ counts @ y
    )
