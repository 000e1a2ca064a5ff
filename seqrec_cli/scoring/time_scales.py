"""Measures of a log's times that no single user or row can move."""

import numpy as np

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.ragged import ranges

_GAPS_PER_USER = 50


def period(dataset: Dataset) -> tuple[int, int]:
    """The first and last training times, less those of the outermost thousandth of users."""
    assert dataset.times is not None
    starts, ends = dataset.offsets[:-1], dataset.split.train_ends
    firsts, lasts = dataset.times[starts[ends > starts]], dataset.times[ends[ends > starts] - 1]
    outliers = min(1 + len(firsts) // 1000, (len(firsts) - 1) // 2)
    return int(np.sort(firsts)[outliers]), int(np.sort(lasts)[-1 - outliers])


def usual_gap(dataset: Dataset) -> int | None:
    """The median time from one of a user's latest training events to the next, if not zero."""
    if dataset.times is None:
        return None
    starts, ends = dataset.offsets[:-1], dataset.split.train_ends
    events = ranges(np.clip(ends - _GAPS_PER_USER, starts + 1, ends), ends)
    gaps = dataset.times[events] - dataset.times[events - 1]
    return int(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1
