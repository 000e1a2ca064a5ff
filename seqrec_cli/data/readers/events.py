"""Read logs into events that are numbered, grouped by user and ordered by time."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from seqrec_cli.data.choices import RowFilters
from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.data.filters import Log
from seqrec_cli.data.ids import respelt
from seqrec_cli.data.orders import align_parts, gather_orders
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.data.readers.database import MEMORY_BYTES, Database
from seqrec_cli.data.readers.dropped import count_losses, drop_untimed, judge_rows
from seqrec_cli.data.readers.formats import Input
from seqrec_cli.data.readers.guesses import check_label, check_ordinal, position_group
from seqrec_cli.data.readers.identities import settle_ids
from seqrec_cli.data.readers.listed_histories import expand_histories
from seqrec_cli.data.readers.missing import MissingIds
from seqrec_cli.data.readers.sorting import sorted_by_duckdb, sorted_by_numpy
from seqrec_cli.data.readers.staging import Drop, Raw, stage
from seqrec_cli.data.readers.times import TimeFormat, time_format_of
from seqrec_cli.data.splits import are_dates
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

MOST_KINDS = 100
# Real ids are stripped of spaces, so none starts like this.
ANONYMOUS = " anonymous "
_SORTING_BYTES_PER_ROW = 16  # that numpy needs beside the result
_BYTES_PER_ROW = 12  # of DuckDB's memory, on logs too large for its fixed allowance


def read_log(
    database: Database,
    parts: Mapping[int, Sequence[Input]],
    reading: RowFilters,
    dataset: Dataset | None = None,
) -> Log:
    """`parts` are the files of a given split, or all under TRAIN. They may follow a `dataset`."""
    earlier = dataset.reading if dataset else {}
    is_user = (lambda text: respelt(text, dataset.user_ids) is not None) if dataset else None
    missing = MissingIds.of(reading, is_user)
    raw = stage(database, parts, reading, earlier)
    rows = raw.file_ends[-1]
    database.run(f"SET memory_limit = '{max(MEMORY_BYTES, rows * _BYTES_PER_ROW)}B'")
    if "label_col" not in {**earlier, **reading}:
        check_label(raw)
    if "history" in raw.columns:
        expand_histories(raw, has_parts=len(parts) > 1)
        rows = database.values("SELECT count(*) FROM raw")[0]
    if "time_col" not in reading and raw.columns.get("ordinal") != earlier.get("order_col"):
        check_ordinal(raw)
    prefixed = settle_ids(raw, missing, earlier.get("prefixed_user_cols", []) if dataset else None)
    user_ids, item_ids = _number(raw, "user"), _number(raw, "item")
    columns, time_format = raw.columns, None
    group = position_group(raw)
    if "time" in columns:
        _share_order_times(raw)
        time_format = time_format_of(
            database, reading.get("time_format"), earlier.get("time_format")
        )
    judge_rows(raw, reading, dataset is None)
    losses = count_losses(raw, rows, reading, may_be_empty=dataset is not None)
    anonymous = None
    if raw.guest:
        user_ids, anonymous = _with_guests(database, user_ids)
    kind_names = _kind_names(raw, reading)
    item_names = _item_names(raw)
    _announce(columns, time_format)

    selected = _selected(raw, time_format, kind_names, has_parts=len(parts) > 1)
    offsets, arrays = _ordered(raw, selected, time_format, group, rows, losses.total, len(user_ids))
    as_read = {"users": len(user_ids), "items": len(item_ids), "events": rows}
    events = Log(user_ids, item_ids, offsets, arrays, losses, as_read, kind_names, item_names)
    events.columns_used, events.anonymous = columns, anonymous
    events.settled = {
        "prefixed_user_cols": prefixed,
        "time_format": time_format and time_format.date_order,
        **{f"{role}_col": "none" for role in raw.passed_over & {"order", "label"}},
    }
    if time_format:
        follows_dates = (
            dataset is not None and dataset.times is not None and are_dates(dataset.times)
        )
        drop_untimed(raw, events, time_format, follows_dates)
    database.run("DROP VIEW judged; DROP TABLE raw; DROP TABLE users; DROP TABLE items")
    gather_orders(events, is_named="order_col" in {**earlier, **reading})
    align_parts(events)
    return events


def _number(raw: Raw, role: str) -> Texts:
    """Make the table `users` or `items`. DuckDB orders UTF-8 by bytes, which is by code point."""
    database = raw.database
    database.run(
        f"""CREATE OR REPLACE TABLE {role}s AS
        SELECT id, (row_number() OVER (ORDER BY id) - 1)::INTEGER AS code FROM {raw.counts(role)}"""
    )
    raw.forget_counts(role)
    broken = database.values(f"SELECT id FROM {role}s WHERE contains(id, chr(10)) LIMIT 1")
    if broken:
        raise InputError(
            f"The {role} id {broken[0][:60]!r} runs over several lines. Look for a stray quote."
        )
    return database.texts(f"SELECT id FROM {role}s ORDER BY code")


def _share_order_times(raw: Raw) -> None:
    """Some exports write the time on an order's first line alone."""
    if "order" not in raw.columns:
        return
    untimed = 'SELECT "order" FROM raw WHERE time IS NULL AND "order" IS NOT NULL'
    if raw.database.rows(f"{untimed} LIMIT 1"):
        raw.database.run(
            f"""UPDATE raw SET time = shared FROM (
                SELECT "order" AS key, min(time) AS shared FROM raw WHERE key IN ({untimed})
                GROUP BY key HAVING min(time) = max(time)
            ) WHERE time IS NULL AND "order" = key"""
        )


def _with_guests(database: Database, known: Texts) -> tuple[Texts, Array]:
    """Number the anonymous histories, in the table `guests`. Returns all ids, and their flags."""
    first = database.values(f"SELECT count(*) FROM users WHERE id < '{ANONYMOUS}'")[0]
    count = database.values(
        f"""CREATE OR REPLACE TABLE guests AS
        SELECT guest, ({first} + row_number() OVER (ORDER BY guest) - 1)::INTEGER AS code
        FROM (SELECT DISTINCT guest FROM judged WHERE guest IS NOT NULL AND item IS NOT NULL)"""
    )[0]
    database.run(f"UPDATE users SET code = code + {count} WHERE code >= {first}")
    anonymous = np.zeros(len(known) + count, np.bool_)
    anonymous[first : first + count] = True
    if not count:
        return known, anonymous
    # Numbers of one length sort as text does.
    new = database.texts(
        f"SELECT '{ANONYMOUS}' || (range + {10 ** len(str(count))}) FROM range({count})"
    )
    cut = known.offsets[first]
    utf8 = np.concatenate([known.utf8[:cut], new.utf8, known.utf8[cut:]])
    lengths = np.insert(np.diff(known.offsets), first, np.diff(new.offsets))
    return Texts(utf8, offsets_of(lengths)), anonymous


def _kind_names(raw: Raw, reading: RowFilters) -> tuple[str, ...]:
    if "kind" not in raw.columns:
        return ()
    kinds = raw.database.values(
        "SELECT DISTINCT coalesce(kind, 'unknown') FROM judged WHERE reason IS NULL "
        f"LIMIT {MOST_KINDS + 1}"
    )
    if len(kinds) <= MOST_KINDS:
        return tuple(sorted(kinds))
    name = raw.columns.pop("kind")
    cause = f"{name!r} has over {MOST_KINDS} values, too many for kinds of event."
    if reading.get("kind_col"):
        raise InputError(f"{cause} Give --kind-col a column of values such as view and purchase.")
    log.info(f"{cause} It is not used.")
    return ()


def _item_names(raw: Raw) -> Texts | None:
    """Each item's commonest name, if the column describes items and not single events."""
    if "item name" not in raw.columns:
        return None
    raw.database.run(
        f"""CREATE OR REPLACE TABLE names AS
        SELECT item, first(name ORDER BY n DESC, name) AS name, max(n) AS agreeing, sum(n) AS total
        FROM (
            SELECT item, "item name" AS name, count(*) AS n FROM judged
            WHERE (reason IS NULL OR reason = {Drop.LOW_RATING}) AND name IS NOT NULL GROUP BY ALL
        ) GROUP BY item"""
    )
    if not raw.database.values("SELECT 2 * sum(agreeing) > sum(total) FROM names")[0]:
        del raw.columns["item name"]
        return None
    return raw.database.texts(
        "SELECT nfc_normalize(coalesce(name, '')) FROM items LEFT JOIN names ON id = item "
        "ORDER BY code"
    )


def _announce(columns: dict[str, str], time_format: TimeFormat | None) -> None:
    shown = [
        f"{role} = {name}"
        + (f" ({time_format.spelling})" if time_format and role == "time" else "")
        for role, name in columns.items()
    ]
    log.info(f"Columns: {', '.join(shown)}.")
    if not columns.keys() & {"time", "ordinal", "position"}:
        log.info("There is no time column, so file order is the order. --time-col names one.")


def _selected(
    raw: Raw, time_format: TimeFormat | None, kind_names: Sequence[str], has_parts: bool
) -> dict[str, tuple[str, type]]:
    """SQL for each column of a Log, and its type."""
    selected: dict[str, tuple[str, type]] = {"items": ("items.code", np.int32)}
    if time_format:
        selected["times"] = (time_format.clamped, np.int64)
    if "session" in raw.columns:
        selected["sessions"] = ("coalesce(session >> 32, 0)", np.uint32)
    if "order" in raw.columns:
        selected["orders"] = ('coalesce(("order" >> 32) | 1, 0)', np.uint32)
    if kind_names:
        kinds = raw.database.bind(list(kind_names))
        selected["kinds"] = (f"list_position({kinds}, coalesce(kind, 'unknown')) - 1", np.int16)
    if has_parts:
        selected["parts"] = ("part", np.int8)
    if has_parts and "history" in raw.columns:
        selected["is_context"] = ("is_context", np.bool_)
    return selected


def _ordered(
    raw: Raw,
    selected: dict[str, tuple[str, type]],
    time_format: TimeFormat | None,
    group: str | None,
    rows: int,
    dropped: int,
    user_count: int,
) -> tuple[Array, dict[str, Array]]:
    """Offsets per user and the selected columns."""
    order: list[str] = [name for name in ("parts", "times") if name in selected]
    order += [time_format.finer] if time_format and time_format.finer else []
    order += ["ordinal"] if "ordinal" in raw.columns else []
    if "position" in raw.columns:
        # Positions start again in each session or order, so each of those stays in one piece.
        order += [f'min(row) OVER (PARTITION BY owner, "{group}")'] if group else []
        order += ["position"]
    outputs = ", ".join(f"{sql} AS {name}" for name, (sql, _) in selected.items())
    owner, joins = "users.code", 'JOIN users ON users.id = judged."user"'
    if raw.guest:
        owner, joins = (
            "coalesce(users.code, guests.code)",
            f"LEFT {joins} LEFT JOIN guests USING (guest)",
        )
    query = f"""{owner} AS owner, {outputs} FROM judged {joins}
        JOIN items ON items.id = item WHERE reason IS NULL"""
    types = {name: kind for name, (_, kind) in selected.items()}
    used = raw.database.values("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")[0]
    if order in ([], ["times"]) and used + rows * _SORTING_BYTES_PER_ROW <= MEMORY_BYTES:
        return sorted_by_numpy(raw.database, f"SELECT row, {query}", types, rows, user_count)
    return sorted_by_duckdb(
        raw.database, f"SELECT {query}", order, types, rows - dropped, user_count
    )
