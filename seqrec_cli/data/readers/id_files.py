"""The ids of --drop-users and --drop-items, any of which may be a file of ids."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.attribute_tables import Side, open_attribute_table
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.files import plain_files
from seqrec_cli.data.readers.sheet import load_sheet
from seqrec_cli.data.readers.text import as_text

_FILE_NAME = re.compile(r".*\.(txt|csv|tsv)", re.IGNORECASE)


def dropped_ids(database: Database, choices: Mapping[str, Any]) -> Any:
    """The two choices, with each file replaced by its ids."""
    sides: tuple[Side, ...] = ("user", "item")
    return {
        key: [each for text in choices[key] for each in _ids(database, text, side)]
        for side in sides
        if (key := f"drop_{side}s") in choices
    }


def _ids(database: Database, text: str, side: Side) -> list[str]:
    """A file has an id per line, or is a table whose header names their column."""
    # Path.is_file raises on an id that is too long to be a name.
    if not os.path.isfile(text) and not _FILE_NAME.fullmatch(text):  # noqa: PTH113
        return [text]
    ids = []
    for file in plain_files(database, [Path(text).expanduser()]):
        content = as_text(database, file, None).file.path.read_text(encoding="utf-8")
        lines = [line.strip() for line in content.split("\n") if line.strip()]
        header = {names.simplified(cell) for cell in re.split(r"[,;\t]", "".join(lines[:1]))}
        if len(header) > 1 and header & {"id", *names.usual_names([side])}:
            opened = open_attribute_table(database, [file], side, {})
            sheet = load_sheet(database, opened.files, opened.key, [])
            ids += database.values(f"SELECT id FROM {sheet.relation} WHERE id IS NOT NULL")
        else:
            has_header = bool(header & {"id", *names.usual_names([side])})
            ids += [line.removeprefix('"').removesuffix('"') for line in lines[has_header:]]
    return ids
