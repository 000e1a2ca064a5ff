"""`--sql`: one SELECT over the input files, in a database that can reach nothing else."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import duckdb

from seqrec_cli.data.choices import Reading
from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.columns import expected_of
from seqrec_cli.data.readers.database import Database, connect, first_line
from seqrec_cli.data.readers.files import File, stem_of
from seqrec_cli.data.readers.formats import Input, open_tables
from seqrec_cli.data.readers.layouts import describes
from seqrec_cli.data.readers.missing import NULL_SPELLINGS, without
from seqrec_cli.data.readers.table import Column, SourceTable, quoted, scan
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

Schemas = dict[str, dict[str, str]]  # each table's columns, and their types

# A column takes the first type that all its values match. `007` matches none, and stays text.
_TYPES = {
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+)?",
    "DATE": r"\d{4}-\d\d-\d\d",
    "TIMESTAMP": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?",
    "JSON": r"(?s)\[.*\]",
}


class QueryDoesNotFit(InputError):
    """The query names a table or a column that the files lack."""


def run_query(
    database: Database, sources: Sequence[Input], reading: Reading, earlier: Schemas | None = None
) -> tuple[File, Schemas]:
    """The result as a Parquet file. Files stand for the `earlier` tables that they resemble."""
    query = reading["sql"] or ""
    _check_is_one_select(database, query)
    path, folder = database.new_path(), database.new_path()
    folder.mkdir()
    literal = str(path).replace("'", "''")  # ATTACH takes no parameter
    database.run(f"ATTACH '{literal}' AS inputs")
    schemas = _load(
        database, _tables(database, sources, reading, earlier or {}), earlier or {}, reading
    )
    database.run("DETACH inputs")
    # With one thread, rows that the query leaves unordered come in the same order on every run.
    with connect(folder, path, threads=1) as locked:
        # This leaves only the temporary folder open, which is empty and is where the result goes.
        locked.execute("SET enable_external_access = false; SET lock_configuration = true")
        try:
            locked.sql(query).write_parquet(str(folder / "result"))
        except (duckdb.InterruptException, duckdb.OutOfMemoryException):
            raise
        except duckdb.PermissionException as error:
            raise InputError(
                f"--sql can read only the input files, as tables. {_listing(schemas)}"
            ) from error
        except (duckdb.Error, AttributeError) as error:  # a statement with no result gives None
            is_misfit = isinstance(error, duckdb.BinderException | duckdb.CatalogException)
            cause = first_line(error).rstrip(".!")
            if "VARCHAR" in cause:
                cause += ". A column with any value that is no number is text: use try_cast"
            raise (QueryDoesNotFit if is_misfit else InputError)(
                f"--sql failed: {cause}. {_listing(schemas)}"
            ) from error
    path.unlink()
    return File(folder / "result", "query", "the result of --sql"), schemas


def _check_is_one_select(database: Database, query: str) -> None:
    try:
        statements = database.connection.extract_statements(query)
    except duckdb.Error as error:
        raise InputError(f"--sql is not valid: {first_line(error)}") from None
    # DuckDB runs a PIVOT as several statements.
    if [each.type.name for each in statements] not in (["SELECT"], ["MULTI"]):
        raise InputError("--sql takes one SELECT, such as: SELECT * FROM log WHERE price > 0")


def _tables(
    database: Database, sources: Sequence[Input], reading: Reading, earlier: Schemas
) -> dict[str, list[SourceTable]]:
    expected = replace(expected_of(reading), is_log=False, sequences=bool(reading.get("sequences")))
    tables: dict[str, list[SourceTable]] = {}
    for source in sources:
        stem = stem_of(source.name) if isinstance(source, File) else "log"
        sheets = open_tables(database, source, expected, reading)
        for number, table in enumerate(sheets, 1):
            name = f"{stem}_{number}" if len(sheets) > 1 else stem
            if earlier and name not in earlier:
                own = {column.name for column in table.columns}
                overlaps = {each: len(own & set(columns)) for each, columns in earlier.items()}
                name = max(overlaps, key=overlaps.__getitem__)
            name = next((each for each in tables if each.lower() == name.lower()), name)
            tables.setdefault(name, []).append(table)
    if not tables:
        raise InputError("The log is empty. It needs a row per event, with a user and an item.")
    return tables


def _load(
    database: Database, tables: dict[str, list[SourceTable]], earlier: Schemas, reading: Reading
) -> Schemas:
    schemas = {}
    for name, files in tables.items():
        columns = _copy_as_text(database, files)
        schemas[name] = {
            column: "VARCHAR"
            if earlier.get(name, {}).get(column) == "VARCHAR"
            else _type_of(
                database,
                column,
                _holds_ids(column, reading),
                earlier.get(name, {}).get(column, "VARCHAR"),
            )
            for column in columns
        }
        typed = ", ".join(
            f"{_typed(database, quoted(column), kind)} AS {quoted(column)}"
            for column, kind in schemas[name].items()
        )
        database.run(f"CREATE TABLE inputs.{quoted(name)} AS SELECT {typed} FROM texts")
    database.run("DROP TABLE texts")
    aliases = {re.sub(r"\W", "_", name): [name] for name in tables}
    logs = [name for name in tables if not describes(f"{name}.csv")] or list(tables)
    for alias, members in (aliases | {"log": logs}).items():
        union = " UNION ALL BY NAME ".join(f"FROM {quoted(member)}" for member in members)
        database.run(
            f"USE inputs; CREATE VIEW IF NOT EXISTS {quoted(alias)} AS {union}; USE memory"
        )
    return schemas


def _copy_as_text(database: Database, files: list[SourceTable]) -> list[str]:
    """Fill the table `texts`, and return the names of its columns."""
    selects = []
    for table in files:
        own: dict[str, Column] = {}
        for column in table.columns:
            own.setdefault(column.name.lower(), column)
        cells = ", ".join(f"{c.cleaned} AS {quoted(names.bare(c.name))}" for c in own.values())
        selects.append(f"SELECT {cells}, {table.broken} AS seqrec_fault FROM {table.source}")
    label = files[0].label
    scan(database, label, f"CREATE OR REPLACE TABLE texts AS {' UNION ALL BY NAME '.join(selects)}")
    if broken := database.values("DELETE FROM texts WHERE seqrec_fault IS NOT NULL")[0]:
        log.warning(f"{label}: skipped {broken:,} rows that are too long or cannot be parsed.")
    return [name for name in database.connection.table("texts").columns if name != "seqrec_fault"]


def _holds_ids(column: str, reading: Reading) -> bool:
    """Whether its name, a flag or the name that the query gives it says so."""
    renamed = re.findall(rf'(?i)\b{re.escape(column)}"?\s+(?:AS\s+)?"?(\w+)', reading["sql"] or "")
    is_named = any(
        re.search("(id|sku|code|user|item)$", names.simplified(n)) for n in (column, *renamed)
    )
    return is_named or column in (reading.get("user_col"), reading.get("item_col"))


def _type_of(database: Database, column: str, is_id: bool, if_empty: str) -> str:
    for kind, pattern in _TYPES.items():
        test = f"regexp_full_match(cell, '{pattern}') AND try_cast(cell AS {kind}) IS NOT NULL"
        if kind == "DOUBLE":
            # A price may lose its trailing zeros, but the ids 1.1 and 1.10 differ.
            is_amount = "false" if is_id else "strlen(cell) <= 15"
            test += f" AND ({is_amount} OR try_cast(cell AS DOUBLE)::VARCHAR = cell)"
        cells = f"(SELECT {without(database, quoted(column), NULL_SPELLINGS)} AS cell FROM texts)"
        if not database.rows(f"FROM {cells} WHERE cell IS NOT NULL LIMIT 1"):
            return if_empty if if_empty in _TYPES else "VARCHAR"
        if not database.rows(f"FROM {cells} WHERE cell IS NOT NULL AND NOT ({test}) LIMIT 1"):
            return kind
    return "VARCHAR"


def _typed(database: Database, column: str, kind: str) -> str:
    cast = f"try_cast({column} AS {kind})"
    if kind != "JSON":
        return f"nullif({cast}, 'nan')" if kind == "DOUBLE" else cast
    structure = database.values(f"SELECT json_group_structure({cast}) FROM texts")[0]
    return f"from_json({cast}, {database.bind(structure)})" if structure else cast


def _listing(schemas: Mapping[str, Mapping[str, str]]) -> str:
    shown = []
    for name, columns in list(schemas.items())[:5]:
        typed = [f"{quoted(column)} {kind}" for column, kind in columns.items()]
        shown.append(f"{quoted(name)} ({', '.join(typed[:40])})")
    return f"The tables are {', '.join(shown)}, and `log`, which is the logs one after another."
