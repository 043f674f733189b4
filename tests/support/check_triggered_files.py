"""Prints the frames and hits that pyevio finds in a file, and compares a Parquet table with its CSV."""

import sys

import pandas as pd
import pyarrow.parquet as pq
from pyevio import EvioFile

with EvioFile(sys.argv[1]) as recording:
    banks = (event.get_bank() for _, event in recording.iter_events())
    frames = [bank.get_children()[1:] for bank in banks if bank.tag == 0xFF60]
    payloads = [payload for rocs in frames for roc in rocs for payload in roc.get_children()[1:]]
    print(len(frames), sum(len(payload.get_data()) for payload in payloads) // 4)

typed = pq.read_table("more.parquet")
assert [str(typed.schema.field(name).type) for name in ("first", "mean")] == ["int64", "double"]
assert 0 < typed["first"].null_count < len(typed)
assert typed.to_pandas().equals(pd.read_csv("text.csv", float_precision="round_trip"))
