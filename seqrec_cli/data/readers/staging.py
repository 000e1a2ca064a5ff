"""Copy the chosen columns of every file into one table, `raw`, in file order."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from seqrec_cli.data.readers.columns import (
    LABELS,
    NO_CLICK,
    MissingColumn,
    choose_columns,
    expected_of,
)
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.files import File, stem_of
from seqrec_cli.data.readers.formats import Input, open_tables
from seqrec_cli.data.readers.missing import NULL_SPELLINGS
from seqrec_cli.data.readers.names import named, recognised
from seqrec_cli.data.readers.nested import unnested
from seqrec_cli.data.readers.suggestions import check_needs_no_join
from seqrec_cli.data.readers.table import NOT_JSON, TOO_WIDE, Column, SourceTable, scan
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

GROUP_ROLES = ("session", "order")  # stored as hashes, which take less room
_TYPES = {
    **dict.fromkeys(GROUP_ROLES, "UBIGINT"),
    **dict.fromkeys(("ordinal", "position"), "DOUBLE"),
    "part": "TINYINT",
    "label": "BOOLEAN",  # whether it is anything but 0 and 1
}
_RETURN_KIND = (
    "((order|item|product|purchase)[ _-]?)?(return(ed)?|refund(ed)?|cancel(l?ed|lation)?)"
)
_BUYING_KIND = "purchase|buy|order|transaction|cart|checkout"
# Accounts also write -2 as (2) or 2-.
_NEGATIVE = r"^[-\x{2212}] ?[0.,]*[1-9]|^\([0.,]*[1-9][\d., ]*\)$|^[0.,]*[1-9][\d., ]*-$"


class Drop(IntEnum):
    """Why a row is no event. The first that holds is the one counted."""

    TOO_WIDE = TOO_WIDE
    NOT_JSON = NOT_JSON
    REPEATED_HEADER = 2
    EMPTY = 3
    NO_USER = 4
    NO_ITEM = 5
    LISTED_USER = 6
    LISTED_ITEM = 7
    LOW_RATING = 8
    RETURN = 9
    NOT_CLICKED = 10


@dataclass(frozen=True)
class LogTable:
    table: SourceTable
    roles: dict[str, Column]


@dataclass
class Raw:
    """The table `raw`: a column per role, and `fault`, which is a Drop or NULL."""

    database: Database
    columns: dict[str, str] = field(default_factory=dict)  # the files' names, by role
    file_ends: list[int] = field(default_factory=list)  # in rows
    # For rows with no user: SQL for the user of their order or session, with the joins that it
    # needs, and SQL for a key of their anonymous history.
    owners: list[str] = field(default_factory=list)
    joins: str = ""
    guest: str | None = None
    passed_over: set[str] = field(
        default_factory=set
    )  # roles whose usual column means another thing
    _counts: dict[str, str] = field(default_factory=dict)

    def counts(self, role: str) -> str:
        """The name of a table of the column's values, as `id`, and their `rows`."""
        if role not in self._counts:
            self._counts[role] = name = self.database.new_name()
            self.database.run(
                f"""CREATE TABLE {name} AS SELECT "{role}" AS id, count(*) AS rows FROM raw
                WHERE id IS NOT NULL AND (fault IS NULL OR fault > {Drop.REPEATED_HEADER})
                GROUP BY id"""
            )
        return self._counts[role]

    def pass_over(self, name: str) -> None:
        """Stop using a column that was taken by its name alone."""
        for role in ("ordinal", "order", "position", "label"):
            if self.columns.get(role) == name:
                del self.columns[role]
                self.passed_over.add(role)

    def forget_counts(self, *roles: str) -> None:
        for role in self._counts.keys() & roles:
            self.database.run(f"DROP TABLE {self._counts.pop(role)}")

    def replace(self, values: Mapping[str, str]) -> None:
        """Give columns new values. Unlike an UPDATE, this can spill to disk."""
        if values:
            replaced = ", ".join(f'{sql} AS "{role}"' for role, sql in values.items())
            self.database.run(
                f"CREATE OR REPLACE TABLE raw AS SELECT * REPLACE ({replaced}) FROM raw"
            )
            self.forget_counts(*values)


def log_tables(
    database: Database, sources: Sequence[Input], reading: Any, earlier: Mapping[str, Any]
) -> Iterator[LogTable]:
    is_empty, expected = True, expected_of(reading, earlier)
    for source in sources:
        logs, faults = [], []
        tables = open_tables(database, source, expected, reading)
        for table in tables:
            try:
                opened = _with_a_row_per_item(database, table, reading.get("item_col"), earlier)
                logs.append(LogTable(opened, choose_columns(opened, reading, earlier)))
            except MissingColumn as fault:
                faults.append((table, fault))
        if faults and not logs:
            files = [each for each in sources[:50] if isinstance(each, File) and len(sources) > 1]
            check_needs_no_join(
                [
                    (stem_of(file.name), table)
                    for file in files
                    for table in open_tables(database, file, expected, reading)
                ]
            )
            raise faults[0][1]
        for table, _ in faults:
            log.info(f"Not read, as it has no user and item columns: {table.label}.")
        if not tables and len(sources) > 1:
            log.warning(f"{getattr(source, 'label', '')} is empty.")
        is_empty = is_empty and not logs
        yield from logs
    if is_empty:
        what = getattr(sources[0], "label", "") if len(sources) == 1 else "The log"
        raise InputError(f"{what} is empty. It needs a row per event, with a user and an item.")


def _with_a_row_per_item(
    database: Database, table: SourceTable, flag: str | None, earlier: Mapping[str, Any]
) -> SourceTable:
    if flag is None and (recalled := earlier.get("item_col")):
        opened = unnested(database, table, recalled)
        if named(opened, recalled):
            return opened
    return unnested(database, table, flag)


def stage(
    database: Database,
    parts: Mapping[int, Sequence[Input]],
    reading: Mapping[str, Any],
    earlier: Mapping[str, Any],
) -> Raw:
    """With several `parts`, of a given split, the column `part` tells them apart."""
    raw, first, created = Raw(database), None, set()
    database.run("CREATE OR REPLACE TABLE raw (fault UTINYINT)")
    for part, sources in parts.items():
        for each in log_tables(database, sources, reading, earlier):
            first = first or each
            if ("time" in each.roles) != ("time" in first.roles):
                timed, untimed = (each, first) if "time" in each.roles else (first, each)
                raise InputError(
                    f"{timed.table.label} has times and {untimed.table.label} has none, so their "
                    "events cannot be ordered. Leave one out, or pass --time-col none for file "
                    "order."
                )
            values = _values(database, each) | ({"part": str(part)} if len(parts) > 1 else {})
            for role in [role for role in values if role not in created]:
                database.run(f'ALTER TABLE raw ADD "{role}" {_TYPES.get(role, "VARCHAR")}')
                created.add(role)
            for role, column in each.roles.items():
                raw.columns.setdefault(role, column.name)
            raw.passed_over |= {
                role for role in ("order", "label") if recognised(each.table.columns, role)
            } - each.roles.keys()
            selected = ", ".join(f'{sql} AS "{role}"' for role, sql in values.items())
            scan(
                database,
                each.table.label,
                f"INSERT INTO raw BY NAME SELECT {selected}, "
                f"{_fault(database, each, reading.get('min_rating'))} AS fault "
                f"FROM {_cells(each)}",
            )
            raw.file_ends += database.values("SELECT count(*) FROM raw")
    return raw


def _cells(each: LogTable) -> str:
    """A FROM clause. In two steps, each cell is trimmed once and not at every use."""
    trim = "trim" if each.table.has_spaces else ""
    texts = {role: f"{trim}({column.sql})" for role, column in each.roles.items()}
    texts |= {role: f"lower({texts[role]})" for role in texts.keys() & {"kind", "label"}}
    trimmed = ", ".join(f'{sql} AS "{role}"' for role, sql in texts.items())
    cells = ", ".join(f"""nullif("{role}", '') AS "{role} cell\"""" for role in each.roles)
    rows = f"SELECT {trimmed}, {each.table.broken} AS broken FROM {each.table.source}"
    return f"(SELECT {cells}, broken FROM ({rows}))"


def _values(database: Database, each: LogTable) -> dict[str, str]:
    values = {role: f'"{role} cell"' for role in each.roles if role not in ("rating", "quantity")}
    for role in values.keys() & set(GROUP_ROLES):
        values[role] = f"if({values[role]} IS NULL, NULL, hash({values[role]}))"
    for role in values.keys() & {"ordinal", "position"}:
        values[role] = f"try_cast(ltrim({values[role]}, '#') AS DOUBLE)"
    if label := values.get("label"):
        usual = [*LABELS, "na", *(text.lower() for text in NULL_SPELLINGS)]
        values["label"] = f"NOT list_contains({database.bind(usual)}, {label})"
    return values


def _fault(database: Database, each: LogTable, min_rating: float | None) -> str:
    cells = {role: f'"{role} cell"' for role in each.roles}
    tests = []
    if each.table.has_header:
        is_header = " AND ".join(
            f"{cells[role]} = {database.bind(each.roles[role].name)}" for role in ("user", "item")
        )
        tests.append((is_header, Drop.REPEATED_HEADER))
    if min_rating is not None and "rating" in cells:
        rating = f"try_cast(replace({cells['rating']}, ',', '.') AS DOUBLE)"
        is_liked = f"{rating} >= {database.bind(min_rating)} AND isfinite({rating})"
        tests.append((f"NOT coalesce({is_liked}, false)", Drop.LOW_RATING))
    if "quantity" in cells:
        amount = cells["quantity"]
        # A text that starts with a digit sorts before ":". This spares most rows the pattern.
        has_sign = f"({amount} NOT BETWEEN '0' AND ':' OR suffix({amount}, '-'))"
        tests.append((f"{has_sign} AND regexp_matches({amount}, '{_NEGATIVE}')", Drop.RETURN))
    if "kind" in cells:
        kind = cells["kind"]
        may_be = f"(contains({kind}, 'ret') OR contains({kind}, 'ref') OR contains({kind}, 'can'))"
        tests.append((f"{may_be} AND regexp_full_match({kind}, '{_RETURN_KIND}')", Drop.RETURN))
    if "label" in cells:
        is_unclicked = f"list_contains({list(NO_CLICK)}, {cells['label']})"
        if "kind" in cells:  # a purchase is an event, whether or not a click led to it
            is_unclicked += f" AND NOT regexp_matches(coalesce({kind}, ''), '{_BUYING_KIND}')"
        tests.append((is_unclicked, Drop.NOT_CLICKED))
    cases = " ".join(f"WHEN {test} THEN {drop}" for test, drop in tests)
    return f"CASE WHEN broken IS NOT NULL THEN broken {cases} END"
