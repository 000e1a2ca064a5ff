"""Read tables of items or users into names and coded fields."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from seqrec_cli.data.assemble import Attributes
from seqrec_cli.data.dataset import Field, Texts
from seqrec_cli.data.fields import categorical_field, numeric_field
from seqrec_cli.data.readers import layouts, names
from seqrec_cli.data.readers.attribute_tables import AttributeTable, Side
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.numbers import numbers_of
from seqrec_cli.data.readers.sheet import Sheet, load_sheet
from seqrec_cli.data.readers.table import Column, SourceTable
from seqrec_cli.data.readers.tallies import is_tally
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

_FEWEST_ROWS_TO_JUDGE = 20
_NEARLY_UNIQUE = 0.8  # distinct values per occurrence
_FREE_TEXT = 60  # mean characters per value
# How much a log's column may vary within an item: to be taken unasked, and when asked for.
_MOST_VARIATION, _MOST_VARIATION_IF_NAMED = 0.1, 0.5
_CODE_NAME = re.compile(
    r"(\b|_)(id|ID)$|[a-z](Id|ID|No)$|(?i:code|zip|postal|:token|[_ ](no|nr|num|number)\.?$"
    r"|(category|brand|department|aisle|group|type|vendor|store|shop|seller|parent)id$)"
)
_LIST_NAME = re.compile(r"(tags|genres|categories|keywords|labels|topics|collections)$")
_FORCED_TYPE = re.compile(r"(.+?)(?::(number|category))?")


def name_column(table: SourceTable, key: Column) -> Column | None:
    others = [column for column in table.columns if column != key]
    return next(iter(names.recognised(others, "name")), None)


def read_attributes(
    database: Database,
    opened: AttributeTable,
    side: Side,
    ids: Texts,
    wanted: Sequence[str] | None = None,
) -> Attributes:
    """Names and fields for these ids. With no columns `wanted`, it takes those that suit."""
    table, key, source = opened.files[0], opened.key, opened.source
    if table.has_header and source is None and ids.find(key.name) is not None:
        raise InputError(f"{table.label} has no header. Add one that starts with {side}_id.")
    name = name_column(table, key) if side == "item" else None
    known = layouts.attribute_columns(table)
    forced: dict[str, str | None] = {}
    unused = []
    if wanted is not None:
        columns = []
        for each in [] if list(wanted) == ["none"] else wanted:
            text, kind = _FORCED_TYPE.fullmatch(each or " ").groups()  # type: ignore[union-attr]
            columns.append(
                field_column(table, text) or names.required(table, text, f"--{side}-fields")
            )
            forced[columns[-1].name] = kind
    else:
        columns = known or [column for column in table.columns if column not in (key, name)]
        flaws = [(column, _flaw_of_name(column, opened)) for column in columns]
        unused = [f"{column.name} ({flaw})" for column, flaw in flaws if flaw]
        columns = [column for column, flaw in flaws if not flaw]
    loaded = [*columns, *filter(None, [name, source])]
    sheet = load_sheet(database, opened.files, key, loaded, is_log=source is not None)
    relation = database.register_ids(ids)
    _check_overlap(sheet, relation, ids, key, side)
    if source and name and not _describes(sheet, name, opened, _MOST_VARIATION_IF_NAMED):
        name = None

    fields: dict[str, Field] = {}
    for column in columns:
        title = names.bare(column.name)
        if source and wanted and not _describes(sheet, column, opened, _MOST_VARIATION_IF_NAMED):
            raise InputError(
                f"{column.name!r} of {sheet.label} describes events and not {side}s, so it would "
                f"show the test events to training. Leave it out of --{side}-fields."
            )
        if source and not wanted and not _describes(sheet, column, opened, _MOST_VARIATION, False):
            unused.append(f"{title} (does not describe the {side})")
            continue
        rows = sheet.values(column, cells := sheet.cells(column, relation, len(ids)))
        numbers = _numbers(column, cells, rows, forced.get(column.name))
        if numbers is None and (separator := _list_separator(column, cells)):
            rows = sheet.values(column, cells, separator)
        flaw = _flaw(rows, is_judged=numbers is None and wanted is None and not known)
        if flaw or title in fields:
            unused.append(f"{title} ({flaw or 'a second column of this name'})")
        elif numbers is None:
            fields[title] = categorical_field(title, in_one_spelling(column, rows))
        else:
            fields[title] = numeric_field(title, numbers)
    if unused:
        log.info(
            f"Not used as {side} attributes: {', '.join(unused)}. --{side}-fields chooses columns."
        )
    return Attributes(sheet.names(name, relation, len(ids)), tuple(fields.values()))


def _flaw_of_name(column: Column, opened: AttributeTable) -> str | None:
    if column in opened.event_columns:
        return "describes the event"
    if names.simplified(column.name) in names.usual_names(["name"]):
        return "free text"
    if is_tally(column):
        return "counted from events"
    return None


def _describes(
    sheet: Sheet, column: Column, opened: AttributeTable, limit: float, if_unsure: bool = True
) -> bool:
    """Whether a log's column stays the same for an id. Any other would show held-out events."""
    assert opened.source is not None
    if column in opened.event_columns:
        return False
    variation = sheet.variation(column, opened.source)
    return if_unsure if variation is None else variation <= limit


def _list_separator(column: Column, cells: list[list[str]]) -> str | None:
    """A comma or semicolon, if the column's name or its recurring parts show that it lists."""
    texts = set(chain.from_iterable(cells))
    if any("|" in text or text.startswith("[") for text in texts):
        return None
    for separator in ";,":
        parts = {part.strip() for text in texts for part in text.split(separator)}
        is_plural = _LIST_NAME.search(names.simplified(column.name))
        if any(separator in text for text in texts) and (is_plural or len(parts) < len(texts)):
            return separator
    return None


def field_column(table: SourceTable, field_name: str) -> Column | None:
    """The column that a field is made from."""
    known = replace(table, columns=layouts.attribute_columns(table) or [])
    by_position = field_name.isdecimal()
    found = ([] if by_position else names.named(known, field_name)) or names.named(
        table, field_name
    )
    return found[0] if len(found) == 1 else None


def _check_overlap(sheet: Sheet, relation: str, ids: Texts, key: Column, side: Side) -> None:
    sheet.respell(relation)
    described, example = sheet.database.rows(
        "SELECT count(DISTINCT code), min(id) "
        f"FROM {sheet.relation} LEFT JOIN {relation} USING (id)"
    )[0]
    if example is None:
        raise InputError(f"{sheet.label} lists no {side}s. It needs a row per {side}.")
    if not described:
        raise InputError(
            f"No id in the column {key.name!r} of {sheet.label} is in the log: it has "
            f"{example!r}, and the log has {ids[0]!r}. Ids must match as text, in a column named "
            f"{side}_id."
        )
    log.info(f"{sheet.label} describes {described:,} of {len(ids):,} {side}s, by {key.name}.")


def _numbers(
    column: Column, cells: list[list[str]], rows: list[list[str]], forced: str | None
) -> Array | None:
    """The column as a number per row, or None if it holds categories."""
    is_numeric = forced == "number" or column.name.endswith(":float")
    if forced == "category" or (not is_numeric and _CODE_NAME.search(column.name)):
        return None
    has_lists = any("|" in cell or cell.startswith("[") for row in cells for cell in row)
    is_price = "price" in column.name.lower()
    if has_lists and not (is_numeric or is_price):
        return None
    numbers, unread = numbers_of([row[0] if row else "" for row in rows])
    count = int(np.count_nonzero(np.isfinite(numbers)))
    # Amazon's prices hold ranges and scraps of web pages.
    if not is_numeric and (not count or len(unread) > (count if is_price else max(1, count / 20))):
        return None
    if not is_numeric and unread and count < 3:
        return None
    if unread:
        log.info(
            f"{len(unread):,} values of {column.name} are not numbers and count as missing, "
            f"such as {unread[0][:40]!r}."
        )
    return numbers


def _flaw(rows: list[list[str]], is_judged: bool) -> str | None:
    values = [value for row in rows for value in row]
    if not values:
        return "empty"
    if not is_judged:
        return None
    if sum(map(len, values)) > _FREE_TEXT * len(values):
        return "free text"
    if len(rows) > 1 and all(row == values[:1] for row in rows):
        return "one value"
    if len(values) >= _FEWEST_ROWS_TO_JUDGE and len(set(values)) > _NEARLY_UNIQUE * len(values):
        return "nearly unique"
    return None


def in_one_spelling(
    column: Column, rows: list[list[str]], known: Sequence[str] = ()
) -> list[list[str]]:
    """`ACME` and `Acme.` take the known spelling, or else the commonest. Codes stay as they are."""
    if _CODE_NAME.search(column.name):
        return rows
    usual: dict[str, str] = {}
    spellings = {}
    for value in [
        *known,
        *(value for value, _ in Counter(chain.from_iterable(rows)).most_common()),
    ]:
        plain = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        spellings[value] = usual.setdefault(plain, value)
    merged = [(value, spelt) for value, spelt in spellings.items() if value != spelt]
    if not merged:
        return rows
    log.info(
        f"{len(merged):,} values of {column.name} are other spellings and were merged, such as "
        f"{merged[0][0]!r} with {merged[0][1]!r}."
    )
    return [[spellings[value] for value in row] for row in rows]
