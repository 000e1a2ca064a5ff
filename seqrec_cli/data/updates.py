"""Events and items that arrive after a dataset was prepared, through the same readers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from seqrec_cli.data.choices import Reading, Source
from seqrec_cli.data.dataset import Dataset, Field, Texts
from seqrec_cli.data.fields import categorical_field, numeric_field
from seqrec_cli.data.readers import attributes
from seqrec_cli.data.readers.columns import MissingColumn
from seqrec_cli.data.readers.database import open_database
from seqrec_cli.data.readers.events import read_log
from seqrec_cli.data.readers.numbers import numbers_of
from seqrec_cli.data.sources.load import inputs_of, logs_of
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Events:
    """One entry per event: user by user in the order of their ids, oldest first."""

    users: list[str]
    items: list[str]
    times: Array | None  # int64 microseconds since 1970 in UTC
    kinds: list[str] | None  # in lower case, as in a dataset's `kind_names`


@dataclass(frozen=True, eq=False)
class NewItems:
    ids: Texts  # in code-point order
    names: Texts | None
    fields: tuple[Field, ...]  # one per field of the dataset, with its values and bins


def read_events(source: Source, **reading: Unpack[Reading]) -> Events:
    with open_database() as database:
        events = read_log(database, logs_of(database, source)[0], reading)
    if events.losses.total:
        log.warning(events.losses.sentence().strip())

    def spelt(texts: Sequence[str], codes: Array) -> list[str]:
        return np.array(texts, dtype=object)[codes].tolist()

    users = np.repeat(np.arange(len(events.user_ids)), np.diff(events.offsets))
    kinds = events.columns.get("kinds")
    return Events(
        spelt(events.user_ids.tolist(), users),
        spelt(events.item_ids.tolist(), events.columns["items"]),
        events.columns.get("times"),
        None if kinds is None else spelt(events.kind_names, kinds),
    )


def read_like(dataset: Dataset, source: Source, **reading: Unpack[Reading]) -> Events:
    """Read the columns that the dataset was prepared from, or else those with the usual names."""
    unused: Any = {"session_col": "none"} | ({} if dataset.kind_names else {"kind_col": "none"})
    given: Any = {key: value for key, value in reading.items() if value is not None}
    earlier: Any = {
        f"{role}_col": name
        for role, name in dataset.summary.get("columns", {}).items()
        if role in ("user", "item", "time", "kind") and not name.isdecimal()
    }
    try:
        return read_events(source, **unused | earlier | given)
    except MissingColumn:
        return read_events(source, **unused | given)


def read_new_items(source: Source, fields: Sequence[Field], **reading: Unpack[Reading]) -> NewItems:
    """Code a table of items as `fields` are coded. Values that they lack are named and skipped."""
    with open_database() as database:
        tables, key = attributes.open_attribute_table(
            database, inputs_of(database, source), "item", reading
        )
        table = tables[0]
        columns = [attributes.field_column(table, field.name) for field in fields]
        absent = [field.name for field, found in zip(fields, columns, strict=True) if not found]
        if fields and len(absent) == len(fields):
            raise InputError(
                f"{table.label} has none of the dataset's attributes: {', '.join(absent)}. "
                f"Its columns are {table.listing()}."
            )
        if absent:
            log.warning(f"{table.label} has no column for: {', '.join(absent)}.")
        name = attributes.name_column(table, key)
        sheet = attributes.load_sheet(database, tables, key, list(filter(None, [*columns, name])))
        listed = f"SELECT DISTINCT id FROM {sheet.relation} WHERE id IS NOT NULL ORDER BY id"
        ids = Texts.of(database.values(listed))
        if not len(ids):
            raise InputError(f"{table.label} lists no items. It needs a row per item.")
        relation = database.register_ids(ids)
        coded = []
        for field, column in zip(fields, columns, strict=True):
            rows: list[list[str]] = [[]] * len(ids)
            if column:
                rows = sheet.values(column, sheet.cells(column, relation, len(ids)))
                if field.bin_edges is None:
                    rows = attributes.in_one_spelling(column, rows, field.values.tolist())
            coded.append(_coded_like(field, rows))
        return NewItems(ids, sheet.names(name, relation, len(ids)), tuple(coded))


def _coded_like(field: Field, rows: list[list[str]]) -> Field:
    if field.bin_edges is None:
        coded = categorical_field(field.name, rows, field.values)
        skipped = sorted({value for row in rows for value in row} - set(field.values.tolist()))
    else:
        numbers, skipped = numbers_of([row[0] if row else "" for row in rows])
        coded = numeric_field(field.name, numbers, field.bin_edges)
    if skipped:
        log.warning(
            f"Skipped {len(skipped):,} values of {field.name} that the dataset does not know: "
            f"{', '.join(map(repr, skipped[:5]))}{', ...' if len(skipped) > 5 else '.'}"
        )
    return coded
