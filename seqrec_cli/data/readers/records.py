"""JSON lines, JSON arrays, and the Python literals of Amazon's 2014 metadata."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.names import ROLES, simplified
from seqrec_cli.data.readers.table import (
    MOST_COLUMNS,
    NOT_JSON,
    SAMPLE_ROWS,
    Column,
    SourceTable,
    check_width,
    unreadable,
)
from seqrec_cli.data.readers.text import LONGEST_LINE, Text
from seqrec_cli.errors import InputError

DEEPEST_NESTING = 64
LONGEST_LITERAL = 1 << 20  # Python's parser needs a hundred times a line's size
_MOST_NESTED_KEYS = 100
_SURE_USERS = {"user"}.union(*ROLES["user"][:3])


def holds_records(text: Text) -> bool:
    return re.match(r"""\{\s*["'}]|\[\s*[\[{\]]""", _first_record(text)) is not None


def _first_record(text: Text) -> str:
    return re.sub(r"\A(\s*(#|//|```).*\n){0,20}\s*", "", text.start)


def open_records(database: Database, text: Text, needs_rare_keys: bool) -> SourceTable:
    label, path, start = text.file.label, text.file.path, _first_record(text)
    if re.match(rf"(\[\s*){{{DEEPEST_NESTING + 1}}}", start):
        raise _too_deep(label)  # before DuckDB tries to hold it as one record
    if start.startswith("{'"):
        path = _json_lines(database, _literals(text))
    elif text.file.name.lower().endswith("item2attributes.json"):
        path = _json_lines(database, _attribute_lists(text))
    # Only in a file of whole lines can the records after a broken one be trusted.
    is_lines = path != text.file.path or re.match(r"\{.*\S", start) is not None
    layout = "'newline_delimited', ignore_errors = true" if is_lines else "'auto'"
    source = (
        f"read_json_objects({database.bind_path(path)}, compression = 'uncompressed', "
        f"hive_partitioning = false, maximum_object_size = {LONGEST_LINE}, format = {layout})"
    )
    try:
        sample = database.values(f"SELECT json FROM {source} LIMIT {SAMPLE_ROWS}")
        every_key = (
            f"SELECT DISTINCT unnest(json_keys(json)) FROM {source} LIMIT {MOST_COLUMNS + 1}"
        )
        examples = examples_by_key(parse_json(line, label) for line in filter(None, sample))
        # Records from before a visitor signs in may have no key for the user.
        has_user = any(simplified("".join(keys)) in _SURE_USERS for keys in examples)
        all_keys = database.values(every_key) if needs_rare_keys or not has_user else []
    except duckdb.InvalidInputException as error:
        raise unreadable(label, error) from error
    for key in sorted(set(all_keys) - {keys[0] for keys in examples}):
        examples[key,] = []
    check_width(label, len(examples))
    if not examples:
        raise InputError(f"{label} holds no JSON records. Save it with one object per line.")
    columns = [
        Column(".".join(keys), f"(json ->> {database.bind(pointer(keys))})", values)
        for keys, values in examples.items()
    ]
    return SourceTable(label, source, columns, broken=f"if(json IS NULL, {NOT_JSON}, NULL)")


def parse_json(line: str, label: str) -> Any:
    """The value of some JSON, or None if it is not JSON."""
    try:
        value = json.loads(line)
    except ValueError:
        return None
    except RecursionError:
        raise _too_deep(label) from None
    level = [value]
    for _ in range(DEEPEST_NESTING + 1):
        nests = [each for each in level if isinstance(each, list | dict)]
        if not nests:
            return value
        level = [v for each in nests for v in (each.values() if isinstance(each, dict) else each)]
    raise _too_deep(label)


def parse_list(cell: str, label: str) -> list[Any] | None:
    """The list in a cell, as JSON or pandas writes one."""
    if not cell.startswith("["):
        return None
    value = parse_json(cell, label)
    if value is None and len(cell) <= LONGEST_LITERAL:
        value = parse_json(_literal_as_json(cell), label)
    return value if isinstance(value, list) else None


def _too_deep(label: str) -> InputError:
    return InputError(
        f"{label} nests values more than {DEEPEST_NESTING} deep, which is past the limit. "
        "Save it as flat records."
    )


def examples_by_key(records: Iterable[Any]) -> dict[tuple[str, ...], list[str]]:
    examples: dict[tuple[str, ...], list[str]] = {}
    for record in records:
        for keys, value in _leaves(record):
            if len(keys) == 1 or keys in examples or len(examples) < _MOST_NESTED_KEYS:
                examples.setdefault(keys, []).extend(example_of(value))
    return examples


def _leaves(record: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(record, dict):
        for key, value in record.items():
            if isinstance(value, dict):
                yield from _leaves(value, (*above, key))
            else:
                yield (*above, key), value


def example_of(value: Any) -> list[str]:
    return [] if value is None else [json.dumps(value) if isinstance(value, list) else str(value)]


def pointer(keys: Iterable[str]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _json_lines(database: Database, lines: Iterable[str]) -> Path:
    path = database.new_path()
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def _literals(text: Text) -> Iterator[str]:
    with text.file.path.open(encoding="utf-8") as file:
        for line in filter(str.strip, file):
            if len(line) > LONGEST_LITERAL:
                raise InputError(
                    f"{text.file.label} has a Python literal of over {LONGEST_LITERAL >> 20} MiB, "
                    "which is past the limit. Save it as JSON lines."
                )
            yield _literal_as_json(line)


def _literal_as_json(text: str) -> str:
    try:
        return json.dumps(ast.literal_eval(text.strip()))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return "broken"


def _attribute_lists(text: Text) -> Iterator[str]:
    """S3-Rec's map from items to attributes. The first is mostly a brand or a main category."""
    lists = parse_json(text.file.path.read_text(encoding="utf-8"), text.file.label)
    if not isinstance(lists, dict) or not all(isinstance(each, list) for each in lists.values()):
        raise InputError(f"{text.file.label} is not a map of items to lists. Fetch it again.")
    for item, values in lists.items():
        yield json.dumps(
            {"item_id": item, "first_attribute": values[:1], "other_attributes": values[1:]}
        )
