"""From a user's files or a built-in dataset's, to filtered histories and their attributes."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from seqrec_cli.data.assemble import Attributes, Histories, SplitChoice
from seqrec_cli.data.choices import Choices, RowFilters, Source
from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY, Texts
from seqrec_cli.data.filters import Log, apply_filters
from seqrec_cli.data.id_files import read_id_file
from seqrec_cli.data.readers.attribute_tables import Side, open_attribute_table, open_log_as_table
from seqrec_cli.data.readers.attributes import read_attributes
from seqrec_cli.data.readers.columns import FLAGGED_ROLES
from seqrec_cli.data.readers.database import Database, open_database
from seqrec_cli.data.readers.events import read_log
from seqrec_cli.data.readers.files import plain_files
from seqrec_cli.data.readers.formats import Input
from seqrec_cli.data.readers.layouts import Bundle, bundle_of, parts_of
from seqrec_cli.data.readers.names import simplified
from seqrec_cli.data.readers.query import Schemas, run_query
from seqrec_cli.data.sources.catalog import BuiltIn, Paper
from seqrec_cli.data.splits import TEST, TRAIN, VALID
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

_FEW_ORDERS = 0.1  # as a share of events

Parts = dict[int, Sequence[Input]]


@dataclass(frozen=True)
class Loaded:
    histories: Histories
    items: Attributes
    users: Attributes
    facts: dict[str, Any]
    split: SplitChoice  # what suits the log, unless a flag says otherwise
    reading: dict[str, Any]


def paths_of(source: Source) -> list[Path] | None:
    """None for a data frame."""
    if isinstance(source, str | PathLike):
        return [Path(source).expanduser()]
    if isinstance(source, list | tuple) and all(isinstance(x, str | PathLike) for x in source):
        return [Path(place).expanduser() for place in source]
    return None


def inputs_of(database: Database, source: Any) -> Sequence[Input]:
    paths = paths_of(source)
    return [source] if paths is None else plain_files(database, paths)


def logs_of(database: Database, source: Any) -> tuple[Sequence[Input], Bundle]:
    """The logs in a source, and the attribute tables that lie among them."""
    paths = paths_of(source)
    if paths is None:
        return [source], Bundle()
    bundle = bundle_of(plain_files(database, paths))
    if not bundle.logs:
        raise InputError(
            f"There is no log of events in {', '.join(map(str, paths)) or 'the list'}."
        )
    return bundle.logs, bundle


def load(
    source: Source, choices: Choices, declared: BuiltIn | None = None, paper: Paper | None = None
) -> Loaded:
    with open_database() as database:
        logs, bundle = logs_of(database, source)
        if declared and len(logs) > 1 and not declared.has_many_logs:
            raise InputError(
                f"{source} holds {len(logs)} logs, and none under the publisher's name. "
                "Give --from the file itself."
            )
        # Opened first, so that a wrong path is refused before a long read.
        item_tables = inputs_of(database, choices["items"]) if "items" in choices else bundle.items
        user_tables = inputs_of(database, choices["users"]) if "users" in choices else bundle.users
        choices = choices | _dropped_ids(choices)
        parts = _parts(database, logs, bundle, choices)
        schemas: Schemas = {}
        for part, files in parts.items() if "sql" in choices else ():
            result, read = run_query(
                database, [*files, *bundle.items, *bundle.users], choices, schemas
            )
            parts[part], schemas = [result], schemas or read
        events = read_log(database, parts, choices)
        if paper and paper.last_days:
            _keep_last_days(events, paper.last_days)
        apply_filters(events, choices)
        histories, names = events.finish()
        reading = _reading(choices, events) | ({"sql_tables": schemas} if schemas else {})

        every = [file for files in parts.values() for file in files]

        def attributes(side: Side, tables: Sequence[Input], ids: Texts) -> Attributes:
            wanted: Any = choices.get(f"{side}_fields")
            given = choices.get(f"{side}s")
            if given is not None and not tables:
                raise InputError(f"There is no table of {side}s to read. Check --{side}s.")
            if side == "item" and declared and declared.log_describes_items and not tables:
                # The publisher's places have fixed coordinates, so nothing needs checking.
                opened = replace(open_attribute_table(database, logs, side, choices), source=None)
            elif _is_same(source, given) or (wanted and not tables):
                opened = open_log_as_table(database, every, side, reading)
            elif tables:
                opened = open_attribute_table(database, tables, side, choices, events.columns_used)
            else:
                return Attributes()
            return read_attributes(database, opened, side, ids, wanted)

        items = attributes("item", item_tables, histories.item_ids)
        users = attributes("user", user_tables, histories.user_ids)
    if declared and declared.items and not item_tables:
        log.warning(f"{declared.items.name} is not beside the log, so items have no attributes.")
    facts = {
        "read": events.as_read,
        "dropped": list(events.losses.by_reason.values()),
        "columns": events.columns_used,
    }
    items = replace(items, names=items.names or names)
    return Loaded(histories, items, users, facts, _suited_split(events), reading)


def _dropped_ids(choices: Mapping[str, Any]) -> Any:
    """--drop-users and --drop-items, with each file replaced by its ids."""

    def ids(text: str, side: str) -> list[str]:
        # Path.is_file raises on an id that is too long to be a name.
        if not os.path.isfile(text) and not re.search(r"(?i)\.(txt|csv|tsv)$", text):  # noqa: PTH113
            return [text]
        file = read_id_file(Path(text).expanduser(), side)
        return [cell.strip() for cell, _ in file.rows if cell.strip()]

    return {
        key: [each for text in choices[key] for each in ids(text, side)]
        for side in ("user", "item")
        if (key := f"drop_{side}s") in choices
    }


def _parts(database: Database, logs: Sequence[Input], bundle: Bundle, choices: Choices) -> Parts:
    """The files of a given split, or all under TRAIN."""
    flags = {VALID: choices.get("valid"), TEST: choices.get("test")}
    given = {
        part: logs_of(database, place)[0] for part, place in flags.items() if place is not None
    }
    if given:
        # A held-out file may lie in the folder that trains.
        held_out = {getattr(file, "label", None) for files in given.values() for file in files}
        held_out = {Path(label).resolve() for label in held_out if label}
        training = [file for file in bundle.logs if Path(file.label).resolve() not in held_out]
        if bundle.logs and not training:
            raise InputError("--valid and --test name the training log itself. Give other files.")
        parts: Parts = {**(parts_of(training) or {TRAIN: training or logs}), **given}
        return dict(sorted(parts.items()))
    by_name = parts_of(bundle.logs) if choices.get("split", "auto") == "auto" else None
    if by_name is None:
        return {TRAIN: logs}
    shown = ", ".join(files[0].label for files in by_name.values())
    log.info(f"The split is given by {shown}. --split joins the files and splits anew.")
    return dict(by_name)


def _is_same(source: Any, table: Any) -> bool:
    paths, others = paths_of(source), paths_of(table)
    if paths is None or others is None:
        return source is table
    return {path.resolve() for path in paths} == {path.resolve() for path in others}


def _suited_split(events: Log) -> SplitChoice:
    if given := events.given_parts():
        return given
    if events.order_share:
        return "orders" if events.order_share >= _FEW_ORDERS else "few orders"
    # The events of one date are no basket where a second column gives their time in the session.
    return "last" if simplified(events.columns_used.get("position", "")) == "timeframe" else "auto"


def _reading(choices: Mapping[str, Any], events: Log) -> dict[str, Any]:
    """How the log was read, in the terms of RowFilters, and what else was settled from it."""
    used = events.columns_used
    reading = {key: value for key, value in events.settled.items() if value}
    reading |= {key: choices[key] for key in RowFilters.__annotations__ if key in choices}
    reading |= {f"{role}_col": used[role] for role in FLAGGED_ROLES if role in used}
    if "since" in reading:
        reading["since"] = str(reading["since"])
    if "min_rating" in reading:
        reading["min_rating"] = float(reading["min_rating"])
    return reading


def _keep_last_days(events: Log, days: int) -> None:
    events.check_has_events()
    times = events.times("--protocol paper")
    is_recent = times >= times.max() - days * MICROSECONDS_PER_DAY
    events.keep(is_recent, f"before the last {days} days")
