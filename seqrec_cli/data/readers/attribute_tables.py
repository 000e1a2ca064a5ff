"""Open a table of items or users, whether it has a row per id, per property or per event."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from seqrec_cli.data.choices import Reading
from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.delimited import Expected
from seqrec_cli.data.readers.formats import Input, open_tables
from seqrec_cli.data.readers.staging import log_tables
from seqrec_cli.data.readers.table import Column, SourceTable, scan
from seqrec_cli.errors import InputError

Side = Literal["item", "user"]

MOST_PROPERTIES = 50
_PROPERTY_NAMES = ("property", "attribute", "key", "metakey", "propertyname", "attributename")
_VALUE_NAMES = ("value", "metavalue", "propertyvalue", "attributevalue")
_EVENT_ROLES = ("user", "item", "time", "session", "order", "kind", "rating", "quantity", "label")


@dataclass(frozen=True)
class AttributeTable:
    files: list[SourceTable]  # all with the same columns
    key: Column
    # Only in a log: the columns that describe an event, and the one that tells events apart.
    event_columns: list[Column] = field(default_factory=list)
    source: Column | None = None


def open_attribute_table(
    database: Database,
    sources: Sequence[Input],
    side: Side,
    reading: Reading,
    log_columns: Mapping[str, str] | None = None,
) -> AttributeTable:
    """`log_columns` are the names by role in the log, which show a table that is cut from it."""
    given = str(reading.get(f"{side}_col") or "")
    given = "" if given.isdecimal() else given  # a position in the log says nothing of this table
    known = names.usual_names([side, "name"]) | {"id", names.simplified(given) or "id"}
    expected = Expected(known, is_log=False, sequences=False)
    encoding: Reading = {"encoding": reading.get("encoding")}
    tables = [open_tables(database, source, expected, encoding) for source in sources]
    if not tables or not all(tables):
        raise InputError(f"The table of {side}s is empty. It needs a row per {side}.")
    # Of a workbook's sheets, the first that has ids is the table.
    firsts = [max(sheets, key=lambda t: bool(_keys(t, side, given))) for sheets in tables]
    table, key = firsts[0], (_keys(firsts[0], side, given) or firsts[0].columns)[0]
    if pivoted := _pivoted(database, firsts, key):
        return AttributeTable([pivoted], pivoted.columns[0])
    others = replace(table, columns=[column for column in table.columns if column != key])
    known_roles = {role: reading.get(f"{role}_col") for role in _EVENT_ROLES} | {
        **(log_columns or {})
    }
    in_log = {role: _named(others, known_roles[role]) for role in _EVENT_ROLES if role != side}
    roles = {
        role: found[0]
        for role in in_log
        if (found := in_log[role] or names.recognised(others.columns, role))
    }
    marks = {"item": ["user", "session", "order"], "user": ["item", "order"]}[side]
    marks += ["time"] if in_log["time"] else []
    if roles.keys().isdisjoint(marks):
        return AttributeTable(firsts, key)
    is_log = _has_repeated_ids(database, firsts, key, [roles[m] for m in marks if m in roles])
    return _as_log(firsts, key, roles, side) if is_log else AttributeTable(firsts, key)


def open_log_as_table(
    database: Database, sources: Sequence[Input], side: Side, reading: Mapping[str, Any]
) -> AttributeTable:
    """The log itself, with the columns that `reading` names."""
    logs = list(log_tables(database, sources, reading, {}))
    roles = {role: c for role, c in logs[0].roles.items() if role not in ("item name", side)}
    return _as_log([each.table for each in logs], logs[0].roles[side], roles, side)


def _as_log(
    files: list[SourceTable], key: Column, roles: Mapping[str, Column], side: Side
) -> AttributeTable:
    # One user's rows agree on the user's town, and one order's rows on the order's total.
    sources = ("user", "session", "order", "time") if side == "item" else ("order", "time", "item")
    source = next(roles[role] for role in sources if role in roles)
    return AttributeTable(files, key, [c for role, c in roles.items() if side not in role], source)


def _named(table: SourceTable, flag: object) -> list[Column]:
    """The column that a log's flag names. A position in the log says nothing of this table."""
    name = re.split("[,+]", str(flag or "0"))[0]
    return [] if name.isdecimal() else names.named(table, name)


def _has_repeated_ids(
    database: Database, files: list[SourceTable], key: Column, varying: list[Column]
) -> bool:
    """Whether an id has rows that differ in these columns."""
    cells = f"{key.cleaned} AS id, hash({', '.join(each.cleaned for each in varying)}) AS rest"
    ids = " UNION ALL ".join(f"SELECT {cells} FROM {each.source}" for each in files)
    repeated = (
        f"SELECT id FROM ({ids}) WHERE id IS NOT NULL GROUP BY id HAVING min(rest) < max(rest)"
    )
    scan(database, files[0].label, f"CREATE OR REPLACE TABLE repeated AS {repeated} LIMIT 1")
    return bool(database.rows("FROM repeated"))


def _pivoted(database: Database, files: list[SourceTable], key: Column) -> SourceTable | None:
    """A column per property, from rows of id, property and value. A later change is not used."""
    columns = {names.simplified(column.name): column for column in files[0].columns}
    name, value = (
        next((columns[each] for each in usual if each in columns), None)
        for usual in (_PROPERTY_NAMES, _VALUE_NAMES)
    )
    if name is None or value is None or len(columns) > 5:
        return None
    times = names.recognised(files[0].columns, "time")
    # A table of songs has a key, and may have a value.
    if len(columns) > 3 + len(times) and not _has_repeated_ids(database, files, key, [name]):
        return None
    time = times[0].cleaned if times else "''"
    cells = f"{key.cleaned} AS id, {name.cleaned} AS name, {value.cleaned} AS value, {time} AS time"
    rows = " UNION ALL ".join(f"SELECT {cells} FROM {each.source}" for each in files)
    table = database.new_name()
    first = "rank() OVER (PARTITION BY id, name ORDER BY try_cast(time AS DOUBLE), time) = 1"
    scan(
        database,
        files[0].label,
        f"CREATE TABLE {table} AS FROM ({rows}) QUALIFY {first} ORDER BY ALL",
    )
    properties = database.values(
        f"SELECT name FROM {table} WHERE name IS NOT NULL GROUP BY name "
        f"ORDER BY count(*) DESC, name LIMIT {MOST_PROPERTIES}"
    )
    wide = [Column(each, f"if(name = {database.bind(each)}, value, NULL)") for each in properties]
    return SourceTable(files[0].label, table, [Column(key.name, "id"), *wide])


def _keys(table: SourceTable, side: Side, given: str) -> list[Column]:
    by_flag = names.named(table, given) if given else []
    usual = names.recognised(table.columns, side)
    sure = [column for column in usual if re.search("id|asin|sku|code", column.name.lower())]
    return by_flag or sure or names.named(table, "id") or usual
