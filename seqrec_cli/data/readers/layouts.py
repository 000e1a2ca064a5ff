"""What is particular to the files of MovieLens, Amazon, Yelp, SNAP, RecBole and S3-Rec."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from seqrec_cli.data.readers.files import File, stem_of
from seqrec_cli.data.readers.names import named
from seqrec_cli.data.readers.table import Column, SourceTable
from seqrec_cli.data.splits import TEST, TRAIN, VALID
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)


_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)
_BY_FILE_NAME = {
    "u.data": "user_id item_id rating timestamp",
    "u.item": f"item_id title release_date video_date url {_GENRES}",
    "u.user": "user_id age gender occupation zip_code",
    "ratings.dat": "user_id item_id rating timestamp",
    "movies.dat": "item_id title genres",
    "users.dat": "user_id gender age:token occupation:token zip_code",
}

_PRODUCT, _REVIEWER = r"B[0-9A-Z]{9}|\d{9}[\dX]", r"A[0-9A-Z]{8,}"
_STARS, _SECONDS, _DEGREES = r"[0-5](\.0)?", r"\d{9,10}", r"-?\d+\.\d+(e-\d+)?"
_BY_CONTENT = {
    "user_id asin rating timestamp": (_REVIEWER, _PRODUCT, _STARS, _SECONDS),
    "asin user_id rating timestamp": (_PRODUCT, _REVIEWER, _STARS, _SECONDS),
    "user_id timestamp latitude longitude item_id": (r"\d+", r".+T.+Z", _DEGREES, _DEGREES, r"\w+"),
}

_AMAZON_KEYS = ("imUrl", "salesRank", "related", "also_buy", "rating_number")
_ITEM_TABLE = (
    r"meta_.+|.+\.item|.+_item2attributes\.json|yelp_academic_dataset_business\.json"
    r"|(items|products|movies|articles|catalog(ue)?)\.\w+"
)
_USER_TABLE = r".+\.user|(users|customers)\.\w+|yelp_academic_dataset_user\.json"
# What publishers pack beside a log: tags, links, graphs and ready-made splits.
_COMPANIONS = {
    r"ratings\.(csv|dat)": r"(links|tags|genome-.+)\.(csv|dat)",
    r"u\.data": r"u\.(genre|info|occupation)|u\w\.(base|test)",
    r".+\.inter": r".+\.(kg|link|net)",
    r"yelp_academic_dataset_review\.json": r"yelp_academic_dataset_(tip|checkin)\.json",
}
_PART_NAMES = {
    TRAIN: "train|training",
    VALID: "valid|validation|validate|val|dev",
    TEST: "test|testing",
}


def with_known_names(table: SourceTable, file_name: str) -> SourceTable:
    """The table, with names for its columns if it is a well-known file that has no header."""
    if table.has_header:
        return table
    known = _BY_FILE_NAME.get(file_name.lower())
    layouts = [known] if known else []
    layouts += [names for names, patterns in _BY_CONTENT.items() if _fits(table, patterns)]
    for names in map(str.split, layouts):
        if len(names) == len(table.columns):
            pairs = zip(table.columns, names, strict=True)
            columns = [replace(column, name=name) for column, name in pairs]
            return replace(table, columns=columns, has_header=True)
    return table


def _fits(table: SourceTable, patterns: Sequence[str]) -> bool:
    return len(patterns) == len(table.columns) and all(
        sum(bool(re.fullmatch(pattern, text)) for text in column.examples)
        > 0.9 * len(column.examples)
        for column, pattern in zip(table.columns, patterns, strict=True)
    )


def attribute_columns(table: SourceTable) -> list[Column] | None:
    """The attributes of a well-known table.

    Mean ratings, review counts and sales ranks are left out: they were counted over test events.
    """
    columns = {column.name: column for column in table.columns}

    def present(*names: str) -> list[Column]:
        return [column for name in names for column in named(table, name)]

    if columns.keys() >= {"Film-Noir", "video_date"}:
        genres = ", ".join(
            f"""if({columns[genre].sql} = '1', '{genre.replace("'", "''")}', NULL)"""
            for genre in _GENRES.split()
        )
        year = Column("year", f"right({columns['release_date'].sql}, 4)")
        return [Column("genres", f"concat_ws('|', {genres})"), year]
    if columns.keys() >= {"business_id", "categories", "is_open"}:
        categories = Column("categories", f"replace({columns['categories'].sql}, ', ', '|')")
        return [categories, *present("city", "state")]
    if columns.keys() >= {"yelping_since"}:
        return [Column("joined", f"left({columns['yelping_since'].sql}, 4)")]
    if columns.keys() >= {"timestamp", "latitude", "longitude"}:
        return [_map_cell("region", columns, 1), _map_cell("area", columns, 10)]
    is_amazon = not columns.keys().isdisjoint({"asin", "parent_asin"})
    if is_amazon and any(name.startswith(_AMAZON_KEYS) for name in columns):
        return present("brand", "store", "categories", "category", "price")
    return None


def _map_cell(name: str, columns: dict[str, Column], cells_per_degree: int) -> Column:
    latitude, longitude = (
        f"(floor(try_cast({columns[axis].sql} AS DOUBLE) * {cells_per_degree}) "
        f"/ {cells_per_degree})"
        for axis in ("latitude", "longitude")
    )
    return Column(f"{name}:token", f"({latitude} || ' by ' || {longitude})")


@dataclass
class Bundle:
    logs: list[File] = field(default_factory=list)
    items: list[File] = field(default_factory=list)
    users: list[File] = field(default_factory=list)


def describes(file_name: str) -> str | None:
    """Whether the name is that of a table of items or of users."""
    sides = {"items": _ITEM_TABLE, "users": _USER_TABLE}
    return next((s for s, name in sides.items() if re.fullmatch(name, file_name, re.I)), None)


def parts_of(logs: Sequence[File]) -> dict[int, list[File]] | None:
    """The files of each part, if their names or their folders' give a split."""
    parts: dict[int | None, list[File]] = {}
    for file in logs:
        name = re.sub(r"\.base$", ".train", file.name)  # MovieLens
        words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
        named = _parts_named(words) or _parts_named([file.folder])
        parts.setdefault(named[-1] if named else None, []).append(file)
    # Beside other logs, `ab_test.csv` is one more, while `test.csv` is held out.
    is_plain = all(_parts_named([stem_of(file.name)]) for file in parts.get(TEST, []))
    if parts.keys() == {None, VALID, TEST} or (parts.keys() == {None, TEST} and is_plain):
        parts[TRAIN] = parts.pop(None)
    if TRAIN not in parts or not parts.keys() & {VALID, TEST}:
        return None
    if None in parts:
        raise InputError(
            f"{parts[TRAIN][0].label} is part of a given split, and {parts[None][0].label} is not. "
            "Name the training files, with --valid and --test; or pass --split to join them all "
            "and split anew."
        )
    return {part: parts[part] for part in (TRAIN, VALID, TEST) if part in parts}


def _parts_named(words: Sequence[str]) -> list[int]:
    return [
        part
        for part, name in _PART_NAMES.items()
        if any(re.fullmatch(f"({name})(set|data)?", word, re.IGNORECASE) for word in words)
    ]


def bundle_of(files: Sequence[File]) -> Bundle:
    """Sort files into logs and attribute tables, by their names."""
    if len(files) == 1:
        return Bundle(list(files))
    bundle = Bundle()
    for file in files:
        getattr(bundle, describes(file.name) or "logs").append(file)
    others = [
        file
        for main, companion in _COMPANIONS.items()
        if any(re.fullmatch(main, file.name) for file in bundle.logs)
        for file in bundle.logs
        if file.is_found and re.fullmatch(companion, file.name)
    ]
    if others:
        log.info(f"Not read: {', '.join(file.name for file in others)}.")
        bundle.logs = [file for file in bundle.logs if file not in others]
    return bundle
