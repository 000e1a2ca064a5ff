"""Lists as CSV, JSON lines or Parquet, written a block at a time."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from json.encoder import encode_basestring_ascii as _json_string
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seqrec_cli.data.storage import atomic_path
from seqrec_cli.errors import InputError
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.results import SCORE_FORMAT, Block

Format = Literal["csv", "jsonl", "parquet"]
# Per item: the text before its score, and after it.
Frames = tuple[list[str], list[str] | str]

FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_BLOCKS_PER_ROW_GROUP = 8

_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_FORMULA_NAME = re.compile(r"[\t\r]|\s*[=+\-@]")
# Ids must match the user's data, so -7, +4420 and @ann are not escaped: they call no function.
_FORMULA_ID = re.compile(r"\s*(=|[+\-@].*[(|!])", re.DOTALL)


def format_of(path: Path) -> Format:
    """The format for a file that is yet to be written, if it can be."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'lists.csv'}.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Make it, or name another.")
    if path.suffix.lower() not in FORMATS:
        raise InputError(
            f"The name {path.name!r} gives no format. End it with .csv, .parquet or .jsonl."
        )
    return FORMATS[path.suffix.lower()]


def write(path: Path, blocks: Iterable[Block], catalogue: Catalogue) -> tuple[int, int]:
    """Replace the file at once or not at all. Returns the counts of users and rows."""
    kind = format_of(path)
    users = rows = 0

    def counted() -> Iterator[Block]:
        nonlocal users, rows
        for block in blocks:
            users += len(block.users)
            rows += int((block.items >= 0).sum())
            yield block

    with atomic_path(path.resolve()) as draft:
        if path.exists():  # a private file stays private
            draft.touch(0o600)
        if kind == "parquet":
            _write_parquet(draft, counted(), catalogue)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines((csv_text if kind == "csv" else json_text)(counted(), catalogue))
        if not rows:
            raise InputError(
                f"There is nothing to recommend to anybody, so {path} is left as it was. Loosen "
                "the filters, and check that the log has users who are not anonymous."
            )
        if path.exists():
            shutil.copymode(path, draft)
    return users, rows


def csv_text(blocks: Iterable[Block], catalogue: Catalogue) -> Iterator[str]:
    """A header, then a row per recommendation. No cell is a formula to a spreadsheet."""
    yield ",".join(_columns(catalogue)) + "\n"
    for block, entries in _entries(blocks, catalogue, _csv_frames):
        users = _cells([user or "" for user in block.users], _FORMULA_ID)
        ranks = (block.items >= 0).nonzero()[1] + 1
        each_user = np.repeat(np.array(users, object), block.lengths())
        rows = zip(each_user.tolist(), ranks.tolist(), entries, strict=True)
        yield "".join([f"{user},{rank},{entry}\n" for user, rank, entry in rows])


def json_text(blocks: Iterable[Block], catalogue: Catalogue) -> Iterator[str]:
    """A line per user, as `Recommendations.as_json` gives it."""
    for block, entries in _entries(blocks, catalogue, _json_frames):
        end = '], "popular": true}\n' if block.is_popular else "]}\n"
        remaining = iter(entries)
        yield "".join(
            f'{{"user": {json.dumps(user)}, "items": [{", ".join(islice(remaining, length))}{end}'
            for user, length in zip(block.users, block.lengths(), strict=True)
        )


def _entries(
    blocks: Iterable[Block], catalogue: Catalogue, frames_of: Callable[..., Frames]
) -> Iterator[tuple[Block, list[str]]]:
    """Each block with its items and scores as text. An item is spelt once, when first needed."""
    befores, afters = np.empty((2, len(catalogue)), object)
    is_spelt = np.zeros(len(catalogue), bool)
    for block in blocks:
        items, scores = block.entries()
        fresh = np.unique(items[~is_spelt[items]])
        names = None if catalogue.names is None else catalogue.names.take(fresh)
        befores[fresh], afters[fresh] = frames_of(catalogue.ids.take(fresh), names)
        is_spelt[fresh] = True
        parts = zip(befores[items].tolist(), scores.tolist(), afters[items].tolist(), strict=True)
        yield block, [f"{before}{score:{SCORE_FORMAT}}{after}" for before, score, after in parts]


def _csv_frames(ids: list[str], names: list[str] | None) -> Frames:
    befores = [f"{cell}," for cell in _cells(ids, _FORMULA_ID)]
    return befores, "" if names is None else [f",{cell}" for cell in _cells(names, _FORMULA_NAME)]


def _json_frames(ids: list[str], names: list[str] | None) -> Frames:
    befores = [f'{{"item": {_json_string(each)}, "score": ' for each in ids]
    return befores, "}" if names is None else [f', "name": {_json_string(n)}}}' for n in names]


def _columns(catalogue: Catalogue) -> list[str]:
    return ["user", "rank", "item", "score", *([] if catalogue.names is None else ["name"])]


def _cells(texts: list[str], formula: re.Pattern[str]) -> list[str]:
    texts = [f"'{text}" if formula.match(text) else text for text in texts]
    if not _NEEDS_QUOTES.search("".join(texts)):
        return texts
    return ['"' + t.replace('"', '""') + '"' if _NEEDS_QUOTES.search(t) else t for t in texts]


def _write_parquet(path: Path, blocks: Iterable[Block], catalogue: Catalogue) -> None:
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError as error:
        raise InputError(
            "Parquet needs the package pyarrow. Install it, or write .csv or .jsonl."
        ) from error

    texts = {"item": catalogue.ids.tolist()}
    if catalogue.names is not None:
        texts["name"] = catalogue.names.tolist()
    per_item = pa.table({name: pa.array(each, pa.string()) for name, each in texts.items()})
    types = {"rank": pa.int32(), "score": pa.float32()}
    schema = pa.schema((name, types.get(name, pa.string())) for name in _columns(catalogue))

    def table(block: Block) -> Any:
        users, places = (block.items >= 0).nonzero()
        items = per_item.take(block.items[users, places])
        columns = {
            "user": pa.array(block.users, pa.string()).take(users),
            "rank": places + 1,
            "score": block.scores[users, places],
        }
        return pa.table(columns | {name: items[name] for name in texts}, schema)

    tables = map(table, blocks)
    with path.open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(tables, _BLOCKS_PER_ROW_GROUP)):
            writer.write_table(pa.concat_tables(group))
