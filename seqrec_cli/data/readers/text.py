"""Any text file as UTF-8 with plain line ends, which is what DuckDB reads."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TextIO

from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.files import File
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

LONGEST_LINE = 16 << 20
_BLOCK = 1 << 20
# Any byte string is valid in most other code pages, so a guess among them would be a silent error.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@dataclass(frozen=True)
class Text:
    file: File
    start: str  # about its first megabyte
    has_quotes: bool
    has_spaces: bool  # or any character beyond ASCII, which may be one

    def first_lines(self, count: int) -> list[str]:
        lines = self.start.split("\n", count)
        is_whole = len(lines) <= count and len(self.start) < _BLOCK
        return lines if is_whole or len(lines) == 1 else lines[:-1]


def as_text(
    database: Database, file: File, encoding: str | None, if_not_utf8: str | None = None
) -> Text:
    try:
        if encoding is None:
            try:
                return _decoded(database, file, "utf-8")
            except UnicodeDecodeError as error:
                encoding = if_not_utf8 or _other_encoding(file, error.object)
        return _decoded(database, file, encoding)
    except UnicodeError as error:
        raise _unknown_encoding(file) from error
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or cp1251.") from None


def _other_encoding(file: File, sample: bytes) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(sample, cp_isolation=_ENCODINGS).best()
    if match is None or match.encoding == "cp1252":
        _refuse_mixed_encodings(file)
    if match is None:
        raise _unknown_encoding(file)
    log.info(f"{file.label} is not UTF-8; read as {match.encoding}. --encoding names another.")
    return match.encoding


def _refuse_mixed_encodings(file: File) -> None:
    """Either encoding would garble the other's lines, and make two ids of one."""
    first_lines: dict[bool, int] = {}
    with file.path.open(encoding="utf-8", errors="replace") as lines:
        for number, line in enumerate(iter(partial(lines.readline, LONGEST_LINE), ""), 1):
            if "\0" in line:
                return
            if not line.isascii():
                first_lines.setdefault("\ufffd" not in line, number)
            if len(first_lines) == 2:
                raise InputError(
                    f"{file.label} is not text in one known encoding: line {first_lines[True]:,} "
                    f"is UTF-8 and line {first_lines[False]:,} is not. Save it all as UTF-8, or "
                    "name its encoding with --encoding."
                )


def _unknown_encoding(file: File) -> InputError:
    return InputError(
        f"{file.label} is not text in one known encoding, nor Parquet or a workbook. "
        "If it is text, name its encoding with --encoding, such as cp1251 or shift_jis."
    )


def _decoded(database: Database, file: File, encoding: str) -> Text:
    start, has_quotes, has_spaces = "", False, False
    with file.path.open(encoding=encoding) as text:
        for block in _blocks(file, text):
            start, has_quotes = start or block, has_quotes or '"' in block
            has_spaces = has_spaces or " " in block or not block.isascii()
            if start.count("\0", 0, 400) > min(len(start), 400) // 4:
                raise UnicodeDecodeError(encoding, file.head(_BLOCK), 0, 1, "full of NULs")
        is_clean = encoding == "utf-8" and text.newlines in (None, "\n")
    if not is_clean or start.startswith("\ufeff"):
        path = database.new_path()
        with (
            file.path.open(encoding=encoding) as text,
            path.open("w", encoding="utf-8", newline="") as copy,
        ):
            copy.writelines(block.replace("\ufeff", "") for block in _blocks(file, text))
        file = replace(file, path=path)
    return Text(file, start.removeprefix("\ufeff"), has_quotes, has_spaces)


def _blocks(file: File, text: TextIO) -> Iterator[str]:
    line_length, is_json_array = 0, None
    for block in iter(partial(text.read, _BLOCK), ""):
        if is_json_array is None:  # an array on one line is fine: it is read record by record
            is_json_array = block.lstrip("\ufeff \n").startswith("[")
        first_end = block.find("\n")
        line_length += len(block) if first_end < 0 else first_end
        if line_length > LONGEST_LINE and not is_json_array:
            raise InputError(
                f"{file.label} has a line of over {LONGEST_LINE >> 20} MiB, which is past the "
                "limit. Save it with one record per line."
            )
        if first_end >= 0:
            line_length = len(block) - block.rfind("\n") - 1
        yield block
