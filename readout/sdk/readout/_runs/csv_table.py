"""Reads a CSV table, with the types that its columns have in Parquet."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from .._errors import RunError
from .result_files import ResultFile

_BLOCK_BYTES = 1 << 22
_INTEGER = re.compile(r"-?\d+")

_EVENT_COLUMNS = ["start_ns", "end_ns", "hits", "charge", "flags"]
_CLASSIFY_COLUMNS = {
    "multiplicity": pa.int64(),
    "energy_gev": pa.float32(),
    "x": pa.float32(),
    "y": pa.float32(),
    "class": pa.string(),
}
_LINES_COLUMNS = {"group": pa.string(), "verdict": pa.string(), "hits": pa.int64()}


class CsvTable:
    def __init__(self, file: ResultFile) -> None:
        self._path = file.path
        self._may_be_unfinished = file.entry is None
        with self._path.open("rb") as stream:
            heading = stream.readline()
        self._start = len(heading)
        self._end = self._path.stat().st_size
        self._names = heading.decode().strip().split(",") if heading.endswith(b"\n") else []
        fields = _fixed_fields(self._names)
        self._has_states = "class" in fields
        added = self._types_of_added([name for name in self._names if name not in fields])
        self.schema = pa.schema(fields.get(name) or pa.field(name, added[name]) for name in self._names)

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return self._read({name: self.schema.field(name).type for name in columns})

    def _types_of_added(self, names: list[str]) -> dict[str, pa.DataType]:
        """A real is never written as a bare integer, so a column's first value tells its type.

        A column with no value has the type null.
        """
        types = dict.fromkeys(names, pa.null())
        for batch in self._read(dict.fromkeys(names, pa.string())) if names else []:
            for name in names:
                values = batch[name].drop_null()
                if len(values) and types[name] == pa.null():
                    types[name] = pa.int64() if _INTEGER.fullmatch(values[0].as_py()) else pa.float64()
            if pa.null() not in types.values():
                break
        return types

    def _read(self, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
        read = pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False)
        convert = pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[""], strings_can_be_null=True
        )
        for block in _whole_rows(self._path, self._start, self._end, self._may_be_unfinished):
            table = pyarrow.csv.read_csv(pa.BufferReader(block), read, convert_options=convert)
            if self._has_states and "class" in types:
                # An event with no state has the empty text in Parquet.
                table = table.set_column(list(types).index("class"), "class", table["class"].fill_null(""))
            yield from table.to_batches()


def _whole_rows(path: Path, start: int, end: int, may_be_unfinished: bool) -> Iterator[bytes]:
    """The file's bytes from `start` to `end`, in blocks that end with a row."""
    rest = b""
    with path.open("rb") as file:
        file.seek(start)
        while piece := file.read(min(_BLOCK_BYTES, end - file.tell())):
            rows, newline, rest = (rest + piece).rpartition(b"\n")
            if newline:
                yield rows + newline
    if rest and not may_be_unfinished:
        raise RunError(f"{path} ends within a row")


def _fixed_fields(names: list[str]) -> dict[str, pa.Field]:
    """The fields of the columns that the kind of table fixes. The others were added by engines.

    They are told by their places too, since an engine may add a column such as `x` or `frame`.
    """
    if names[:2] == ["group", "frequency_hz"]:
        return {name: pa.field(name, _LINES_COLUMNS.get(name, pa.float64())) for name in names}
    if names[: len(_EVENT_COLUMNS)] == _EVENT_COLUMNS:
        types = {name: pa.int64() for name in names if name in [*_EVENT_COLUMNS, "event", "run"]}
        added = [name for name in names if name not in types]
        if added[: len(_CLASSIFY_COLUMNS)] == list(_CLASSIFY_COLUMNS):
            types |= _CLASSIFY_COLUMNS
    elif names[:2] == ["trigger_ns", "lines"]:
        types = dict.fromkeys(names, pa.int64()) | {"lines": pa.string()}
        return {name: pa.field(name, types[name], name not in ["trigger_ns", "flags"]) for name in names}
    else:
        types = dict.fromkeys(names, pa.int64())
    return {name: pa.field(name, kind, nullable=kind != pa.int64()) for name, kind in types.items()}
