"""Item ids as people type them, or keep them in a file."""

import os
import re
from pathlib import Path

from seqrec_cli.cli.stock import meant_ids
from seqrec_cli.data.id_files import cells_of, read_id_file
from seqrec_cli.errors import InputError
from seqrec_cli.serving.ids import IdLookup

_FILE_NAME = re.compile(r"[^,]*(/[^,]*|\.[A-Za-z]{2,7})")


def typed_ids(text: str, known: IdLookup) -> list[str]:
    """Ids separated by commas. One that holds a comma stands alone, or in double quotes."""
    if text in known:
        return [text]
    return _tidied(cells_of(text, ","), known)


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
    file = read_id_file(path, "item", lambda texts: (known.numbers(texts) >= 0).tolist())
    rows = [(item, row) for cell, row in file.rows for item in _tidied([cell], known)]
    return meant_ids(path, file.header, rows, option)


def _tidied(cells: list[str], known: IdLookup) -> list[str]:
    """Spaces around an id are dropped, unless they are part of it."""
    ids = (cell if cell == cell.strip() or cell in known else cell.strip() for cell in cells)
    return [each for each in ids if each]
