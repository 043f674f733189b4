"""Reads a Kafka topic with kcat and pyarrow, and prints its type, its number of rows and the sum of a column.

Usage: sum_topic_column.py BROKERS TOPIC COLUMN
"""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc

brokers, topic, column = sys.argv[1:]
command = ["kcat", "-C", "-q", "-e", "-b", brokers, "-t", topic, "-f", "%s"]
streams = pa.BufferReader(subprocess.run(command, capture_output=True, check=True).stdout)
tables = []
while streams.tell() < streams.size():
    tables.append(pa.ipc.open_stream(streams).read_all())
table = pa.concat_tables(tables)
table.validate(full=True)
header = json.loads(table.schema.metadata[b"readout"])
print(header["type"], table.num_rows, round(pc.sum(table[column]).as_py()))
