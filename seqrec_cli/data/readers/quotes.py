"""Find the stray quotes that would make DuckDB read several rows as one field, without a word."""

import re
from pathlib import Path

import numpy as np

from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.table import QuoteError
from seqrec_cli.data.readers.text import LONGEST_LINE

# With a buffer no longer than a line, DuckDB misses a quote that stays open across two buffers.
READ_OPTIONS = (
    "auto_detect = false, header = false, compression = 'none', hive_partitioning = false, "
    f"new_line = '\\n', max_line_size = {LONGEST_LINE}, buffer_size = {2 * LONGEST_LINE}"
)

_INSIDE = '(?:[^"]|"")*+'


def lines_of(database: Database, path: Path) -> str:
    """A FROM clause with the one column `line`."""
    return (
        f"read_csv({database.bind_path(path)}, {READ_OPTIONS}, delim = '\x01\x02\x03', "
        "quote = '', columns = {line: 'VARCHAR'})"
    )


def has_multiline_fields(
    database: Database, label: str, path: Path, separator: str, width: int
) -> bool:
    """Raises if a quote is never closed, or if most such fields start and end in whole rows."""
    if not _has_odd_line(path):
        return False
    cut, letter = re.escape(separator), re.escape(separator[0])
    paired = f'(?: ?"(?:[^"]|"")*" *|[^"{letter}]*)'
    unpaired = database.batches(
        f"""SELECT line FROM {lines_of(database, path)} WHERE contains(line, '"')
        AND NOT regexp_full_match(line, {database.bind(f"{paired}(?:{cut}{paired})*")})"""
    )
    field = f'(?> ?"{_INSIDE}"[^{letter}]*|(?! ?")[^{letter}]*)'
    opens = re.compile(f'(?:{field}{cut})*+ ?"{_INSIDE}')
    closes = re.compile(f'{_INSIDE}"')
    # In prose a space follows a comma or a semicolon, and between fields seldom.
    boundary = re.compile(f"{cut}(?! )" if separator in ",;" else cut)

    def is_whole_row(line: str) -> bool:
        return len(boundary.findall(re.sub(f'"{_INSIDE}"', "", line))) == width - 1

    opener, fields, strays = None, 0, []
    for batch in unpaired:
        for line in batch["line"].to_pylist():
            if opener is None:
                opener = line if opens.fullmatch(line) else None
            elif closing := closes.match(line):
                fields += 1
                if is_whole_row(opener) and is_whole_row(line):
                    strays.append(opener)
                opener = line if opens.fullmatch("x" + line[closing.end() :]) else None
    if opener is not None or (strays and 2 * len(strays) >= fields):
        raise QuoteError(label, _line_number(path, strays[0] if opener is None else opener))
    return fields > 0


def _has_odd_line(path: Path) -> bool:
    """Whether a line has an odd number of quotes."""
    with path.open("rb") as file:
        while block := file.read(1 << 18) + file.readline():
            text = np.frombuffer(block, np.uint8)
            starts = np.append(0, np.flatnonzero(text == ord("\n")))
            if np.bitwise_xor.reduceat((text == ord('"')).view(np.uint8), starts).any():
                return True
    return False


def _line_number(path: Path, wanted: str) -> int:
    with path.open(encoding="utf-8") as lines:
        return next((n for n, line in enumerate(lines, 1) if line.rstrip("\n") == wanted), 1)
