"""Ordered events on their way to a dataset, and the filters that drop some of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqrec_cli.data.assemble import Histories
from seqrec_cli.data.choices import Choices, duration, instant
from seqrec_cli.data.dataset import Texts
from seqrec_cli.data.ragged import offsets_of, owners_of
from seqrec_cli.data.splits import TRAIN, GivenParts, flags_per_user, user_blocks
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError


class Losses:
    """How many rows were dropped for each reason, with the first as an example."""

    def __init__(self) -> None:
        self.by_reason: dict[str, dict[str, Any]] = {}

    def add(self, reason: str, rows: int, example: str | None = None) -> None:
        if rows:
            entry = {"reason": reason, "rows": 0, "example": example}
            self.by_reason.setdefault(reason, entry)["rows"] += rows

    @property
    def total(self) -> int:
        return sum(entry["rows"] for entry in self.by_reason.values())

    def sentence(self) -> str:
        parts = []
        for reason, entry in self.by_reason.items():
            first = f"; first: {entry['example']}" if entry["example"] else ""
            parts.append(f"{entry['rows']:,} ({reason}{first})")
        return f"Rows dropped: {', '.join(parts)}. " if parts else ""


@dataclass(eq=False)
class Log:
    """Events grouped by user, oldest first. Users and items may be left with no events."""

    user_ids: Texts
    item_ids: Texts
    offsets: Array
    # "items"; and where the log has them "times", "sessions", "kinds", "orders", "baskets", and
    # the "parts" and "is_context" of a given split.
    columns: dict[str, Array]
    losses: Losses = field(default_factory=Losses)
    as_read: dict[str, int] = field(default_factory=dict)  # counts before any row was dropped
    kind_names: tuple[str, ...] = ()
    item_names: Texts | None = None
    columns_used: dict[str, str] = field(default_factory=dict)
    anonymous: Array | None = None  # bool per user
    order_share: float = 0.0  # of the events that have an order id
    settled: dict[str, Any] = field(default_factory=dict)  # what a later file cannot show alone

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def keep(self, is_kept: Array, reason: str, example: str | None = None) -> None:
        dropped = len(self) - int(np.count_nonzero(is_kept))
        if not dropped:
            return
        self.losses.add(reason, dropped, example)
        self.offsets = offsets_of(self.per_user(is_kept))
        for name in self.columns:  # one at a time, so that only one is ever held twice
            self.columns[name] = self.columns[name][is_kept]

    def per_user(self, flags: Array) -> Array:
        """How many of each user's events are flagged."""
        return flags_per_user(self.offsets, flags)

    def per_item(self) -> Array:
        counts = np.zeros(len(self.item_ids), np.int64)
        np.add.at(counts, self.columns["items"], 1)
        return counts

    def times(self, flag: str) -> Array:
        if "times" not in self.columns:
            raise InputError(f"{flag} needs times, and this log has none. Pass --time-col.")
        return self.columns["times"]

    def starts_of(self, is_break: Array) -> Array:
        """Per event, whether it is its user's first or follows a break between two events."""
        starts = np.concatenate([[True], is_break, [True]])
        starts[self.offsets] = True
        return starts[:-1]

    def session_starts(self) -> Array:
        sessions = self.columns["sessions"]
        return self.starts_of(sessions[1:] != sessions[:-1])

    def check_has_events(self) -> None:
        if not len(self):
            raise InputError(f"No event is left. {self.losses.sentence()}Loosen the filters.")

    def given_parts(self) -> GivenParts | None:
        if "parts" not in self.columns:
            return None
        if not np.any(self.columns["parts"] == TRAIN):
            raise InputError(f"No training event is left. {self.losses.sentence()}Check that file.")
        return GivenParts(self.columns["parts"], self.columns.get("is_context"))

    def finish(self) -> tuple[Histories, Texts | None]:
        """The histories and item names, without the ids that have no events."""
        self.check_has_events()
        lengths, has_events = np.diff(self.offsets), self.per_item() > 0
        anonymous = None if self.anonymous is None else self.anonymous[lengths > 0]
        items = self.columns["items"]
        if not has_events.all():
            items = (np.cumsum(has_events, dtype=np.int32) - 1)[items]
        histories = Histories(
            _subset(self.user_ids, lengths > 0),
            _subset(self.item_ids, has_events),
            offsets_of(lengths[lengths > 0]),
            items,
            self.columns.get("times"),
            _ages(self.session_starts()) if "sessions" in self.columns else None,
            self.columns.get("kinds"),
            self.kind_names,
            anonymous if anonymous is not None and anonymous.any() else None,
            self.columns.get("baskets"),
        )
        return histories, None if self.item_names is None else _subset(self.item_names, has_events)


def apply_filters(events: Log, choices: Choices) -> None:
    if (since := instant(choices.get("since"))) is not None:
        events.keep(events.times("--since") >= since, f"before {choices['since']}")
    if (until := instant(choices.get("until"), end_of_day=True)) is not None:
        events.keep(events.times("--until") <= until, f"after {choices['until']}")
    if choices.get("drop_duplicates"):
        events.keep(
            first_occurrences(events, ["times", "baskets", "kinds"]), "duplicate of an earlier row"
        )
    if choices.get("drop_repeats"):
        events.keep(first_occurrences(events, []), "the user already had the item")
    _keep_core(events, choices.get("min_user_events") or 0, choices.get("min_item_events") or 0)
    if not len(events):
        return
    if gap := choices.get("session_gap"):
        is_pause = np.diff(events.times("--session-gap")) > duration(gap)
        starts = events.starts_of(is_pause)
        if "sessions" in events.columns:
            starts |= events.session_starts()
        events.columns["sessions"] = np.cumsum(starts, dtype=np.uint32)
    _keep_sessions(
        events, choices.get("min_session_events") or 0, choices.get("min_user_sessions") or 0
    )


def first_occurrences(events: Log, also_equal: list[str]) -> Array:
    """Per event, whether no earlier one of its user equals it in item and the other columns."""
    is_first = np.ones(len(events), np.bool_)
    for users in user_blocks(events.offsets):
        bounds = events.offsets[users.start : users.stop + 1]
        span = slice(bounds[0], bounds[-1])
        keys = [events.columns[name][span] for name in also_equal if name in events.columns]
        keys.append((owners_of(np.diff(bounds)) << 32) | events.columns["items"][span])
        order = np.lexsort(keys)
        is_same = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
        is_first[span][order[1:][is_same]] = False
    return is_first


def _keep_core(events: Log, per_user: int, per_item: int) -> None:
    """Drop rare items and short histories in turn, until neither is left."""
    before = -1
    while max(per_user, per_item) > 1 and before != len(events):
        before = len(events)
        is_common = events.per_item() >= per_item
        events.keep(is_common[events.columns["items"]], f"item has under {per_item} events")
        lengths = np.diff(events.offsets)
        events.keep(np.repeat(lengths >= per_user, lengths), f"user has under {per_user} events")


def _keep_sessions(events: Log, per_session: int, per_user: int) -> None:
    if max(per_session, per_user) <= 1:
        return
    if "sessions" not in events.columns:
        raise InputError("A minimum on sessions needs --session-gap or --session-col.")
    starts = events.session_starts()
    # Renumbered, so that two sessions with one id do not merge when a session between is dropped.
    events.columns["sessions"] = np.cumsum(starts, dtype=np.uint32)
    sizes = np.diff(np.flatnonzero(starts), append=len(events))
    events.keep(np.repeat(sizes >= per_session, sizes), f"session has under {per_session} events")
    events.check_has_events()
    has_enough = events.per_user(events.session_starts()) >= per_user
    events.keep(
        np.repeat(has_enough, np.diff(events.offsets)), f"user has under {per_user} sessions"
    )


def _ages(starts: Array) -> Array:
    positions = np.arange(len(starts), dtype=np.int32)
    firsts = positions * starts
    positions -= np.maximum.accumulate(firsts, out=firsts)
    return positions


def _subset(texts: Texts, is_kept: Array) -> Texts:
    lengths = np.diff(texts.offsets)
    return Texts(texts.utf8[np.repeat(is_kept, lengths)], offsets_of(lengths[is_kept]))
