"""write_with_pyarrow.py TABLE OUTPUT OTHER: prints the CPU seconds that pyarrow takes to write TABLE to OUTPUT.

It writes from memory, on one thread and with its default settings. It fails unless OTHER has the same rows.
"""

import sys
import time

import pyarrow
import pyarrow.csv
import pyarrow.parquet

pyarrow.set_cpu_count(1)
source, output, other = sys.argv[1:]
table = pyarrow.parquet.read_table(source).combine_chunks()
is_csv = output.endswith(".csv")
write = pyarrow.csv.write_csv if is_csv else pyarrow.parquet.write_table
read = pyarrow.csv.read_csv if is_csv else pyarrow.parquet.read_table

start = time.process_time()
write(table, output)
print(time.process_time() - start)
assert read(output).equals(read(other))
