"""Writes a table as a TTree."""

from collections import Counter
from typing import Any

import awkward
import numpy as np
import pyarrow as pa
import uproot

from .._batch import MISSING
from .._runs.table import Table

# Each batch becomes one basket of every branch. It has about this many cells, which bounds the memory.
_BATCH_CELLS = 1 << 20


def write_tree(
    file: uproot.WritableDirectory, name: str, title: str, table: Table
) -> tuple[int, Counter[str]]:
    """Returns the number of rows, and the number of missing values in each column of integers."""
    branches = _branch_names(table.schema.names)
    types = {
        branches[field.name]: "string"
        if field.type == pa.string()
        else np.dtype(field.type.to_pandas_dtype())
        for field in table.schema
    }
    # Assigning the columns to `file[name]` would write an RNTuple.
    tree = file.mktree(name, types, title=title)
    rows = 0
    missing: Counter[str] = Counter()
    for batch in table.batches(_BATCH_CELLS // len(types)):
        tree.extend({branch: _values(batch[column]) for column, branch in branches.items()})
        rows += len(batch)
        missing.update({field.name: batch[field.name].null_count for field in _integer_fields(table)})
    return rows, +missing


def _branch_names(columns: list[str]) -> dict[str, str]:
    """ROOT's formulas read a `-` as a subtraction, so it becomes `_`, unless two names would then be equal."""
    replaced = [column.replace("-", "_") for column in columns]
    return {column: name if replaced.count(name) == 1 else column for column, name in zip(columns, replaced)}


def _integer_fields(table: Table) -> list[pa.Field]:
    return [field for field in table.schema if field.type == pa.int64()]


def _values(column: pa.ChunkedArray) -> Any:
    """A branch cannot lack a value. A missing real becomes NaN, and a missing integer `MISSING`."""
    if column.type == pa.string():
        return awkward.from_iter(column.fill_null("").to_pylist())
    return (column.fill_null(MISSING) if column.type == pa.int64() else column).to_numpy()
