"""Converts Arrow's tables to those of pandas, with every integer exact."""

import pandas
import pyarrow as pa


def to_data_frame(table: pa.Table, first_row: int = 0) -> pandas.DataFrame:
    """A column of integers that may be missing becomes `Int64`. By default pandas would make reals of it."""
    columns = {}
    for field, column in zip(table.schema, table.columns):
        mapper = {pa.int64(): pandas.Int64Dtype()}.get if field.nullable or column.null_count else None
        columns[field.name] = column.to_pandas(types_mapper=mapper)
    frame = pandas.DataFrame(columns)
    frame.index = pandas.RangeIndex(first_row, first_row + len(frame))
    return frame
