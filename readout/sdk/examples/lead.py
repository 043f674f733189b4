"""Marks each event as `narrow` or `wide`, by the share of its charge that is in its largest hit."""

import numpy as np

import readout

share = readout.param("share", 0.5)
narrow_in_run = 0

for batch in readout.batches():
    hits, events = batch.hits, batch.events
    largest = np.zeros(len(events), np.int32)
    np.maximum.at(largest, hits.event, hits.charge)
    narrow = largest >= share * events.charge
    events.state = np.where(narrow, "narrow", "wide")

    narrow_in_run += int(narrow.sum())
    if batch.ends_run:
        print(f"{narrow_in_run} narrow events")
        narrow_in_run = 0
