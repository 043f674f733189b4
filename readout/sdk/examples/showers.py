"""Makes an event from each group of at least `min_hits` hits within `window_ns`, as `acwec` does.

A batch ends only at a gap between hits that is longer than the actor's `window_ns`. So no group is split
between batches, and nothing has to be kept for the next batch.
"""

import numpy as np

import readout

min_hits = readout.param("min_hits", 4)

for batch in readout.batches():
    order = np.argsort(batch.hits.time_ns)
    time_ns = batch.hits.time_ns[order]
    charge_before = np.concatenate(([0], np.cumsum(batch.hits.charge[order])))
    # For each hit, the row of the first hit that is more than `window_ns` later.
    ends = np.searchsorted(time_ns, time_ns + batch.window_ns, side="right")

    firsts: list[int] = []
    for row in np.flatnonzero(ends - np.arange(len(ends)) >= min_hits).tolist():
        if not firsts or row >= ends[firsts[-1]]:
            firsts.append(row)

    first = np.array(firsts, np.intp)
    end = ends[first]
    batch.add_events(time_ns[first], time_ns[end - 1], end - first, charge_before[end] - charge_before[first])
