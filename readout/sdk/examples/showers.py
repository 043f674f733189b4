"""Makes an event of each `min_hits` or more hits within the actor's `window_ns`, as `acwec` does.

A batch ends only at a longer gap between hits, so no window is cut and nothing is kept for the next batch.
"""

import numpy as np

import readout

min_hits = readout.param("min_hits", 4)

for batch in readout.batches():
    order = np.argsort(batch.hits.time_ns)
    time_ns = batch.hits.time_ns[order]
    charge_before = np.concatenate(([0], np.cumsum(batch.hits.charge[order])))
    # For each hit, the row after the last one in the window that it opens.
    ends = np.searchsorted(time_ns, time_ns + batch.window_ns, side="right")

    firsts: list[int] = []
    for row in np.flatnonzero(ends - np.arange(len(ends)) >= min_hits).tolist():
        if not firsts or row >= ends[firsts[-1]]:
            firsts.append(row)

    first = np.array(firsts, np.intp)
    end = ends[first]
    batch.add_events(time_ns[first], time_ns[end - 1], end - first, charge_before[end] - charge_before[first])
