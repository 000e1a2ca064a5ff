"""What every format is opened as: named columns of text, which DuckDB can scan."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb

from seqrec_cli.data.readers.database import Database, first_line
from seqrec_cli.errors import InputError

SAMPLE_ROWS = 1000
MOST_COLUMNS = 2000
TOO_WIDE, NOT_JSON = 0, 1


@dataclass(frozen=True)
class Column:
    name: str  # its position, where the file has no header
    sql: str  # gives its text from the table's source
    examples: Sequence[str] = ()  # its first values that are not empty
    alias: str = ""  # in a column made from a list's elements: the name that tells its role

    def mostly(self, test: Callable[[str], object]) -> bool:
        examples = self.examples[:50]
        return 2 * sum(bool(test(text)) for text in examples) > len(examples)

    @property
    def cleaned(self) -> str:
        """SQL for its text without surrounding spaces, or NULL."""
        return f"nullif(trim({self.sql}), '')"


@dataclass(frozen=True)
class SourceTable:
    label: str
    source: str  # a FROM clause that yields the rows in file order
    columns: Sequence[Column]
    has_header: bool = True
    broken: str = "NULL"  # SQL for TOO_WIDE or NOT_JSON, in a row that could not be parsed
    has_spaces: bool = True  # False where no cell needs trimming

    def __post_init__(self) -> None:
        check_width(self.label, len(self.columns))

    def listing(self) -> str:
        """The columns, as a message shows them."""
        shown = [
            repr(column.name)
            if self.has_header
            else f"{column.name} ({next(iter(column.examples), '')[:30]})"
            for column in self.columns[:40]
        ]
        return ", ".join(shown) + (", ..." if len(self.columns) > len(shown) else "")


class QuoteError(InputError):
    """Quotes and separators do not add up, so nothing after the line can be trusted."""

    def __init__(self, label: str, line: int) -> None:
        super().__init__(
            f"{label} has a stray quote or stray separators at line {line}. Put any field that "
            'holds either in quotes, and write each " inside it as "".'
        )


def quoted(name: str) -> str:
    """A name as SQL writes one."""
    return '"' + name.replace('"', '""') + '"'


def check_width(label: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{label} has over {MOST_COLUMNS:,} columns, which is past the limit. "
            "Save it with a row per event, item or user."
        )


def unreadable(label: str, error: BaseException) -> InputError:
    return InputError(f"{label} cannot be read ({first_line(error)}). Export it again.")


def scan(database: Database, label: str, sql: str) -> None:
    """Run a statement that reads a table, and say what is wrong with the table if it fails."""
    try:
        database.run(sql)
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        if isinstance(error, duckdb.IOException) and str(database.spill) in str(error):
            raise  # the scratch disk is at fault, and not the table
        if line := re.search(r"CSV Error on Line: (\d+)", str(error)):
            raise QuoteError(label, int(line[1])) from error
        raise unreadable(label, error) from error
