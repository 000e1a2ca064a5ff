"""SQL that turns a column of times, however they are spelt, into microseconds since 1970."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import duckdb

from seqrec_cli.data.readers.database import Database, first_line
from seqrec_cli.data.readers.date_patterns import pattern_of
from seqrec_cli.data.splits import FIRST_DATE
from seqrec_cli.errors import InputError

EARLIEST, LATEST = -11_676_096_000_000_000, 32_503_680_000_000_000  # the years 1600 and 3000
_MOST_PATTERNS = 24
_ORDERS = ("day-first", "month-first", "year-first")

_NUMBER = "try_cast(time AS DOUBLE)"
# Spellings that DuckDB does not know, and how to rewrite them.
_REWRITES = {
    r"\d{1,3}([,. ]\d{3}){2,}": r"regexp_replace(time, '\D', '', 'g')",
    r"\d{4,},\d+": "replace(time, ',', '.')",
    r".*\bSept\b.*": "replace(time, 'Sept', 'Sep')",
}
_UNITS = {
    "seconds": f"try_cast({_NUMBER} * 1e6 AS BIGINT)",
    "milliseconds": f"try_cast({_NUMBER} * 1e3 AS BIGINT)",
    "microseconds": "try_cast(time AS BIGINT)",
    "nanoseconds": "try_cast(time AS BIGINT) // 1000",
    "spreadsheet": f"try_cast(round(({_NUMBER} - 25569) * 864e5) * 1e3 AS BIGINT)",
}
_UNIX_UNITS = tuple(_UNITS)[:4]
# The numbers that are dates of recent decades, in each spelling.
_DATE_RANGES = {
    "%Y%m%d": (1950e4, 2100e4),
    "%Y%m%d%H%M": (1950e8, 2100e8),
    "%Y%m%d%H%M%S": (1950e10, 2100e10),
    "spreadsheet": (20_000, 80_000),
    **{unit: (1e8 * 1000**place, 42e8 * 1000**place) for place, unit in enumerate(_UNIX_UNITS)},
}
# How many different numbers, such as 0 and 99991231, may stand for no date; and if they are rare.
_MOST_PLACEHOLDERS, _MOST_RARE_PLACEHOLDERS = 3, 10


@dataclass(frozen=True)
class TimeFormat:
    """Expressions over the column `time` of the table `raw`."""

    sql: str  # NULL where the text is not a time
    spelling: str
    finer: str | None = None  # orders the events of one microsecond
    date_order: str | None = None  # day-first or the like, where the column had to show it

    @property
    def clamped(self) -> str:
        """SQL for the time, or EARLIEST or LATEST where there is none."""
        return _clamped(self.sql)


_UNKNOWN = TimeFormat("NULL::BIGINT", "unknown")


class _Numbers(NamedTuple):
    """The finite numbers among the times."""

    found: int
    filled: int  # rows with any time
    rows: int
    low: float
    high: float
    has_fractions: bool


def time_format_of(database: Database, given: str | None, earlier: str | None) -> TimeFormat:
    """Settle the spelling from the whole column. The `earlier` file's is used if it fits."""
    if given is None and earlier not in (None, "ordinal"):
        recalled = time_format_of(database, earlier, None)
        fits = f"count_if({recalled.sql} BETWEEN {FIRST_DATE} AND {LATEST}) > count(time) / 2"
        if database.values(f"SELECT {fits} FROM raw")[0]:
            return recalled
    if given is not None and "%" in given:
        try:
            sql = _parsed(database, [given])
            database.run(f"SELECT {sql} FROM raw LIMIT 1")
        except duckdb.Error as error:
            raise InputError(f"--time-format is not a valid pattern: {first_line(error)}") from None
        return TimeFormat(sql, given)
    if given not in (None, *_ORDERS, *_UNITS):
        raise InputError(
            f"Unknown --time-format {given!r}. Choose from: {', '.join((*_ORDERS, *_UNITS))}, "
            "ordinal; or give a pattern such as '%d.%m.%Y %H:%M'."
        )
    unit = given if given in _UNITS else None
    # Where the first time is a number, one scan usually shows that all are.
    if database.rows(f"FROM (FROM raw LIMIT 1) WHERE {_NUMBER} IS NOT NULL"):
        counted = _numbers_in(database)
        if counted.found == counted.filled:
            return _numeric_format(database, counted, unit, False) or _UNKNOWN
    texts = _unparsed(database, _NUMBER)
    for spelling, rewritten in _REWRITES.items():
        if any(re.fullmatch(spelling, text) for text in texts):
            matching = f"regexp_full_match(time, '{spelling}')"
            database.run(f"UPDATE raw SET time = {rewritten} WHERE {matching}")
            texts = _unparsed(database, _NUMBER)
    dates = _date_format(database, texts, given if given in _ORDERS else None)
    numbers = _numeric_format(database, _numbers_in(database), unit, dates is not None)
    if numbers and dates:
        both = f"{dates.spelling} and {numbers.spelling}"
        return TimeFormat(f"coalesce({dates.sql}, {numbers.sql})", both, None, dates.date_order)
    return numbers or dates or _UNKNOWN


def _unparsed(database: Database, sql: str) -> list[str]:
    """An example of each shape of text for which `sql` gives NULL."""
    texts = f"SELECT time FROM raw WHERE time IS NOT NULL AND {sql} IS NULL LIMIT 20000"
    shape = r"regexp_replace(time, '\d', '0', 'g')"
    return database.values(f"SELECT min(time) FROM ({texts}) GROUP BY {shape} ORDER BY 1")


def _numbers_in(database: Database) -> _Numbers:
    number = f"if(contains(time, ':'), NULL, {_NUMBER})"  # a cast that fails is slow
    return _Numbers(
        *database.rows(
            f"""SELECT count(n), count(time), count(*), min(n), max(n), bool_or(n != floor(n))
        FROM (SELECT time, {number} AS n FROM raw) WHERE n IS NULL OR isfinite(n)"""
        )[0]
    )


def _numeric_format(
    database: Database, numbers: _Numbers, unit: str | None, has_dates: bool
) -> TimeFormat | None:
    count, _, rows, low, high, has_fractions = numbers
    if not count:
        return None
    finer = "try_cast(time AS BIGINT)" if high >= 1e17 else _NUMBER if has_fractions else None
    possible = {
        name: (first, last)
        for name, (first, last) in _DATE_RANGES.items()
        if unit in (None, name) and low <= last and high >= first
    }
    readings = {}
    for name, (first, last) in possible.items():
        sql = _UNITS.get(name) or _parsed(database, [name])
        spelling = {"spreadsheet": "spreadsheet days"}.get(name, f"Unix {name}")
        if name in _UNITS and first <= low and high <= last:
            return TimeFormat(sql, spelling, finer)
        sql = f"if({_NUMBER} BETWEEN {first} AND {last}, {sql}, NULL)"
        readings[spelling if name in _UNITS else name] = sql
    if len(unix := [sql for name, sql in readings.items() if name.startswith("Unix")]) > 1:
        readings["Unix time in mixed units"] = f"coalesce({', '.join(unix)})"
    if spelling := _reading_nearly_all(database, readings, count):
        return TimeFormat(readings[spelling], spelling, finer)
    if has_dates and (2 * count <= rows or low == high):
        return None  # placeholders among dates
    unit = unit or _UNIX_UNITS[sum(high >= size for size in (1e11, 1e14, 1e17))]
    return TimeFormat(_UNITS[unit], f"numbers, as {unit}", finer)


def _reading_nearly_all(database: Database, readings: dict[str, str], count: int) -> str:
    """The spelling that reads most numbers as dates, if it leaves only placeholders; or ""."""
    if not readings:
        return ""
    counts = ", ".join(f"count({sql})" for sql in readings.values())
    read = dict(zip(readings, database.rows(f"SELECT {counts} FROM raw")[0], strict=True))
    best = max(read, key=read.__getitem__)
    if read[best] >= 0.99 * count:
        return best
    others = database.values(
        f"SELECT DISTINCT {_NUMBER} FROM raw WHERE isfinite({_NUMBER}) "
        f"AND {readings[best]} IS NULL LIMIT {_MOST_RARE_PLACEHOLDERS + 1}"
    )
    most = _MOST_RARE_PLACEHOLDERS if read[best] >= 0.95 * count else _MOST_PLACEHOLDERS
    return best if len(others) <= min(most, read[best]) else ""


def _clamped(sql: str) -> str:
    return f"greatest({EARLIEST}, least({LATEST}, coalesce({sql}, {LATEST})))"


def _in_range(sql: str) -> str:
    """The value, or NULL for a year that no log has."""
    return f"nullif(nullif({_clamped(sql)}, {EARLIEST}), {LATEST})"


def _parsed(database: Database, patterns: list[str]) -> str:
    tries = []
    for pattern in patterns:
        # DuckDB cannot read nanoseconds together with a zone.
        text = r"regexp_replace(time, '([.,]\d{6})\d+', '\1')" if "%n" in pattern else "time"
        bound = database.bind(pattern.replace("%n", "%f"))
        tries.append(_in_range(f"epoch_us(try_strptime({text}, {bound}))"))
    return f"coalesce({', '.join([*tries, 'NULL::BIGINT'])})"


def _ordered(patterns: list[str], order: str) -> list[str]:
    """The patterns that can have this order of day, month and year, with it filled in."""
    directives = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}[order]
    if order == "year-first":
        patterns = [pattern for pattern in patterns if "%3" in pattern or "%1" not in pattern]
    return [re.sub(r"(?<=%)[123]", lambda n: directives[int(n[0]) - 1], each) for each in patterns]


def _date_format(database: Database, texts: list[str], order: str | None) -> TimeFormat | None:
    patterns: list[str] = []
    while new := {pattern for text in texts if (pattern := pattern_of(text))} - set(patterns):
        if len(patterns) > _MOST_PATTERNS:
            break
        patterns += sorted(new)
        every = dict.fromkeys(each for way in _ORDERS for each in _ordered(patterns, way))
        texts = _unparsed(database, f"coalesce({_parsed(database, list(every))}, {_NUMBER})")
    if not patterns:
        return None
    if order is None and any("%1" in pattern for pattern in patterns):
        order = _settled_order(database, [each for each in patterns if "%1" in each])
    patterns = _ordered(patterns, order or "day-first")
    has_nanoseconds = any("%n" in pattern for pattern in patterns)
    finer = r"regexp_extract(time, '[.,]\d{6}(\d+)', 1)" if has_nanoseconds else None
    return TimeFormat(_parsed(database, patterns), " or ".join(patterns[:3]), finer, order)


def _settled_order(database: Database, patterns: list[str]) -> str:
    """The order of day, month and year that fits every date. Refuses if none or several do."""
    readings = ", ".join(
        f"{_parsed(database, _ordered(patterns, order))} AS t{index}"
        for index, order in enumerate(_ORDERS)
    )
    failures = ", ".join(f"min(time) FILTER (t{index} IS NULL)" for index in range(len(_ORDERS)))
    *unread, twofold = database.rows(
        f"""SELECT {failures}, min(time) FILTER (t0 != t1 OR t0 != t2 OR t1 != t2)
        FROM (SELECT time, {readings} FROM raw) WHERE coalesce(t0, t1, t2) IS NOT NULL"""
    )[0]
    fitting = [order for order, example in zip(_ORDERS, unread, strict=True) if example is None]
    if not fitting:
        raise InputError(
            f"The times mix two orders: {unread[1]!r} is not month-first, and {unread[0]!r} is "
            "not day-first. Export them in one spelling, such as 2024-01-31."
        )
    if len(fitting) > 1 and twofold is not None:
        raise InputError(
            f"The date {twofold!r} may be {' or '.join(fitting)}, and no other date in the "
            f"column settles which. Pass {' or '.join(f'--time-format {way}' for way in fitting)}."
        )
    return fitting[0]
