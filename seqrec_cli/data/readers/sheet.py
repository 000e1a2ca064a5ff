"""A table of items or users, copied into the database and read a column at a time."""

import html
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from seqrec_cli.data.dataset import Texts
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.records import parse_list
from seqrec_cli.data.readers.table import Column, SourceTable, scan
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sheet:
    """An attribute table, copied into the database as `id` and `c0`, `c1` and so on."""

    database: Database
    relation: str
    label: str
    columns: Sequence[Column]
    is_log: bool = False  # it has a row per event, and not per item or user

    def cell(self, column: Column) -> str:
        return f"c{self.columns.index(column)}"

    def cells(self, column: Column, ids: str, count: int) -> list[list[str]]:
        """The column's distinct cells for each id, in file order. A log gives the commonest."""
        rows: list[list[str]] = [[] for _ in range(count)]
        cell = self.cell(column)
        order = "count(*) DESC, min(sheet.rowid)" if self.is_log else "min(sheet.rowid)"
        for code, text in self.database.rows(
            f"SELECT code, {cell} FROM {self.relation} AS sheet JOIN {ids} USING (id) "
            f"WHERE {cell} IS NOT NULL GROUP BY ALL ORDER BY {order}"
        ):
            rows[code].append(text)
        return [row[:1] for row in rows] if self.is_log else rows

    def variation(self, column: Column, source: Column) -> float | None:
        """How much the column differs within an id, from 0 to about 1 for as much as between ids.

        Rows with one `source` count once. None if no id has two, or the column has one value.
        """
        counts = f"""SELECT id, value, count(*) AS n FROM (
            SELECT DISTINCT id, {self.cell(source)}, {self.cell(column)} AS value
            FROM {self.relation} WHERE id IS NOT NULL AND value IS NOT NULL
        ) GROUP BY ALL"""
        within, between = self.database.rows(
            f"""WITH counts AS MATERIALIZED ({counts}) SELECT
            (SELECT sum(total - top) / nullif(sum(total - 1), 0)
                FROM (SELECT sum(n) AS total, max(n) AS top FROM counts GROUP BY id)),
            (SELECT 1 - max(n) / sum(n) FROM (SELECT sum(n) AS n FROM counts GROUP BY value))"""
        )[0]
        return None if within is None or not between else float(within / between)

    def respell(self, ids: str) -> None:
        """Write `7.0` as `7` or the reverse, where `ids` has only that spelling and we lack it."""
        other = r"if(suffix(id, '.0'), id[:-3], id || '.0')"
        self.database.run(
            rf"""UPDATE {self.relation} SET id = {other}
            WHERE regexp_full_match(id, '(0|-?[1-9]\d*)(\.0)?') AND id NOT IN (SELECT id FROM {ids})
            AND {other} IN (SELECT id FROM {ids} EXCEPT SELECT id FROM {self.relation})"""
        )

    def names(self, column: Column | None, ids: str, count: int) -> Texts | None:
        if column is None:
            return None
        rows = self.cells(column, ids, count)
        return Texts.of(_tidy(row[0]) if row else "" for row in rows) if any(rows) else None

    def values(
        self, column: Column, cells: list[list[str]], separator: str = "|"
    ) -> list[list[str]]:
        """Each row's values, with lists and the separator taken apart."""
        separator = " " if column.name.endswith("_seq") else separator

        @cache
        def split(cell: str) -> list[str]:
            listed = parse_list(cell, self.label)
            parts = cell.split(separator) if listed is None else _flattened(listed)
            return [value for part in parts if (value := _tidy(part))]

        return [[value for cell in row for value in split(cell)] for row in cells]


def load_sheet(
    database: Database,
    tables: Sequence[SourceTable],
    key: Column,
    columns: Sequence[Column],
    is_log: bool = False,
) -> Sheet:
    relation = database.new_name()
    places = "".join(f", c{place} VARCHAR" for place in range(len(columns)))
    database.run(f"CREATE TABLE {relation} (id VARCHAR{places})")
    for table in tables:
        if [each.name for each in table.columns] != [each.name for each in tables[0].columns]:
            raise InputError(
                f"{tables[0].label} and {table.label} have different columns. Join them into one "
                "table, or pass one with --items or --users."
            )
        ids = f"if({table.broken} IS NULL, {key.cleaned}, NULL)"
        selected = ", ".join([ids, *(column.cleaned for column in columns)])
        scan(database, table.label, f"INSERT INTO {relation} SELECT {selected} FROM {table.source}")
    skipped, first = database.rows(
        f"SELECT count(*), min(rowid) + 1 FROM {relation} WHERE id IS NULL"
    )[0]
    if skipped and not is_log:
        log.warning(
            f"{tables[0].label}: skipped {skipped:,} rows that have no id, have more fields than "
            f"the header or cannot be parsed. The first is row {first:,} of the data."
        )
    return Sheet(database, relation, tables[0].label, columns, is_log)


def _flattened(values: list[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, list):
            yield from _flattened(value)
        elif value is not None:
            yield str(value)


def _tidy(text: str) -> str:
    if "&" in text:
        text = re.sub(r"&#?\w{1,30};", lambda entity: html.unescape(entity[0]), text)
    return " ".join(unicodedata.normalize("NFC", text).split())
