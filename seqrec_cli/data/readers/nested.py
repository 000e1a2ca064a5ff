"""A row per item, from a table whose rows hold lists of items or of events."""

import re
from dataclasses import replace
from typing import Any

from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.records import example_of, examples_by_key, parse_list, pointer
from seqrec_cli.data.readers.table import Column, SourceTable, scan

_LIST_ENDING = re.compile(r"(list|seq|sequence|s)$")
_LISTS_OF_ITEMS = ("history", "sequence", "basket", "cart", "lineitems")


def unnested(database: Database, table: SourceTable, item_name: str | None) -> SourceTable:
    """The table with its list of items opened, if it has one and no plain column of items.

    Lists of the same lengths, such as times, are opened beside it.
    """
    if not _items(table, item_name, is_top=True) or item_name:
        table = replace(table, columns=[_resampled(database, table, c) for c in table.columns])
    lists = {
        place: examples
        for place, column in enumerate(table.columns)
        if (examples := _listed_examples(column, table.label))
    }
    plain = [column for place, column in enumerate(table.columns) if place not in lists]
    if not lists or _items(replace(table, columns=plain), item_name, is_top=True):
        return table
    opened = {
        place: _element_columns(database, table.columns[place], f"element{place}", examples)
        for place, examples in lists.items()
    }
    holders = [p for p in lists if item_name and table.columns[p] in names.named(table, item_name)]
    for place in holders:
        # The flag names the list, so it stands for the items in it.
        for item in (names.recognised(opened[place], "item") or opened[place])[:1]:
            opened[place][opened[place].index(item)] = replace(item, name=table.columns[place].name)
    holders = holders or [p for p in lists if _items(replace(table, columns=opened[p]), item_name)]
    if len(holders) != 1:
        return table
    lengths = list(map(len, lists[holders[0]]))
    beside = [place for place in lists if list(map(len, lists[place])) == lengths]
    elements = ", ".join(
        f"unnest({_as_list(table.columns[place])}) AS element{place}" for place in beside
    )
    columns = [
        each
        for place, column in enumerate(table.columns)
        for each in (opened[place] if place in beside else [column])
    ]
    return replace(table, source=f"(SELECT *, {elements} FROM {table.source})", columns=columns)


def _resampled(database: Database, table: SourceTable, column: Column) -> Column:
    """The column with examples from further down, if its first lists are all empty."""
    if set(column.examples) != {"[]"}:
        return column
    filled = f"SELECT {column.sql} AS cell FROM {table.source} WHERE cell != '[]' LIMIT 50"
    scan(database, table.label, f"CREATE OR REPLACE TABLE filled AS {filled}")
    return replace(column, examples=database.values("FROM filled"))


def _items(table: SourceTable, item_name: str | None, is_top: bool = False) -> list[Column]:
    if item_name is None:
        return names.recognised(table.columns, "item")
    return [] if item_name.isdecimal() and not is_top else names.named(table, item_name)


def _is_spaced(column: Column) -> bool:
    return column.name.endswith(":token_seq")


def _listed_examples(column: Column, label: str) -> list[list[Any]]:
    """The column's first lists that are not empty, if it holds lists."""
    texts = [text for text in column.examples if text != "[]"][:50]
    if _is_spaced(column):
        return [text.split() for text in texts]
    lists = [parsed for text in texts if (parsed := parse_list(text, label))]
    return lists if 2 * len(lists) > len(texts) else []


def _as_list(column: Column) -> str:
    """SQL for the elements as text. An empty list gives one NULL, so that its row is counted."""
    text = column.cleaned
    if _is_spaced(column):
        return f"coalesce(regexp_split_to_array({text}, ' +'), [NULL])"
    # The cast reads the lists that pandas writes, whose quotes are not JSON's.
    listed = f"if(json_valid({text}), try({text} ->> '$[*]'), try_cast({text} AS VARCHAR[]))"
    return f"if(starts_with({text}, '['), coalesce(nullif({listed}, []), [NULL]), [{text}])"


def _element_columns(
    database: Database, column: Column, element: str, lists: list[list[Any]]
) -> list[Column]:
    values = [value for each in lists for value in each[:50]]
    whole = names.simplified(column.name.rpartition(".")[2])
    singular = "item" if whole in _LISTS_OF_ITEMS else _LIST_ENDING.sub("", whole)
    if not any(isinstance(value, dict) for value in values):
        texts = [text for value in values for text in example_of(value)]
        # Whole ids become floats wherever pandas meets a missing one.
        is_float = any(isinstance(value, float) for value in values)
        sql = rf"regexp_replace({element}, '\.0$', '')" if is_float else element
        return [Column(column.name, sql, texts, singular)]
    columns = [
        Column(
            ".".join([column.name, *keys]),
            f"try({element} ->> {database.bind(pointer(keys))})",
            texts,
            ".".join(keys),
        )
        for keys, texts in examples_by_key(values).items()
    ]
    # In `items` the key `id` is an item's id, and in `events` the key `type` is an event's type.
    vague = ("type", "name") if names.recognised(columns, "item") else ("type", "name", "id")
    return [
        replace(each, alias=f"{singular}_{each.alias}") if each.alias in vague else each
        for each in columns
    ]
