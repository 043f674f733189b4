"""Reads a Parquet table, even one that is still being written or whose writer was killed.

Such a file has no footer. It is a row of *segments*, each a marker, a length and a small Parquet file. The
newest rows are in `NAME.parquet.tail`: the length that the table had, and then more segments.
`readout/output/src/table/crash_safe_parquet.rs` defines the layout.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from .result_files import ResultFile

_MAGIC = b"PAR1"
_SEGMENT_HEADER = struct.Struct("<8sQ")
_SEGMENT_MARKER = b"RDOTSEG1"
_BATCH_ROWS = 1 << 16


class ParquetTable:
    def __init__(self, file: ResultFile) -> None:
        self._path = file.path
        self._may_be_unfinished = file.entry is None
        schemas = (piece.schema_arrow.remove_metadata() for piece in self._pieces())
        self.schema = next(schemas, pa.schema([]))

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for piece in self._pieces():
            # Asked for all its row groups at once, the reader would buffer them all.
            for group in range(piece.num_row_groups):
                yield from piece.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False)

    def _pieces(self) -> Iterator[pq.ParquetFile]:
        with self._path.open("rb") as table:
            # The first release wrote no segments.
            has_segments = (_MAGIC + _SEGMENT_MARKER).startswith(table.read(len(_MAGIC + _SEGMENT_MARKER)))
            if not (self._may_be_unfinished and has_segments):
                yield pq.ParquetFile(table)
                return
            table.seek(len(_MAGIC))
            yield from _segments(table)
            length = table.tell()
        try:
            tail = self._path.with_name(f"{self._path.name}.tail").open("rb")
        except FileNotFoundError:
            return
        with tail:
            # If the table has grown since the tail was started, it has the tail's rows already.
            if tail.read(8) == length.to_bytes(8, "little"):
                yield from _segments(tail)


def _segments(file: BinaryIO) -> Iterator[pq.ParquetFile]:
    """The whole segments from the file's position on. The position is left at the end of the last."""
    end = file.tell()
    while len(header := file.read(_SEGMENT_HEADER.size)) == _SEGMENT_HEADER.size:
        marker, length = _SEGMENT_HEADER.unpack(header)
        if marker != _SEGMENT_MARKER or file.tell() + length > os.fstat(file.fileno()).st_size:
            break
        content = file.read(length)
        if not content.endswith(_MAGIC):
            break
        end = file.tell()
        yield pq.ParquetFile(pa.BufferReader(content))
    file.seek(end)
