"""Formats whose values have types: Parquet and data frames."""

from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

from seqrec_cli.data.choices import Frame
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.files import File
from seqrec_cli.data.readers.table import SAMPLE_ROWS, Column, SourceTable, check_width, unreadable
from seqrec_cli.errors import InputError


def open_parquet(database: Database, file: File) -> SourceTable:
    path = database.bind_path(file.path)
    return _open(database, file.label, f"read_parquet({path}, hive_partitioning = false)")


def open_frame(database: Database, frame: Frame) -> SourceTable:
    label = "the data frame"
    is_pandas = type(frame).__module__.startswith("pandas")
    if not is_pandas and not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(
            f"A {type(frame).__name__} cannot be read. Pass a path, or a pandas, polars or Arrow "
            "table."
        )
    table: Any = frame
    if is_pandas:
        table = table.to_frame() if table.ndim == 1 else table
        if indexed := [name for name in table.index.names if name and name not in table.columns]:
            table = table.reset_index(indexed)  # DuckDB does not see an index
    try:
        # Arrow refuses pandas' columns of mixed objects, which DuckDB reads as text.
        return _open(database, label, database.register(table if is_pandas else pa.table(table)))
    except (pa.ArrowException, duckdb.Error) as error:
        raise unreadable(label, error) from error


def _open(database: Database, label: str, relation: str) -> SourceTable:
    try:
        schema = database.connection.sql(f"SELECT * FROM {relation}")
        source = f"{relation} AS t({', '.join(f'c{place}' for place in range(len(schema.types)))})"
        leaves = [
            leaf
            for place, (name, kind) in enumerate(zip(schema.columns, schema.types, strict=True))
            for leaf in _leaves(name, f"c{place}", kind)
        ]
        check_width(label, len(leaves))
        texts = ", ".join(sql for _, sql in leaves)
        sample = database.rows(f"SELECT {texts} FROM {source} LIMIT {SAMPLE_ROWS}")
    except duckdb.Error as error:
        raise unreadable(label, error) from error
    columns = [
        Column(name, sql, [row[place] for row in sample if row[place]])
        for place, (name, sql) in enumerate(leaves)
    ]
    return SourceTable(label, source, columns)


def _leaves(name: str, sql: str, kind: Any) -> Iterator[tuple[str, str]]:
    """Names and SQL for text. A struct gives a column per member, such as `user.id`."""
    if kind.id != "struct":
        yield name, _as_text(sql, str(kind))
        return
    for place, (member, member_kind) in enumerate(kind.children, 1):
        yield from _leaves(f"{name}.{member}", f"struct_extract_at({sql}, {place})", member_kind)


def _as_text(column: str, kind: str) -> str:
    if kind.endswith("]"):
        return f"to_json({column})::VARCHAR"
    if kind in ("DOUBLE", "FLOAT"):
        # Whole ids become floats wherever pandas meets a missing one.
        return (
            f"CASE WHEN isnan({column}) THEN NULL WHEN {column} = floor({column}) "
            f"AND abs({column}) < 9e18 THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"
        )
    if kind == "TIMESTAMP WITH TIME ZONE":
        return f"make_timestamp(epoch_us({column}))::VARCHAR"
    return f"{column}::VARCHAR"
