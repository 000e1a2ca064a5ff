"""What a caller can choose when preparing a dataset."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict, get_args, get_origin

from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY
from seqrec_cli.data.splits import EPOCH
from seqrec_cli.errors import InputError, unknown


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Place = str | PathLike[str]
Source = Place | Sequence[Place] | Frame
Moment = str | date | datetime
Ids = Place | Iterable[str | int]  # one string is a list separated by commas


class Reading(TypedDict, total=False):
    """How to read a log. A column is a name, or a position counted from 1."""

    user_col: str | None  # "A,B" takes the first that is filled
    item_col: str | None
    time_col: str | None
    rating_col: str | None
    session_col: str | None
    kind_col: str | None
    order_col: str | None
    quantity_col: str | None
    label_col: str | None
    missing_ids: Ids | None
    time_format: str | None
    encoding: str | None
    sheet: str | None
    sequences: bool | None
    sql: str | None


class RowFilters(Reading, total=False):
    """The filters that judge a row by itself or by its user's others, and so suit a later file."""

    min_rating: float | None
    drop_users: Ids | None
    drop_items: Ids | None
    since: Moment | None
    drop_duplicates: bool | None
    drop_repeats: bool | None


class Choices(RowFilters, total=False):
    """Each is the `seqrec prepare` flag of the same name. None leaves the default."""

    name: str | None
    from_path: Place | None
    protocol: Literal["published", "paper", "raw"] | None
    items: Place | Frame | None
    users: Place | Frame | None
    item_fields: Sequence[str] | None
    user_fields: Sequence[str] | None
    until: Moment | None
    min_count: int | None
    min_user_events: int | None
    min_item_events: int | None
    session_gap: str | None
    min_session_events: int | None
    min_user_sessions: int | None
    split: Literal["auto", "last", "basket", "time"] | None
    valid: Source | None
    test: Source | None
    valid_from: Moment | None
    test_from: Moment | None
    repeats: Literal["auto", "allow", "exclude"] | None


_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def checked(choices: Mapping[str, Any]) -> Choices:
    """The choices that were made. A faulty one is refused before any file is read."""
    made: Any = {key: value for key, value in choices.items() if value is not None}
    for key, value in made.items():
        if key not in Choices.__annotations__:
            raise unknown("option", key, Choices.__annotations__)
        if key in ("missing_ids", "drop_users", "drop_items"):
            listed = value if isinstance(value, Iterable) else str(value)
            listed = listed.split(",") if isinstance(listed, str) else listed
            made[key] = [text for each in listed if (text := str(each).strip())]
        kind = get_args(Choices.__annotations__[key])[0]
        if get_origin(kind) is Literal and value not in get_args(kind):
            raise unknown(key, str(value), get_args(kind))
        if key in ("since", "until", "valid_from", "test_from"):
            instant(value)
    if "session_gap" in made:
        duration(made["session_gap"])
    if made.keys() & {"valid_from", "test_from"} and made.setdefault("split", "time") != "time":
        raise InputError("--valid-from and --test-from are the cuts of --split time.")
    if made.keys() & {"valid", "test"} and made.get("split", "auto") != "auto":
        raise InputError("--valid and --test give the split, so leave out --split and its cuts.")
    if "min_count" in made:
        count = made.pop("min_count")
        made = {"min_user_events": count, "min_item_events": count} | made
    return made


def instant(moment: Moment | None, end_of_day: bool = False) -> int | None:
    """Microseconds since 1970. A bare date is its first instant, or its last."""
    if moment is None:
        return None
    text = str(moment).strip()
    if re.fullmatch(r"\d{1,7}|\d{9,10}", text):  # eight digits are a date
        return int(text) * 1_000_000
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not a date. Write it as 2024-01-31, as 2024-01-31T18:00, or in Unix "
            "seconds."
        ) from None
    start = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
    is_bare_date = len(text) <= len("2024-01-31")
    return start + MICROSECONDS_PER_DAY - 1 if end_of_day and is_bare_date else start


def duration(text: str) -> int:
    """Microseconds in a span such as 30m."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", str(text).strip().lower())
    if match is None or match[2] not in _SECONDS:
        raise InputError(f"{text!r} is not a span of time. Write it as 90s, 30m, 12h, 1d or 2w.")
    return round(float(match[1]) * _SECONDS[match[2]] * 1_000_000)
