"""Item ids as people type them, or keep them in a file."""

import csv
import io
import os
import re
from pathlib import Path

from seqrec_cli.cli.stock import meant_ids
from seqrec_cli.errors import InputError
from seqrec_cli.serving.ids import IdLookup

_FILE_NAME = re.compile(r"[^,]*(/[^,]*|\.[A-Za-z]{2,7})")
_ID_HEADING = re.compile(
    r"((item|product|article)[ _-]?)?(id|sku|asin|code)|item|stock ?code", re.I
)


def typed_ids(text: str, known: IdLookup) -> list[str]:
    """Ids separated by commas. One that holds a comma stands alone, or in double quotes."""
    if text in known:
        return [text]
    return _tidied([cell for row in _rows(text, ",") for cell in row], known)


def listed_ids(arguments: list[str], known: IdLookup, option: str = "--exclude") -> list[str]:
    """The ids of each argument of --only or --exclude, which is a list of them or a file."""
    ids = []
    for text in arguments:
        # Path.exists raises on a list that is too long to be a name.
        if text not in known and os.path.exists(text):  # noqa: PTH110
            ids += _ids_in_file(Path(text), known, option)
        elif text not in known and _FILE_NAME.fullmatch(text):
            raise InputError(f"{text!r} is neither a file nor an item. Check its spelling.")
        else:
            ids += typed_ids(text, known)
    return ids


def _ids_in_file(path: Path, known: IdLookup, option: str) -> list[str]:
    """An id per line, one line of ids, or a table whose header names their column."""
    text = _text_of(path)
    lines = [line for line in text.split("\n") if line.strip()]
    # A line that is an id is never cut, whatever separators it holds.
    others = [line for line, item in zip(lines, known.numbers(lines), strict=True) if item < 0]
    if not others:
        return lines
    separator = max(",;\t", key=lambda each: sum(each in line for line in others))
    are_cut = set(others)
    rows = [_rows(line, separator)[0] if line in are_cut else [line] for line in lines]
    rows = [row for row in rows if any(cell.strip() for cell in row)]
    for top, row in enumerate(rows[:5]):
        places = [place for place, cell in enumerate(row) if _ID_HEADING.fullmatch(cell.strip())]
        if len(places) == 1 and row[places[0]] not in known:
            cell = slice(places[0], places[0] + 1)
            below = [(item, row) for row in rows[top + 1 :] for item in _tidied(row[cell], known)]
            return meant_ids(path, row, below, option)
    if len(rows) > 1 and any(any(row[1:]) for row in rows):
        raise InputError(
            f"{path} has several columns, and its header does not say which holds the items. "
            "Call that one item_id, or keep one id per line."
        )
    return _tidied([cell for row in rows for cell in row], known)


def _text_of(path: Path) -> str:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file with one item id per line.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _rows(text: str, separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"The list of ids cannot be read: {error}.") from error


def _tidied(cells: list[str], known: IdLookup) -> list[str]:
    """Spaces around an id are dropped, unless they are part of it."""
    ids = (cell if cell == cell.strip() or cell in known else cell.strip() for cell in cells)
    return [each for each in ids if each]
