"""Which column of a log is the user, the item, the time, and so on."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from seqrec_cli.data.choices import Reading
from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.date_patterns import pattern_of
from seqrec_cli.data.readers.delimited import Expected
from seqrec_cli.data.readers.suggestions import check_one_item_per_row
from seqrec_cli.data.readers.table import Column, SourceTable
from seqrec_cli.errors import InputError

_MAIN_ROLES = ("user", "item", "time", "rating", "session", "kind")
FLAGGED_ROLES = (*_MAIN_ROLES, "order", "quantity", "label")
NO_CLICK = ("0", "0.0", "-1", "-1.0", "false", "no")
LABELS = (*NO_CLICK, "1", "1.0", "true", "yes")
_TIME_NAME = re.compile(r"date|time|stamp|epoch|[_ ](at|ts)$|^day$", re.IGNORECASE)


class MissingColumn(InputError):
    """The table does not look like a log."""


def expected_of(reading: Reading, earlier: Mapping[str, Any] | None = None) -> Expected:
    flags = _flags(reading)
    known = _flags(earlier or {}) | flags
    listed = [part for name in known.values() for part in (name, *name.split(","))]
    given = {names.simplified(name) for name in listed if not name.isdecimal()}
    sequences = reading.get("sequences") or (False if flags.keys() & {"user", "item"} else None)
    if known.get("user", "").isdecimal() and "user" not in flags:
        sequences = False
    usual = names.usual_names(_MAIN_ROLES)
    if flags.get("user", "").isdecimal():
        # A file read by position seldom has a header, so "book" in row 1 is likely an item.
        usual = {name for name in usual if name.endswith("id") or name == "timestamp"}
    return Expected(usual | (given - {"none"}), sequences=sequences, earlier=earlier or {})


def choose_columns(
    table: SourceTable, reading: Mapping[str, Any], earlier: Mapping[str, Any]
) -> dict[str, Column]:
    """The column of each role that the table has.

    Flags come first, then the columns of the dataset's `earlier` log, then the usual names.
    "user 2" and on are the rest of `--user-col A,B`. "other user" and "other item" are second
    columns of ids, which may turn out to be the fuller.
    """
    recalled = {role: name for role, name in _flags(earlier).items() if _has(table, role, name)}
    flags = recalled | _flags(reading)
    chosen: dict[str, Column] = {}
    for role, name in flags.items():
        if role == "user":
            users = [_flagged(table, role, each) for each in _parts(table, role, name)]
            chosen |= {f"user {n}" if n > 1 else role: each for n, each in enumerate(users, 1)}
        elif name.lower() != "none" or role == "item":
            chosen[role] = _flagged(table, role, name)
    needs_rating = reading.get("min_rating") is not None
    for role in (*_MAIN_ROLES, "item name"):
        if role not in flags and (role != "rating" or needs_rating):
            chosen |= _usual(table, role, _free(table, chosen))
    if names.named(table, "text"):
        chosen.pop("item name", None)  # the title of a review
    if "item" not in flags and _names_items(chosen.get("item name")):
        chosen.setdefault("other item" if "item" in chosen else "item", chosen["item name"])
    if reading.get("sql") is None and "user" in chosen:
        check_one_item_per_row(table, chosen["user"], chosen.get("item"))
    needed = ["user", "item", *(["rating"] if needs_rating and not earlier else [])]
    if missing := [role for role in needed if role not in chosen]:
        raise _missing(table, missing)
    if chosen["user"] == chosen["item"]:
        raise InputError("--user-col and --item-col name the same column. Give each its own.")
    time_format = reading.get("time_format") or ("time" in recalled and earlier.get("time_format"))
    _choose_extras(table, chosen, flags, is_ordinal=time_format == "ordinal")
    return chosen


def _flags(reading: Mapping[str, Any]) -> dict[str, str]:
    given = {role: reading.get(f"{role}_col") for role in FLAGGED_ROLES}
    return {role: str(name) for role, name in given.items() if name is not None}


def _parts(table: SourceTable, role: str, name: str) -> list[str]:
    """The columns in `A,B` for users, or in `DATE+TIME`."""
    joint = {"user": ",", "time": "+"}.get(role)
    if joint is None or names.named(table, name):
        return [name]
    return [part.strip() for part in name.split(joint)]


def _has(table: SourceTable, role: str, name: str) -> bool:
    if name.isdecimal() and table.has_header:
        return False
    parts = _parts(table, role, name)
    return name == "none" or all(len(names.named(table, part)) == 1 for part in parts)


def _free(table: SourceTable, chosen: Mapping[str, Column]) -> list[Column]:
    return [column for column in table.columns if column not in chosen.values()]


def _usual(table: SourceTable, role: str, free: list[Column]) -> dict[str, Column]:
    # What a nested event says of itself comes before what its row says.
    nested = [column for column in free if column.alias]
    if role != "user" and names.recognised(nested, role):
        free = nested
    found = _time_columns(table, free) if role == "time" else names.recognised(free, role)
    if role in ("user", "item") and len(found) > 1:
        fullest = max(len(column.examples) for column in found)
        found = [column for column in found if 2 * len(column.examples) >= fullest]
    if len(found) > 1 and role != "item name":
        raise _unsure(table, role, found)
    chosen = {role: found[0]} if found else {}
    if found and role in ("user", "item"):
        rest = [c for c in free if c != found[0] and not names.recognised([c], "session")]
        if others := names.recognised(rest, role):
            chosen[f"other {role}"] = max(others, key=lambda column: len(column.examples))
    return chosen


def _names_items(column: Column | None) -> bool:
    return column is not None and names.simplified(column.name) not in ("title", "description")


def _choose_extras(
    table: SourceTable, chosen: dict[str, Column], flags: Mapping[str, str], is_ordinal: bool
) -> None:
    """Add the roles that order events, group them into orders, or mark a row as no event."""

    def add(role: str, test: Callable[[Column], bool] | None = None) -> None:
        if role not in flags and role not in chosen:
            # One column may both number and group the orders.
            taken = {key: column for key, column in chosen.items() if key != "order"}
            free = sorted(_free(table, taken), key=lambda column: not column.alias)
            found = names.recognised(free, role)
            if found and (test is None or test(found[0])):
                chosen[role] = found[0]

    time = chosen.get("time")
    for role in ("ordinal", "position"):
        if time and "time" in chosen and (is_ordinal or names.recognised([time], role)):
            chosen[role] = chosen.pop("time")
    add("history")
    if "history" in chosen:
        chosen.pop("time", None)  # the events of a listed history have none
    elif flags.get("time", "").lower() != "none":
        if "time" not in chosen:
            add("ordinal", _holds_counts)
        add("position", _holds_counts)
    add("order", _holds_order_ids)
    if "order" not in flags and "order" not in chosen:
        is_shopify = bool(names.named(table, "Lineitem name"))
        numbers = names.named(table, "Name") if is_shopify else []
        if order := next(iter(numbers), chosen.get("ordinal")):
            chosen["order"] = order
    add("quantity")
    add("label", lambda column: column.mostly(lambda text: text.lower() in LABELS))


def _holds_counts(column: Column) -> bool:
    return column.mostly(re.compile(r"#?\d+(\.\d+)?").fullmatch)


def _holds_order_ids(column: Column) -> bool:
    """A bare `invoice` may also be an amount, or say whether one was sent."""
    is_other = re.compile(r"\D*|[01]|\D*[\d,.]*[,.]\d\d\D*").fullmatch
    return names.simplified(column.name) != "invoice" or not column.mostly(is_other)


def _flagged(table: SourceTable, role: str, name: str) -> Column:
    if role == "time" and len(parts := _parts(table, role, name)) == 2:
        return _joined(*(names.required(table, part, "--time-col") for part in parts))
    try:
        return names.required(table, name, f"--{role}-col")
    except InputError as error:
        raise MissingColumn(str(error)) from None


def _time_columns(table: SourceTable, free: list[Column]) -> list[Column]:
    clocks = [column for column in free if column.mostly(_is_clock)]
    free = [column for column in free if column not in clocks]
    found = names.recognised(free, "time")
    # Of event_date and event_timestamp, the second says more.
    stems = [re.sub("(timestamp|datetime|time)$", "", names.simplified(c.name)) for c in found]
    found = [c for c in found if names.simplified(c.name) not in [f"{stem}date" for stem in stems]]
    if not found:
        counters = [*names.recognised(free, "position"), *names.recognised(free, "ordinal")]
        found = [c for c in free if c not in counters and _may_hold_times(table, c)]
        if found and table.has_header:
            raise _unsure(table, "time", found)
    clocks = [column for column in clocks if "time" in column.name.lower() or not table.has_header]
    if len(found) == 1 and clocks and found[0].mostly(_is_bare_date):
        return [_joined(found[0], clock) for clock in clocks]
    if clocks and not found:
        raise _unsure(table, "time", clocks)
    return found


def _joined(day: Column, clock: Column) -> Column:
    return Column(
        f"{day.name}+{clock.name}", f"({day.cleaned} || coalesce(' ' || {clock.cleaned}, ''))"
    )


def _is_clock(text: str) -> bool:
    return re.fullmatch(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?", text) is not None


def _is_bare_date(text: str) -> bool:
    return ":" not in text and pattern_of(f"{text} 00:00") is not None


def _is_unix_time(text: str) -> bool:
    return re.fullmatch(r"([6-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d+)?", text) is not None


def _may_hold_times(table: SourceTable, column: Column) -> bool:
    is_id = re.search(r"(id|no|number|code|phone|asin|isbn)$", names.simplified(column.name))
    is_named = table.has_header and _TIME_NAME.search(column.name)
    return (
        column.mostly(pattern_of)
        or (not is_id and column.mostly(_is_unix_time))
        or bool(is_named and column.mostly(lambda text: text[:1].isdigit()))
    )


def _unsure(table: SourceTable, role: str, found: list[Column]) -> InputError:
    candidates = " or ".join(repr(column.name) for column in found)
    without = "" if role in ("user", "item") else f", or --{role}-col none to do without"
    return InputError(
        f"In {table.label}, the {role} may be {candidates}. Its columns are {table.listing()}. "
        f"Pass --{role}-col with a name or a position{without}."
    )


def _missing(table: SourceTable, roles: list[str]) -> MissingColumn:
    flags = " and ".join(f"--{role}-col" for role in roles)
    if table.has_header:
        return MissingColumn(
            f"{table.label} has no {' or '.join(roles)} column by a usual name, such as "
            f"{roles[0]}{'' if roles[0] == 'rating' else '_id'}. Its columns are "
            f"{table.listing()}. Pass {flags}."
        )
    has_times = any(column.mostly(pattern_of) for column in table.columns)
    other = "" if has_times else ", or --sequences if each line is a user and their items"
    return MissingColumn(
        f"{table.label} has no header. Its columns are {table.listing()}. Pass {flags} with "
        f"positions{other}."
    )
