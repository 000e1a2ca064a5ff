"""Which rows hold no event, counted by reason. A log that is mostly misread is refused."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrec_cli.data.choices import RowFilters
from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY
from seqrec_cli.data.filters import Log, Losses
from seqrec_cli.data.ids import all_respelt
from seqrec_cli.data.readers.missing import NULL_SPELLINGS
from seqrec_cli.data.readers.staging import Drop, Raw
from seqrec_cli.data.readers.times import EARLIEST, LATEST, TimeFormat
from seqrec_cli.data.splits import FIRST_DATE, are_dates
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

# Past this share, unreadable rows mean that the file is misread, not that it has a few bad rows.
MOST_UNREADABLE = 0.2
MOST_MISSPELT_TIMES = 0.01

_REASONS = {
    Drop.TOO_WIDE: "more fields than the header",
    Drop.NOT_JSON: "not valid JSON",
    Drop.REPEATED_HEADER: "repeats the header",
    Drop.EMPTY: "no user or item",
    Drop.NO_USER: "no user",
    Drop.NO_ITEM: "no item",
    Drop.LISTED_USER: "user is in --drop-users",
    Drop.LISTED_ITEM: "item is in --drop-items",
    Drop.RETURN: "a return",
    Drop.NOT_CLICKED: "not clicked",
}
_REMEDIES = {
    Drop.TOO_WIDE: "Put quotes around fields that hold the separator.",
    Drop.NOT_JSON: "Save it with one JSON object per line.",
}
_NO_DATE = [(EARLIEST, EARLIEST), (LATEST, LATEST)]
# What programs write for no date, in microseconds: day 0 of spreadsheets and of Unix in any zone,
# the last second of 32-bit Unix time, and the last day of 9999 in seconds, read as milliseconds.
_PLACEHOLDER_DATES = [
    (EARLIEST, -25_000 * MICROSECONDS_PER_DAY),
    (-MICROSECONDS_PER_DAY, MICROSECONDS_PER_DAY),
    ((2**31 - 1) * 10**6, (2**31 - 1) * 10**6),
    (253_402_214_400_000, 253_402_300_800_000),
    (LATEST, LATEST),
]


def judge_rows(raw: Raw, reading: Mapping[str, Any], warns_of_absent: bool) -> None:
    """Make the view `judged`: `raw` with each row's number, and its Drop or NULL as `reason`.

    `guest` is the key of a row's anonymous history, if it is in one.
    """
    database, listed = raw.database, ""
    for role, drop in (("user", Drop.LISTED_USER), ("item", Drop.LISTED_ITEM)):
        if not (texts := reading.get(f"drop_{role}s")):
            continue
        known = database.texts(f"SELECT id FROM {role}s ORDER BY code")
        numbers = all_respelt(texts, known)
        absent = [text for text, number in zip(texts, numbers, strict=True) if number is None]
        if absent and warns_of_absent:
            shown = ", ".join(map(repr, absent[:5]))
            log.warning(f"{len(absent):,} ids of --drop-{role}s are not in the log: {shown}.")
        found = database.bind([known[number] for number in numbers if number is not None])
        listed += f'WHEN "{role}" IN (SELECT unnest({found}::VARCHAR[])) THEN {drop} '
    user = f'coalesce("user", {", ".join(raw.owners)})' if raw.owners else '"user"'
    guest = f"if({user} IS NULL, {raw.guest}, NULL)" if raw.guest else "NULL"
    rows = f"""SELECT raw.rowid AS row, raw.* REPLACE ({user} AS "user"), {guest} AS guest
        FROM raw {raw.joins}"""
    database.run(
        f"""CREATE OR REPLACE VIEW judged AS SELECT *, CASE
            WHEN fault <= {Drop.REPEATED_HEADER} THEN fault
            WHEN "user" IS NULL AND guest IS NULL
                THEN if(item IS NULL, {Drop.EMPTY}, {Drop.NO_USER})
            WHEN item IS NULL THEN {Drop.NO_ITEM}
            {listed} ELSE fault
        END AS reason FROM ({rows})"""
    )


def count_losses(raw: Raw, rows: int, reading: RowFilters, may_be_empty: bool) -> Losses:
    """Count the rows that hold no event, and refuse a log that is mostly misread."""
    losses, reasons = Losses(), dict(_REASONS)
    if (min_rating := reading.get("min_rating")) is not None:
        reasons[Drop.LOW_RATING] = f"{raw.columns.get('rating')} under {min_rating:g} or missing"
    drops = raw.database.rows(
        "SELECT reason, count(*), min(row) + 1 FROM judged WHERE reason IS NOT NULL "
        "GROUP BY ALL ORDER BY 1"
    )
    for drop, count, first_row in drops:
        losses.add(reasons[drop], count, f"row {first_row:,} of the data")
        if drop in _REMEDIES and count > max(1, MOST_UNREADABLE * rows):
            raise InputError(f"Too many rows cannot be read. {losses.sentence()}{_REMEDIES[drop]}")
        if not may_be_empty:
            _check_guess(raw, reading, drop, count, rows)
    is_filtered = any(drop >= Drop.LISTED_USER for drop, *_ in drops)
    # One day's file may well hold only guests, or only views of pages with no item.
    is_quiet = may_be_empty and any(drop in (Drop.NO_USER, Drop.NO_ITEM) for drop, *_ in drops)
    is_quiet = is_quiet or (may_be_empty and bool(reading.get("sql")))
    if losses.total == rows and not is_filtered and not is_quiet:
        raise InputError(
            f"The log has no events. {losses.sentence()}It needs a row per event below its "
            "header, with a user and an item."
        )
    return losses


def _check_guess(raw: Raw, reading: Mapping[str, Any], drop: int, count: int, rows: int) -> None:
    """Refuse a column that was taken by its name, and drops more than such a column would."""
    if drop == Drop.RETURN and "quantity" in raw.columns and count > max(rows / 2, 10):
        role, doubt = "quantity", "a negative may not be a return, as in a stock ledger"
    elif drop == Drop.NOT_CLICKED and count == rows:
        role, doubt = "label", "0 may not mean unclicked"
    else:
        return
    if f"{role}_col" not in reading:
        raise InputError(
            f"{raw.columns[role]!r} would drop {count:,} of {rows:,} rows, so {doubt}. Pass "
            f"--{role}-col none to keep the rows, or name it with --{role}-col to drop them."
        )


def drop_untimed(raw: Raw, events: Log, time_format: TimeFormat, follows_dates: bool) -> None:
    """Where times count from an origin of their own, 0 is a time. Among dates, it is none."""
    times = events.columns["times"]
    has_dates = np.any((times >= FIRST_DATE) & (times < LATEST)) and (
        are_dates(times) or not np.any((times > MICROSECONDS_PER_DAY) & (times < FIRST_DATE))
    )
    spans = _PLACEHOLDER_DATES if has_dates or follows_dates else _NO_DATE
    spans = [*spans, (0, FIRST_DATE)] if follows_dates else spans
    is_timed = np.ones(len(times), np.bool_)
    for first, last in spans:
        is_timed &= (times < first) | (times > last)
    untimed = len(is_timed) - int(np.count_nonzero(is_timed))
    if not untimed:
        return
    is_untimed = " OR ".join(f"t BETWEEN {first} AND {last}" for first, last in spans)
    is_placeholder = r"regexp_matches(time, '^-?[\d.]+$|\b(0000|0001|9999)\b|^N/?A$')"
    is_null = f"time IN {raw.database.bind(list(NULL_SPELLINGS))}"
    is_misspelt = f"t = {LATEST} AND NOT ({is_placeholder} OR {is_null})"
    misspelt, row, text = raw.database.rows(
        f"""SELECT count_if({is_misspelt}), arg_min(row + 1, (time IS NULL, row)),
            coalesce(arg_min(time, row), '')
        FROM (
            SELECT row, time, {time_format.clamped} AS t
            FROM judged WHERE reason IS NULL
        ) WHERE {is_untimed}"""
    )[0]
    example = f"{text[:60]!r} in row {row:,} of the data"
    is_many = untimed > max(1, MOST_UNREADABLE * len(is_timed)) or untimed == len(is_timed)
    if is_many or (misspelt or 0) > max(10, MOST_MISSPELT_TIMES * len(is_timed)):
        raise InputError(
            f"{untimed:,} of {len(is_timed):,} values of {raw.columns['time']!r} are not times, "
            f"such as {example}. Give their spelling with --time-format, such as "
            "'%d.%m.%Y %H:%M', another column with --time-col, or --time-col none for file order."
        )
    events.keep(is_timed, "missing or unreadable time", example)
