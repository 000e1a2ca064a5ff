"""Put the lines of each order together, and the parts of a given split in time order."""

import logging

import numpy as np

from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY
from seqrec_cli.data.filters import Log, first_occurrences
from seqrec_cli.data.ragged import offsets_of, owners_of, ranges
from seqrec_cli.data.splits import TEST, TRAIN, VALID, user_blocks
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

_LONGEST_ORDER_DAYS = 30
_LONGEST_ORDER = _LONGEST_ORDER_DAYS * MICROSECONDS_PER_DAY


def gather_orders(events: Log, is_named: bool) -> None:
    """Make each order one basket, from the column "orders", in which 0 is no order.

    Its lines take the time of the last, so that none trains past a time cut. With no times they
    move to the place of the first, which becomes their number in the column "baskets".
    """
    orders = events.columns.pop("orders", None)
    if orders is None or not orders.any():
        return
    events.order_share = np.count_nonzero(orders) / len(orders)
    is_timed = "times" in events.columns
    if not is_timed:
        events.columns["baskets"] = np.arange(len(events), dtype=np.int32)
    keys = events.columns["times" if is_timed else "baskets"]
    far_apart = 0
    for users in user_blocks(events.offsets):
        bounds = events.offsets[users.start : users.stop + 1]
        span = slice(bounds[0], bounds[-1])
        owners = owners_of(np.diff(bounds))
        if "parts" in events.columns:
            owners = 3 * owners + events.columns["parts"][span]
        if not _has_scattered_order(owners, orders[span], keys[span]):
            continue
        lines = np.flatnonzero(orders[span])
        pairs = (owners[lines] << 32) | orders[span][lines]
        by_order = np.argsort(pairs, kind="stable")
        lines, firsts = lines[by_order], np.flatnonzero(np.diff(pairs[by_order], prepend=-1))
        own = keys[span][lines]
        if is_timed:
            far_apart += int(np.count_nonzero(_shared(own, firsts, True) - own > _LONGEST_ORDER))
            if not is_named:  # a number that comes round again, or one line with a wrong date
                firsts = np.union1d(firsts, np.flatnonzero(np.diff(own) > _LONGEST_ORDER) + 1)
        shared = _shared(own, firsts, is_timed)
        if not np.array_equal(shared, own):
            keys[span][lines] = shared
            order = np.lexsort((keys[span], owners))
            for column in events.columns.values():
                column[span] = column[span][order]
    if far_apart > len(events) / 5 and not is_named:
        raise InputError(
            f"Many rows with one value of {events.columns_used['order']!r} lie over "
            f"{_LONGEST_ORDER_DAYS} days apart, so it may not be an order's id. If it is, name it "
            "with --order-col; if not, pass --order-col none."
        )


def _shared(keys: Array, firsts: Array, takes_last: bool) -> Array:
    """Per line, the first or the last key of its run."""
    sizes = np.diff(firsts, append=len(keys))
    return np.repeat(keys[firsts + sizes - 1 if takes_last else firsts], sizes)


def _has_scattered_order(owners: Array, orders: Array, keys: Array) -> bool:
    """False where each order is already one run of lines with one key, as in most exports."""
    starts = orders != 0
    starts[1:] &= (
        (orders[1:] != orders[:-1]) | (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    )
    pairs = owners[starts] << 32
    pairs |= orders[starts]
    pairs.sort()
    return bool(np.any(pairs[1:] == pairs[:-1]))


def align_parts(events: Log) -> None:
    """Drop held-out rows that copy earlier files, and keep times ascending across the files."""
    if "parts" not in events.columns or not len(events):
        return
    reason = "also in an earlier file of the split"
    if "times" in events.columns:
        is_first = first_occurrences(events, ["times", "kinds"])
        events.keep(is_first | (events.columns["parts"] == TRAIN), reason)
    for part in (VALID, TEST):
        if "times" in events.columns:
            _follow_earlier_parts(events, part)
        else:
            events.keep(~_retold_history(events, part), reason)


def _part_bounds(events: Log, part: int) -> tuple[Array, Array, Array]:
    """For the users with events in this part and before it: their start, its start and its end."""
    starts, parts = events.offsets[:-1], events.columns["parts"]
    firsts, ends = starts + events.per_user(parts < part), starts + events.per_user(parts <= part)
    has_both = (starts < firsts) & (firsts < ends)
    return starts[has_both], firsts[has_both], ends[has_both]


def _follow_earlier_parts(events: Log, part: int) -> None:
    _, firsts, ends = _part_bounds(events, part)
    times, held_out = events.columns["times"], ranges(firsts, ends)
    floors = np.repeat(times[firsts - 1], ends - firsts)
    if early := np.count_nonzero(times[held_out] < floors):
        log.warning(
            f"The given split is not by time: {early:,} held-out events are older than their "
            "user's events in an earlier file. They are placed after those, at the same time."
        )
        times[held_out] = np.maximum(times[held_out], floors)


def _retold_history(events: Log, part: int) -> Array:
    """Per event: whether it is a copy, where this part repeats most users' whole history first."""
    starts, firsts, ends = _part_bounds(events, part)
    user_count, is_longer = len(starts), ends - firsts > firsts - starts
    starts, firsts = starts[is_longer], firsts[is_longer]
    lengths, items = firsts - starts, events.columns["items"]
    copies = ranges(firsts, firsts + lengths)
    differences = offsets_of(items[ranges(starts, firsts)] != items[copies])
    is_retold = np.diff(differences[offsets_of(lengths)]) == 0
    is_copy = np.zeros(len(events), np.bool_)
    if 2 * np.count_nonzero(is_retold) > user_count:
        is_copy[copies] = np.repeat(is_retold, lengths)
    return is_copy
