"""Files of ids: an id per line, one line of ids, or a table whose header names their column."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from seqrec_cli.errors import InputError

_CODE = "id|code|no|number|key"
_HEADINGS = {
    "item": f"(item|product|article|movie|variant|lineitem)({_CODE}|sku)"
    "|id|sku|skuid|asin|isbn|code|stockcode|item",
    "user": f"(user|customer|client|visitor|member|account)(unique|pseudo)?({_CODE})"
    "|id|uid|user|customer",
}
_LESSER_HEADINGS = {"item": "product", "user": "email|customeremail|username|sessionid"}


@dataclass(frozen=True)
class IdFile:
    header: list[str]  # empty where it has none
    rows: list[tuple[str, list[str]]]  # each id, and the cells of its row


def read_id_file(
    path: Path, side: str, are_known: Callable[[Sequence[str]], Sequence[bool]] | None = None
) -> IdFile:
    """A line that is a known id is never cut, whatever separators it holds."""
    lines = [line for line in _text_of(path, side).split("\n") if line.strip()]
    flags = are_known(lines) if are_known else [False] * len(lines)
    others = [line for line, is_known in zip(lines, flags, strict=True) if not is_known]
    separator = max(",;\t", key=lambda each: sum(each in line for line in others))
    cut = [
        (line, [line] if is_known else cells_of(line, separator))
        for line, is_known in zip(lines, flags, strict=True)
    ]
    rows = [row for _, row in cut if any(map(str.strip, row))]
    whole = [[line] if any(row[1:]) else row for line, row in cut if any(map(str.strip, row))]
    for top, row in enumerate(rows[:5]):
        place = _place_of_ids(row, side)
        if place is not None and not (are_known and are_known([row[place]])[0]):
            below = (rows if len(row) > 1 else whole)[top + 1 :]
            return IdFile(row, [(each[place], each) for each in below if place < len(each)])
    is_wide = [any(row[1:]) for row in rows]
    if are_known is None and not all(is_wide):
        rows = whole  # with no ids to go by, a separator on only some lines is part of an id
    elif len(rows) > 1 and any(is_wide):
        raise InputError(
            f"{path} has several columns, and its header does not say which holds the {side}s. "
            f"Call that one {side}_id, or keep one id per line."
        )
    return IdFile([], [(cell, row) for row in rows for cell in row])


def cells_of(text: str, separator: str) -> list[str]:
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        return [cell for row in reader for cell in row]
    except csv.Error as error:
        raise InputError(f"The list of ids cannot be read: {error}.") from error


def _place_of_ids(row: list[str], side: str) -> int | None:
    """The column that the row, as a header, names for ids."""
    headings = [re.sub(r"[\s_-]", "", cell.lower()) for cell in row]
    for pattern in (f"{side}id", _HEADINGS[side], _LESSER_HEADINGS[side]):
        if places := [n for n, heading in enumerate(headings) if re.fullmatch(pattern, heading)]:
            return places[0] if len(places) == 1 else None
    return None


def _text_of(path: Path, side: str) -> str:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file with one {side} id per line.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"There is no file {str(path)!r}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
