"""Opens a recording with pyevio and the tables with pyarrow and pandas, and compares them with truth.csv."""

import sys

import pandas as pd
import pyarrow.parquet as pq
from pyevio import EvioFile

truth = pd.read_csv("truth.csv")

frames = 0
words: list[tuple[int, int, int]] = []
with EvioFile(sys.argv[1]) as recording:
    for _, event in recording.iter_events():
        bank = event.get_bank()
        if bank.tag != 0xFF60:
            continue
        frames += 1
        for roc in bank.get_children()[1:]:
            for payload in roc.get_children()[1:]:
                data = bytes(payload.get_data())
                for start in range(0, len(data), 4):
                    words.append((roc.tag, payload.tag, int.from_bytes(data[start : start + 4], "big")))
sent = truth.time_ns % 65536 // 4 * 2**17 + truth.channel * 2**13 + truth.charge
assert words == list(zip(truth.roc, truth.port, sent, strict=True))

events, hits = (pq.read_table(f"{name}.parquet").to_pandas() for name in ("events", "hits"))
assert events.equals(pd.read_csv("events.csv")) and hits.equals(pd.read_csv("hits.csv"))
assert len(hits) == len(truth) and hits.charge.sum() == truth.charge.sum()
members = hits[hits.event >= 0].groupby("event").agg(n=("charge", "size"), q=("charge", "sum"))
joined = events.join(members, on="event")
assert len(joined) > 0 and (joined.n == joined.hits).all() and (joined.q == joined.charge).all()
print(frames, "frames")
