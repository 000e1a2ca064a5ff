"""Which events train, validate and test."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from seqrec_cli.data.dataset import Split, SplitKind, Targets
from seqrec_cli.data.ragged import offsets_of, owners_of, ranges
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

DEFAULT_CUTS = (0.8, 0.9)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

TRAIN, VALID, TEST = range(3)
# Times before this, in March 1973, are taken to count from an origin of their own.
FIRST_DATE = 10**14

_BLOCK = 1 << 21  # events worked on at once, which bounds temporary arrays


@dataclass(frozen=True, eq=False)
class GivenParts:
    """A split that came as files."""

    parts: Array  # per event: TRAIN, VALID or TEST, ascending within a user
    is_context: Array | None = None  # per event: it was listed only as another event's history


def date_text(time: int) -> str:
    """Microseconds since 1970, in ISO form."""
    return (EPOCH + timedelta(microseconds=int(time))).isoformat().replace("+00:00", "Z")


def are_dates(times: Array) -> bool:
    return 2 * int(np.count_nonzero(times >= FIRST_DATE)) >= len(times)


def outsized_users(offsets: Array) -> Array:
    """Per user: whether they have 3% of all events, and ten times more than nearly anyone else."""
    lengths = np.diff(offsets)
    return lengths > max(10 * np.quantile(lengths, 0.99, method="lower"), 0.03 * offsets[-1])


def split_last(offsets: Array) -> Split:
    """Each user's last event tests and the one before validates; under 3 events, all train."""
    ends = offsets[1:]
    is_held_out = np.diff(offsets) >= 3
    users = np.flatnonzero(is_held_out)
    valid, test = ends[users] - 2, ends[users] - 1
    return Split(
        "last", ends - 2 * is_held_out, Targets(users, valid, valid), Targets(users, test, test)
    )


def split_basket(offsets: Array, keys: Array) -> Split:
    """Each user's last two runs of equal keys are held out; under 3 runs, all train."""
    starts, ends = offsets[:-1], offsets[1:]
    test_starts = _first_from(keys, starts, ends, keys[ends - 1])
    valid_starts = _first_from(keys, starts, test_starts, keys[test_starts - 1])
    users = np.flatnonzero(valid_starts > starts)

    def group(firsts: Array, lasts: Array) -> Targets:
        sizes = lasts[users] - firsts[users]
        events = ranges(firsts[users], lasts[users])
        return Targets(np.repeat(users, sizes), np.repeat(firsts[users], sizes), events)

    train_ends = np.where(valid_starts > starts, valid_starts, ends)
    return Split("basket", train_ends, group(valid_starts, test_starts), group(test_starts, ends))


def split_time(
    offsets: Array, times: Array, valid_from: int | None = None, test_from: int | None = None
) -> Split:
    """Events from `valid_from` on validate, and those from `test_from` on test."""
    if valid_from is None or test_from is None:
        usual = times[np.repeat(~outsized_users(offsets), np.diff(offsets))]
        places = [int(share * len(usual)) for share in DEFAULT_CUTS]
        usual.partition(places)
        default_valid, default_test = usual[places].tolist()
        valid_from = default_valid if valid_from is None else valid_from
        test_from = default_test if test_from is None else test_from
    if not times.min() < valid_from < test_from <= times.max():
        raise InputError(
            f"Cuts at {date_text(valid_from)} and {date_text(test_from)} leave training, "
            f"validation or test empty: events run from {date_text(times.min())} to "
            f"{date_text(times.max())}. Pass --valid-from and --test-from inside that range, "
            "in that order."
        )
    starts, ends = offsets[:-1], offsets[1:]
    valid_starts = _first_from(times, starts, ends, np.full(len(starts), valid_from))
    test_starts = _first_from(times, starts, ends, np.full(len(starts), test_from))
    details = {"valid_from": date_text(valid_from), "test_from": date_text(test_from)}
    split = _split_at("time", offsets, times, valid_starts, test_starts)
    return replace(split, details={**details, **split.details})


def split_given(offsets: Array, keys: Array | None, given: GivenParts) -> Split:
    """The files' own split. With no validation file, users' last training baskets validate."""
    starts, ends = offsets[:-1], offsets[1:]
    keys = np.arange(offsets[-1]) if keys is None else keys
    valid_starts, test_starts = (
        _first_from(given.parts, starts, ends, np.full(len(starts), part)) for part in (VALID, TEST)
    )
    if np.array_equal(valid_starts, test_starts):
        last_starts = _first_from(keys, starts, test_starts, keys[test_starts - 1])
        # Two events stay, so that the user still gives a training example.
        valid_starts = np.where(last_starts - starts >= 2, last_starts, test_starts)
    return _split_at("given", offsets, keys, valid_starts, test_starts, given.is_context)


def _split_at(
    kind: SplitKind,
    offsets: Array,
    keys: Array,
    valid_starts: Array,
    test_starts: Array,
    is_context: Array | None = None,
) -> Split:
    """Each held-out event is scored from earlier periods, and from its own period's lower keys."""
    details: dict[str, int] = {}

    def period(name: str, firsts: Array, lasts: Array) -> Targets:
        users, events = owners_of(lasts - firsts), ranges(firsts, lasts)
        begins_run = (keys[events] != keys[events - 1]) | (events == firsts[users])
        targets = Targets(users, np.maximum.accumulate(np.where(begins_run, events, 0)), events)
        if is_context is not None:
            targets = targets.take(~is_context[events])
        has_history = targets.history_ends > offsets[targets.users]
        details[f"{name}_skipped_no_history"] = int(np.count_nonzero(~has_history))
        return targets.take(has_history)

    valid = period("valid", valid_starts, test_starts)
    return Split(kind, valid_starts, valid, period("test", test_starts, offsets[1:]), details)


def holding_out_only(split: Split, offsets: Array, is_eligible: Array) -> Split:
    """The split with these users' targets alone. The others train in full, or up to a fixed cut."""
    valid, test = (each.take(is_eligible[each.users]) for each in (split.valid, split.test))
    train_ends = np.where(is_eligible | split.has_fixed_cuts, split.train_ends, offsets[1:])
    return replace(split, train_ends=train_ends, valid=valid, test=test)


def ends_in_baskets(offsets: Array, times: Array) -> bool:
    """Whether most users' last two events share a time, and enough have three such baskets."""
    lengths = np.diff(offsets)
    ends = offsets[1:][lengths >= 2]
    if 2 * np.count_nonzero(times[ends - 1] == times[ends - 2]) <= len(ends):
        return False
    return tests_enough(split_basket(offsets, times), int(np.count_nonzero(lengths >= 3)))


def tested_users(split: Split) -> Array:
    return split.test.users[np.diff(split.test.users, prepend=-1) > 0]


def tests_enough(split: Split, user_count: int) -> bool:
    """Whether the split tests 1% of this many users, and more than one unless they are few."""
    return len(tested_users(split)) >= max(user_count / 100, 2 if user_count > 3 else 1)


def _first_from(times: Array, starts: Array, ends: Array, wanted: Array) -> Array:
    """In each ascending range, the first position whose time is at least the wanted one."""
    low, high = starts.copy(), ends.copy()
    open_rows = np.flatnonzero(low < high)
    while len(open_rows):
        middle = (low[open_rows] + high[open_rows]) // 2
        is_early = times[middle] < wanted[open_rows]
        low[open_rows[is_early]] = middle[is_early] + 1
        high[open_rows[~is_early]] = middle[~is_early]
        open_rows = open_rows[low[open_rows] < high[open_rows]]
    return low


def user_blocks(offsets: Array) -> Iterator[slice]:
    """Runs of whole users with a few million events each."""
    firsts = np.unique(np.searchsorted(offsets[:-1], np.arange(0, offsets[-1], _BLOCK))).tolist()
    return map(slice, firsts, [*firsts[1:], len(offsets) - 1])


def flags_per_user(offsets: Array, flags: Array) -> Array:
    """How many of each user's events are flagged."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    for users in user_blocks(offsets):
        bounds = offsets[users.start : users.stop + 1]
        counts[users] = np.diff(offsets_of(flags[bounds[0] : bounds[-1]])[bounds - bounds[0]])
    return counts
