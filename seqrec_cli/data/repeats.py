"""Whether items that a user already has may be recommended."""

import logging

import numpy as np

from seqrec_cli.data.dataset import Repeats
from seqrec_cli.data.ragged import owners_of, ranges
from seqrec_cli.data.splits import user_blocks
from seqrec_cli.data.storage import Array

log = logging.getLogger(__name__)

REPEAT_SHARE_TO_ALLOW = 0.01


def repeat_share(offsets: Array, items: Array, train_ends: Array) -> float:
    """The share of training events whose user already had the item."""
    return _share(_repeats_per_user(offsets, items, train_ends), train_ends - offsets[:-1])


def automatic_repeats(
    offsets: Array, items: Array, train_ends: Array, anonymous: Array | None = None
) -> Repeats:
    """`allow` if repeats are common among ordinary users, so that no crawler decides."""
    repeats, lengths = _repeats_per_user(offsets, items, train_ends), train_ends - offsets[:-1]
    overall = _share(repeats, lengths)
    # Anonymous histories are too short to show repeats, so they count only where they are most.
    if anonymous is not None and lengths[~anonymous].sum() >= lengths.sum() / 10:
        repeats, lengths = repeats[~anonymous], lengths[~anonymous]
    is_ordinary = np.ones(len(lengths), np.bool_)
    if len(lengths) > 3:
        kept = len(lengths) - max(1, len(lengths) // 100)
        for counts in (repeats, lengths):
            is_ordinary &= counts <= np.partition(counts, kept - 1)[kept - 1]
    share = _share(repeats[is_ordinary], lengths[is_ordinary])
    if (share >= REPEAT_SHARE_TO_ALLOW) != (overall >= REPEAT_SHARE_TO_ALLOW):
        log.info(
            f"Repeats are {overall:.1%} of all training events, but {share:.1%} of ordinary "
            "users', who decide whether seen items are recommended. --repeats overrides that."
        )
    return "allow" if share >= REPEAT_SHARE_TO_ALLOW else "exclude"


def _share(repeats: Array, lengths: Array) -> float:
    return int(repeats.sum()) / max(int(lengths.sum()), 1)


def _repeats_per_user(offsets: Array, items: Array, train_ends: Array) -> Array:
    repeats = np.zeros(len(train_ends), np.int64)
    for users in user_blocks(offsets):
        starts, ends = offsets[:-1][users], train_ends[users]
        pairs = (owners_of(ends - starts) << 32) | items[ranges(starts, ends)]
        pairs.sort()
        repeaters = pairs[1:][pairs[1:] == pairs[:-1]] >> 32
        repeats[users] = np.bincount(repeaters, minlength=len(starts))
    return repeats
