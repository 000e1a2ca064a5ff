"""Events and items that arrive after a dataset was prepared, through the same readers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from seqrec_cli.data.choices import Reading, RowFilters, Source, checked
from seqrec_cli.data.dataset import Dataset, Field, Texts
from seqrec_cli.data.fields import categorical_field, numeric_field
from seqrec_cli.data.filters import Log, apply_filters
from seqrec_cli.data.ids import all_respelt
from seqrec_cli.data.ragged import owners_of, ranges
from seqrec_cli.data.readers import attributes, names
from seqrec_cli.data.readers.attribute_tables import open_attribute_table
from seqrec_cli.data.readers.columns import FLAGGED_ROLES, expected_of
from seqrec_cli.data.readers.database import Database, open_database
from seqrec_cli.data.readers.events import read_log
from seqrec_cli.data.readers.formats import Input, open_tables
from seqrec_cli.data.readers.missing import NULL_SPELLINGS
from seqrec_cli.data.readers.numbers import numbers_of
from seqrec_cli.data.readers.query import QueryDoesNotFit, run_query
from seqrec_cli.data.readers.sheet import load_sheet
from seqrec_cli.data.sources.load import inputs_of, logs_of
from seqrec_cli.data.splits import TRAIN
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

# These bind a later file. Columns and spellings are only recalled where they fit it.
_BINDING = (RowFilters.__annotations__.keys() - Reading.__annotations__.keys()) | {
    "missing_ids",
    "sql",
}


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


def read_like(dataset: Dataset, source: Source, **reading: Unpack[Reading]) -> Events:
    """The events of known people in a later file, read and filtered as the dataset's log was."""
    dataset = replace(dataset, reading=dataset.reading or _reading_of_format_1(dataset))
    binding: Any = {key: value for key, value in dataset.reading.items() if key in _BINDING}
    choices: Any = binding | checked(reading)
    with open_database() as database:
        logs, bundle = logs_of(database, source)
        if choices.get("sql"):
            logs = _queried(database, logs, [*bundle.items, *bundle.users], choices, dataset)
        events = read_log(database, {TRAIN: logs}, choices, dataset)
    if "min_rating" in choices and "rating" not in events.columns_used:
        log.warning("The events have no ratings, so the dataset's --min-rating drops none.")
    if "times" not in events.columns:
        choices.pop("since", None)
    if events.anonymous is not None:
        events.keep(np.repeat(~events.anonymous, np.diff(events.offsets)), "no user")
    apply_filters(events, choices)
    user_ids, users = _as_known(events.user_ids, dataset.user_ids)
    item_ids, items = _as_known(events.item_ids, dataset.item_ids)
    if choices.get("drop_repeats"):
        events.keep(~_is_owned(events, users, items, dataset), "the user already had the item")
    if events.losses.total:
        log.warning(events.losses.sentence().strip())

    # A new spelling may sort elsewhere, or join two spellings of one user.
    owners = owners_of(np.diff(events.offsets))
    ranks = np.unique(user_ids, return_inverse=True)[1][owners]
    order = np.lexsort([events.columns.get("times", ranks), ranks])
    columns = {name: column[order] for name, column in events.columns.items()}
    has_kinds = "kinds" in columns and bool(dataset.kind_names)
    return Events(
        user_ids[owners[order]].tolist(),
        item_ids[columns["items"]].tolist(),
        columns.get("times"),
        np.array(events.kind_names, object)[columns["kinds"]].tolist() if has_kinds else None,
    )


def _reading_of_format_1(dataset: Dataset) -> dict[str, Any]:
    """Such a dataset recorded only its columns."""
    columns = {"session": "none", "kind": "none"} if not dataset.kind_names else {"session": "none"}
    return {
        f"{role}_col": name for role, name in (dataset.summary.get("columns", {}) | columns).items()
    }


def _queried(
    database: Database, logs: Sequence[Input], others: list[Input], choices: Any, dataset: Dataset
) -> Sequence[Input]:
    """The result of the dataset's query; or the logs, if they hold nothing but plain events."""
    try:
        return [
            run_query(database, [*logs, *others], choices, dataset.reading.get("sql_tables"))[0]
        ]
    except QueryDoesNotFit as error:
        expected = expected_of(choices, dataset.reading)
        usual = expected.names | names.usual_names(FLAGGED_ROLES)
        tables = [each for file in logs for each in open_tables(database, file, expected, choices)]
        if all(
            names.simplified(c.name) in usual for table in tables for c in table.columns
        ) and all(
            names.recognised(table.columns, role) for table in tables for role in ("user", "item")
        ):
            return logs
        raise InputError(
            f"The dataset was prepared with a query, which these files do not fit. {error} Give "
            "files like the first, or one with only user_id, item_id and timestamp."
        ) from error


def _as_known(ids: Texts, known: Texts) -> tuple[Array, Array]:
    """Each id as the dataset spells it, and its number there or -1."""
    texts = np.array(ids.tolist(), object)
    found = all_respelt(texts.tolist(), known)
    numbers = np.array([-1 if number is None else number for number in found], np.int64)
    texts[numbers >= 0] = known.take(numbers[numbers >= 0])
    return texts, numbers


def _is_owned(events: Log, users: Array, items: Array, dataset: Dataset) -> Array:
    """Per event: whether the dataset has its user with its item."""
    known = users[users >= 0]
    starts, ends = dataset.offsets[known], dataset.offsets[known + 1]
    owned = (np.repeat(known, ends - starts) << 32) | dataset.items[ranges(starts, ends)]
    pairs = (np.repeat(users, np.diff(events.offsets)) << 32) | items[events.columns["items"]]
    return np.isin(pairs, owned)


def read_new_items(source: Source, fields: Sequence[Field], **reading: Unpack[Reading]) -> NewItems:
    """Code a table of items as `fields` are coded. Values that they lack are named and skipped."""
    with open_database() as database:
        opened = open_attribute_table(database, inputs_of(database, source), "item", reading)
        table, key = opened.files[0], opened.key
        columns = [attributes.field_column(table, field.name) for field in fields]
        absent = [field.name for field, found in zip(fields, columns, strict=True) if not found]
        if fields and len(absent) == len(fields):
            raise InputError(
                f"{table.label} has none of the dataset's attributes: {', '.join(absent)}. "
                f"Its columns are {table.listing()}."
            )
        if key in columns:
            raise InputError(f"{table.label} has no column of ids. Add one called item_id.")
        if absent:
            log.warning(f"{table.label} has no column for: {', '.join(absent)}.")
        name = attributes.name_column(table, key)
        loaded = list(filter(None, [*columns, name]))
        sheet = load_sheet(database, opened.files, key, loaded, is_log=opened.source is not None)
        listed = f"SELECT DISTINCT id FROM {sheet.relation} WHERE id IS NOT NULL ORDER BY id"
        ids = Texts.of(each for each in database.values(listed) if each not in NULL_SPELLINGS)
        if not len(ids):
            raise InputError(f"{table.label} lists no items. It needs a row per item.")
        relation = database.register_ids(ids)
        coded = []
        for field, column in zip(fields, columns, strict=True):
            rows: list[list[str]] = [[]] * len(ids)
            if column:
                cells = sheet.cells(column, relation, len(ids))
                rows = sheet.values(column, cells, _separator(field, cells))
                if field.bin_edges is None:
                    rows = attributes.in_one_spelling(column, rows, field.values.tolist())
            coded.append(_coded_like(field, rows))
        return NewItems(ids, sheet.names(name, relation, len(ids)), tuple(coded))


def _separator(field: Field, cells: list[list[str]]) -> str:
    """What separates values in these cells: the first mark that none of the field's values has."""
    texts, known = "".join(cell for row in cells for cell in row), "".join(field.values.tolist())
    marks = "|;," if field.bin_edges is None else "|"
    return next((mark for mark in marks if mark in texts and mark not in known), "|")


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
