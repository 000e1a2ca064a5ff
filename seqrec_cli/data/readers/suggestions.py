"""Refusals of layouts that have no reader, each with the query that reads it."""

import re
import shlex
from collections.abc import Sequence

import duckdb

from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.table import Column, SourceTable, quoted
from seqrec_cli.errors import InputError

_NUMBERED = re.compile(
    r"(.*(?:item|product|sku|article)[\W_]*(?:id|sku|code|name|no)?[\W_]*)\d{1,3}", re.IGNORECASE
)


def check_one_item_per_row(table: SourceTable, user: Column, item: Column | None) -> None:
    """Refuse items that are spread over numbered columns, or that share a cell."""
    candidates = table.columns if item is None else [item]
    stem = next((found[1] for c in candidates if (found := _NUMBERED.fullmatch(c.name))), None)
    spread = [c for c in table.columns if (n := _NUMBERED.fullmatch(c.name)) and n[1] == stem]
    if len(spread) > 1:
        items = f"unnest([{', '.join(f'{_name(c.name)}::VARCHAR' for c in spread)}])"
        for key in ("sku", "product_id"):  # WooCommerce packs `name:Mug|sku:K2` into each cell
            if spread[0].mostly(re.compile(rf"(^|\|){key}:[^|]").search):
                items = f"regexp_extract({items}, '{key}:([^|]*)', 1)"
                break
        cause = f"has several items a row, in {spread[0].name!r} to {spread[-1].name!r}"
        raise _refusal(table, cause, user, items)
    if item is not None and (separator := _separator_of_ids(item)):
        items = f"unnest(string_split({_column(table, item)}, '{separator}'))"
        raise _refusal(table, f"has several items in each cell of {item.name!r}", user, items)


def _separator_of_ids(column: Column) -> str | None:
    """What separates the parts, if cells hold varying numbers of parts that all look alike."""
    for separator in ",;| ":
        cells = [text.split(separator) for text in column.examples[:50]]
        shapes = {re.sub(r"\d+", "0", part.strip()) for parts in cells for part in parts}
        lengths = [len(parts) for parts in cells]
        is_mostly_lists = 2 * sum(length > 1 for length in lengths) > len(lengths)
        if is_mostly_lists and len(set(lengths)) > 1 and len(shapes) == 1 and "0" in shapes.pop():
            return separator
    return None


def _refusal(table: SourceTable, cause: str, user: Column, items: str) -> InputError:
    kept = "*" if table.has_header else f"{_column(table, user)} AS user_id"
    if clashing := [c.name for c in table.columns if names.simplified(c.name) == "itemid"]:
        kept += f" EXCLUDE ({', '.join(_name(names.bare(name)) for name in clashing)})"
    flags = "--item-col" if table.has_header else "the column flags"
    query = f"SELECT {kept}, {items} AS item_id FROM log"
    return InputError(f"{table.label} {cause}. In place of {flags}, pass: {_flag(query)}")


def check_needs_no_join(tables: Sequence[tuple[str, SourceTable]]) -> None:
    """Refuse named tables of which one has the users and others the items, under a shared key."""

    def having(role: str, lacking: str) -> list[tuple[str, SourceTable]]:
        return [
            (name, table)
            for name, table in tables
            if names.recognised(table.columns, role)
            and not names.recognised(table.columns, lacking)
        ]

    for name, orders in having("user", "item"):
        lines = having("item", "user")
        own = {column.name for column in orders.columns}
        shared = [column for _, table in lines for column in table.columns if column.name in own]
        keys = names.recognised(shared, "order") or [
            column for column in shared if names.simplified(column.name).endswith("id")
        ]
        if not keys:
            continue
        lines = [each for each in lines if names.named(each[1], keys[0].name)]
        items = " UNION ALL BY NAME ".join(f"FROM {_name(each)}" for each, _ in lines)
        items = f"({items})" if len(lines) > 1 else _name(lines[0][0])
        query = f"SELECT * FROM {items} JOIN {_name(name)} USING ({_name(keys[0].name)})"
        raise InputError(
            f"The users are in {orders.label} and the items in {lines[0][1].label}. To join them, "
            f"pass: {_flag(query)}"
        )


def _column(table: SourceTable, column: Column) -> str:
    return _name(column.name) if table.has_header else f"#{column.name}"


def _name(name: str) -> str:
    with duckdb.connect() as connection:
        keywords = connection.execute("SELECT keyword_name FROM duckdb_keywords()").fetchall()
    is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and (name.lower(),) not in keywords
    return name if is_plain else quoted(name)


def _flag(query: str) -> str:
    """The flag as it is typed in a shell."""
    return "--sql " + (shlex.quote(query) if re.search(r'["$`\\!]', query) else f'"{query}"')
