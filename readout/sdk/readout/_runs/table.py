"""Reads the parts of an actor's table as one table, in Arrow's batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from .._errors import PartsDiffer, RunError, not_in_run
from .csv_table import CsvTable
from .parquet_table import ParquetTable
from .result_files import ResultFile


class Table:
    """A column that only some parts have is missing in the rows of the others."""

    def __init__(self, actor: str, files: list[ResultFile], columns: Sequence[str] | None) -> None:
        self._parts = [(file, _open(file)) for file in files]
        # A part has no columns if its writer was killed before it wrote the heading.
        self._parts = [(file, part) for file, part in self._parts if part.schema.names]
        schemas = [part.schema for _, part in self._parts]
        names = _joined_names(schemas)
        if columns is not None:
            chosen = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
            if not chosen:
                raise ValueError("`columns` is empty. Leave it out to get all of them")
            for name in chosen:
                if name not in names:
                    raise not_in_run(f"the table `{actor}`", "column", name, names)
            names = chosen
        self.schema = pa.schema(_joined_field(actor, name, schemas) for name in names)

    def batches(self, rows: int) -> Iterator[pa.Table]:
        """Every batch but the last has exactly that many rows."""
        waiting = self.schema.empty_table()
        for piece in self._pieces():
            waiting = pa.concat_tables([waiting, piece])
            while len(waiting) >= rows:
                yield waiting.slice(0, rows)
                waiting = waiting.slice(rows)
        if len(waiting):
            yield waiting

    def read_all(self) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *self._pieces()])

    def _pieces(self) -> Iterator[pa.Table]:
        for file, part in self._parts:
            # One column is read even if none is wanted, for the number of rows.
            names = [name for name in self.schema.names if name in part.schema.names] or part.schema.names[:1]
            with _naming_errors(file):
                for batch in part.batches(names):
                    columns = [
                        batch[field.name].cast(field.type)
                        if field.name in names
                        else pa.nulls(len(batch), field.type)
                        for field in self.schema
                    ]
                    yield pa.Table.from_arrays(columns, schema=self.schema)


def column_names(files: list[ResultFile]) -> list[str]:
    return _joined_names([_open(file).schema for file in files])


def _joined_names(schemas: list[pa.Schema]) -> list[str]:
    names = dict.fromkeys(name for schema in schemas for name in schema.names)
    return sorted(names, key=lambda name: name == "run")


def _open(file: ResultFile) -> CsvTable | ParquetTable:
    with _naming_errors(file):
        file.check()
        return CsvTable(file) if file.path.suffix == ".csv" else ParquetTable(file)


@contextmanager
def _naming_errors(file: ResultFile) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise RunError(f"cannot read {file.path}: {error}") from error


def _joined_field(actor: str, name: str, schemas: list[pa.Schema]) -> pa.Field:
    fields = [schema.field(name) for schema in schemas if name in schema.names]
    types = {field.type for field in fields} - {pa.null()}
    if all(map(pa.types.is_floating, types)) and len(types) != 1:
        types = {pa.float64()}
    if len(types) > 1:
        raise PartsDiffer(
            f"the column `{name}` of `{actor}` changed its type during the run. Leave it out, or read one "
            f"part at a time, with part=1 to part={len(schemas)}"
        )
    return pa.field(name, types.pop(), len(fields) < len(schemas) or any(field.nullable for field in fields))
