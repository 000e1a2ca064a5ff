"""The sheets of a workbook, as files of comma-separated text."""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.files import DAMAGE, File, check_expansion
from seqrec_cli.data.readers.table import unreadable
from seqrec_cli.errors import InputError, unknown

MOST_CELLS = 50_000_000
_BYTES_PER_CELL = 32


def sheets_as_csv(
    database: Database, file: File, wanted: str | None, preferred: str | None = None
) -> list[File]:
    """The wanted sheet, or else the preferred one, or else each visible sheet that has cells.

    The reader fills a grid out to the furthest cell, and aborts its process if that does not fit
    in memory. So it runs in a process of its own, with a limit.
    """
    try:
        size = _checked_size(file)
    except DAMAGE as error:
        raise unreadable(file.label, error) from error
    job = {
        "path": str(file.path),
        "output": str(database.new_path()),
        "sheet": wanted or preferred,
        "most_cells": MOST_CELLS,
        "most_bytes": MOST_CELLS * _BYTES_PER_CELL + 30 * size + (1 << 30),
    }
    # With -P, no module in the script's folder can hide one of Python's own.
    command = [sys.executable, "-P", str(Path(__file__).with_name("export_sheets.py"))]
    done = subprocess.run(command, input=json.dumps(job).encode(), capture_output=True)
    if done.returncode < 0:
        raise _too_large(file)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise unreadable(file.label, ValueError(last_line))
    result = json.loads(done.stdout)
    if result["is_too_large"]:
        raise _too_large(file)
    if wanted is not None and wanted not in result["names"]:
        raise unknown("sheet", wanted, result["names"])
    return [
        replace(file, path=Path(path), label=f"sheet {name!r} of {file.label}")
        for name, path in result["paths"].items()
    ]


def _checked_size(file: File) -> int:
    """The unpacked size."""
    if not zipfile.is_zipfile(file.path):
        return file.path.stat().st_size
    with zipfile.ZipFile(file.path) as parts:
        expanded = sum(part.file_size for part in parts.infolist())
    check_expansion(file.label, expanded, file.path.stat().st_size)
    return expanded


def _too_large(file: File) -> InputError:
    return InputError(
        f"{file.label} has a sheet that spans over {MOST_CELLS:,} cells or does not fit in memory, "
        "which is past the limit. Delete stray cells, or save it as CSV."
    )
