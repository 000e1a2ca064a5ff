"""CSV and its relatives, and files with one user per line."""

import csv
import logging
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.date_patterns import pattern_of
from seqrec_cli.data.readers.names import simplified
from seqrec_cli.data.readers.quotes import READ_OPTIONS, has_multiline_fields, lines_of
from seqrec_cli.data.readers.table import (
    SAMPLE_ROWS,
    TOO_WIDE,
    Column,
    QuoteError,
    SourceTable,
    check_width,
    scan,
)
from seqrec_cli.data.readers.text import Text
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

_SEPARATORS = ("\t", ",", ";", "::", "|")
_MOST_ROWS_ABOVE_HEADER = 50
_SPARE_COLUMNS = 8  # read past the header's, to find the rows whose fields have shifted


@dataclass(frozen=True)
class Expected:
    """What the caller looks for, which is how a header is told from a title."""

    names: Set[str]  # simplified
    is_log: bool = True
    sequences: bool | None = None
    earlier: Mapping[str, Any] = field(default_factory=dict)  # how the dataset's log was read


@dataclass(frozen=True)
class _Sample:
    """A file's first rows, as one separator cuts them."""

    separator: str
    rows: list[list[str]]
    last_lines: list[int]  # of each row
    header: int | None  # the row with most expected names
    matches: int

    @property
    def widths(self) -> Counter[int]:
        return Counter(len(row) for row in self.rows if any(row))

    @property
    def regularity(self) -> float:
        """The share of rows with the commonest number of fields above one."""
        counts = [count for width, count in self.widths.items() if width > 1]
        return max(counts, default=0) / max(self.widths.total(), 1)

    @property
    def is_cut(self) -> bool:
        return 2 * self.widths[1] < self.widths.total()


def open_delimited(
    database: Database, text: Text, expected: Expected, separator: str | None = None
) -> SourceTable:
    lines = text.first_lines(SAMPLE_ROWS)
    sample = _cut(lines, separator, expected) if separator else _best_cut(lines, expected)
    if expected.sequences or (expected.sequences is None and _holds_sequences(sample, expected)):
        return _open_sequences(database, text, sample)
    start, has_header = _table_start(sample, expected)
    if any(map(any, sample.rows[:start])):
        log.info(f"{text.file.label}: the table starts at line {sample.last_lines[start]}.")
    body = sample.rows[start + has_header :]
    width = len(sample.rows[start]) if has_header else sample.widths.most_common(1)[0][0]
    check_width(text.file.label, width)
    columns = [
        Column(
            (has_header and sample.rows[start][place]) or str(place + 1),
            f"c{place}",
            [row[place] for row in body if place < len(row) and row[place]],
        )
        for place in range(width)
    ]
    skipped = [0, *sample.last_lines][start + has_header]
    source = _source(database, text, sample.separator, skipped, width)
    spare = ", ".join(f"c{width + place}" for place in range(_SPARE_COLUMNS))
    broken = f"if(coalesce({spare}) IS NOT NULL, {TOO_WIDE}, NULL)"
    return SourceTable(text.file.label, source, columns, has_header, broken, text.has_spaces)


def _cut(lines: Sequence[str], separator: str, expected: Expected) -> _Sample:
    rows, last_lines = [], []
    # The csv module takes one character as a separator, and fields up to 128 KiB.
    clipped = (line[:100_000].replace(separator, "\x1f") + "\n" for line in lines)
    reader = csv.reader(clipped, delimiter="\x1f")
    try:
        for row in reader:
            rows.append([cell.replace("\x1f", separator).strip() for cell in row])
            last_lines.append(reader.line_num)
    except csv.Error:
        pass  # a runaway quote ends the sample; the full scan reports it
    header, best = None, (0, 0)
    for index, row in enumerate(rows[:_MOST_ROWS_ABOVE_HEADER]):
        matches = sum(simplified(cell) in expected.names for cell in row[:200])
        score = (matches, sum(map(bool, row)) > 1)
        is_data = index > 0 and any(map(_has_digit if matches == 1 else str.isdecimal, row))
        if matches and score > best and not is_data:
            header, best = index, score
    return _Sample(separator, rows, last_lines, header, best[0])


def _best_cut(lines: Sequence[str], expected: Expected) -> _Sample:
    present = [each for each in _SEPARATORS if any(each in line for line in lines)]
    samples = [_cut(lines, separator, expected) for separator in present]
    plausible = [sample for sample in samples if sample.is_cut or sample.matches > 1]
    if not plausible:
        return _cut([line.rstrip() for line in lines], " ", expected)
    return max(plausible, key=lambda sample: (sample.matches, sample.regularity))


def _has_digit(cell: str) -> bool:
    return re.search(r"\d", cell) is not None


def _table_start(sample: _Sample, expected: Expected) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    if sample.header is not None:
        return sample.header, True
    filled = [sum(map(bool, row)) for row in sample.rows]
    start = next((index for index, count in enumerate(filled) if count > 1), 0)
    first, *rest = sample.rows[start:]
    rest = [row for row in rest if len(row) == len(first) and any(row)]
    with_digits = [
        place for place in range(len(first)) if rest and all(_has_digit(row[place]) for row in rest)
    ]
    if not with_digits:
        return start, not expected.is_log
    return start, any(first[place] and not _has_digit(first[place]) for place in with_digits)


def _holds_sequences(sample: _Sample, expected: Expected) -> bool:
    if sample.header is not None:
        return False
    if expected.earlier.get("sequences"):
        return True
    rows = [cells for row in sample.rows if (cells := list(filter(None, row)))]
    if sample.separator == " ":
        lengths = {len(row) for row in rows}
        if lengths == {2}:  # a user and an item on each line, unless the first line names them
            return not _table_start(sample, expected)[1]
        return len(lengths) > 1 and _has_distinct_users(rows)
    return len(sample.widths) > 2 and _has_distinct_users(rows)


def _has_distinct_users(rows: list[list[str]]) -> bool:
    return len({row[0] for row in rows}) == len(rows)


def _open_sequences(database: Database, text: Text, sample: _Sample) -> SourceTable:
    separator = sample.separator
    times = [cell for row in sample.rows[:50] for cell in row if ":" in cell and pattern_of(cell)]
    if times:
        raise InputError(
            f"{text.file.label} holds times, such as {times[0]!r}, so its lines are not a user "
            "and their items. Pass --user-col and --item-col with positions, and no --sequences."
        )
    log.info(f"{text.file.label}: each line is a user's id, then their items, oldest first.")
    line, cut = ("replace(line, '\t', ' ')", " ") if separator in " \t" else ("line", separator)
    source = f"""(
        SELECT trim(ids[1]) AS user_id, unnest(if(len(ids) > 1, ids[2:], [NULL])) AS item_id
        FROM (
            SELECT list_filter(string_split({line}, '{cut}'), lambda id: trim(id) != '') AS ids
            FROM {lines_of(database, text.file.path)}
        ) WHERE len(ids) > 0
    )"""
    columns = [Column("user_id", "user_id"), Column("item_id", "item_id")]
    return SourceTable(text.file.label, source, columns)


def _source(database: Database, text: Text, separator: str, skipped: int, width: int) -> str:
    path = text.file.path
    if skipped > 1:
        # A title may have unpaired quotes. Blanking its lines keeps the line numbers right.
        path = database.new_path()
        with text.file.path.open("rb") as whole, path.open("wb") as copy:
            copy.writelines(b"\n" for _ in islice(whole, skipped))
            shutil.copyfileobj(whole, copy)
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(width + _SPARE_COLUMNS))
    call = (
        f"read_csv({database.bind_path(path)}, {READ_OPTIONS}, skip = {int(skipped == 1)}, "
        f"delim = '{separator}', columns = {{{columns}}}, null_padding = true"
    )
    unquoted = f"{call}, quote = '', escape = '', strict_mode = false)"
    if not text.has_quotes:
        return unquoted
    # Tab-separated files and their like often hold quotes as ordinary characters.
    may_be_ordinary = separator not in ",;" and not text.start.startswith('"')
    try:
        # DuckDB cannot pad short rows in parallel when a quoted field holds a line break.
        is_parallel = not has_multiline_fields(database, text.file.label, path, separator, width)
        quoted = f"""{call}, quote = '"', escape = '"', parallel = {is_parallel})"""
        if may_be_ordinary:
            scan(database, text.file.label, f"SELECT count(c0) FROM {quoted}")
    except QuoteError:
        if may_be_ordinary:
            return unquoted
        raise
    return quoted
