"""Rows that hold a history and the item that followed it, as RecBole writes them."""

import re
from dataclasses import dataclass

import pyarrow as pa

from seqrec_cli.data.readers.staging import Raw


@dataclass(slots=True)
class _Event:
    row: int
    item: str | None
    part: int
    is_context: bool


def expand_histories(raw: Raw, has_parts: bool) -> None:
    """Give `raw` a row per event. Where a user's rows overlap, each event counts once."""
    database = raw.database
    events: list[_Event] = []
    latest: dict[str, list[_Event]] = {}
    rows = f"""SELECT rowid, "user", history, item, {"part" if has_parts else 0}, fault FROM raw"""
    for batch in database.batches(rows):
        for row, user, text, item, part, fault in zip(*batch.to_pydict().values(), strict=True):
            if fault is not None or user is None or item is None:
                events.append(_Event(row, item, part, False))  # to be counted as dropped
                continue
            listed = [*re.findall(r"""[^\s,\[\]"']+""", text or ""), item]
            known = latest.get(user, [])
            shared = _overlap([event.item for event in known], listed)
            if not shared:
                known = latest[user] = []
            if shared == len(listed) and known[shared - 1].part == part:
                known[shared - 1].is_context = False
            new = [_Event(row, each, part, True) for each in listed[shared:]]
            if new:
                new[-1].is_context = False
            known += new
            events += new
    table = {
        "place": range(len(events)),
        "source": [event.row for event in events],
        "listed": pa.array([event.item for event in events], pa.string()),
        "is_context": [event.is_context for event in events],
    }
    database.run(
        f"""CREATE OR REPLACE TABLE raw AS
        SELECT raw.* EXCLUDE (history) REPLACE (listed AS item), is_context
        FROM raw JOIN {database.register(pa.table(table))} ON source = raw.rowid ORDER BY place"""
    )
    raw.file_ends.clear()
    raw.columns.pop("item name", None)  # it names the row's last item only


def _overlap(known: list[str | None], listed: list[str]) -> int:
    """How many of the listed items are known events: a prefix, or a window that has moved on."""
    if known[: len(listed)] == listed[: len(known)]:
        return min(len(known), len(listed))
    history = listed[:-1]
    return len(history) if history in (known[: len(history)], known[-len(history) :]) else 0
