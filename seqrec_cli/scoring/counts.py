"""Statistics of the training events that the transition term and the ranker read."""

from itertools import pairwise
from typing import Any

import numpy as np

from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY, Dataset
from seqrec_cli.data.ragged import offsets_of, owners_of
from seqrec_cli.data.storage import Array

MOST_STEPS = 8
STEP_DECAY = 0.7
BACKWARD_WEIGHT = 0.4
ROW_POWER, COLUMN_POWER = -0.5, -0.3
FRESH_DAYS = 21
ENTRIES_PER_ROW = 200
# Rows get shorter on a catalogue so large that they would hold more than this together.
MOST_ENTRIES = 25_000_000
_PRIOR_EVENTS = 3
_ERA_ROUNDS = 15
_EVENTS_PER_BLOCK = 100_000


def count(dataset: Dataset) -> dict[str, Array]:
    """Every statistic, as arrays that a run stores."""
    events = dataset.training_events()
    items = dataset.items[events]
    users = owners_of(dataset.split.train_ends - dataset.offsets[:-1]).astype(np.int32)
    by_item = np.argsort(items, kind="stable")
    counts = {"offsets": offsets_of(dataset.training_counts)}

    # Within one item the users are in order, so a repeat follows the same user's earlier event.
    repeats = (np.diff(items[by_item]) == 0) & (np.diff(users[by_item]) == 0)
    repeat_counts = np.bincount(items[by_item[1:][repeats]], minlength=dataset.item_count)
    traits = _traits(dataset, events, users, items)
    traits["repeat_rate"] = repeat_counts / (dataset.training_counts + _PRIOR_EVENTS)
    if dataset.times is not None:
        times = dataset.times[events]
        counts["times"] = times[np.lexsort((times, items))]
        gaps = np.diff(times)[np.diff(users) == 0]
        usual_gap = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1
        # A log shorter than a year gets days that are shorter in proportion.
        day = np.clip(np.ptp(times) // 365, 1, MICROSECONDS_PER_DAY)
        counts["time_scales"] = np.array([usual_gap, day, times.max()], np.int64)
        freshness = np.exp((times - times.max()) / (FRESH_DAYS * day))
        traits["fresh"] = np.log1p(np.bincount(items, freshness, dataset.item_count))
    counts |= {f"traits.{name}": values.astype(np.float32) for name, values in traits.items()}
    return counts | _transitions(users, items, by_item, counts["offsets"])


def _traits(dataset: Dataset, events: Array, users: Array, items: Array) -> dict[str, Array]:
    """Where in histories each item stands, and in whose. With no times, this tells what is new."""
    ends = dataset.split.train_ends
    lengths = np.maximum(ends - dataset.offsets[:-1], 1)
    ages = ends[users] - 1 - events
    lateness = 0.5 - (ages + 0.5) / lengths[users]
    log_lengths = np.log(lengths)[users]

    def total(per_event: Array) -> Array:
        return np.bincount(items, per_event, dataset.item_count)

    def mean(per_event: Array, prior_events: int = _PRIOR_EVENTS) -> Array:
        return total(per_event) / (dataset.training_counts + prior_events)

    # An item's era is that of the histories that hold it, plus how late it comes in them.
    eras = np.zeros(dataset.item_count)
    for _ in range(_ERA_ROUNDS):
        user_eras = np.bincount(users, eras[items], len(lengths)) / lengths
        eras = mean(user_eras[users] + lateness, prior_events=1)
    return {
        "era": eras,
        "lateness": mean(lateness),
        "audience": mean(log_lengths - log_lengths.mean()),
        "popularity": np.log1p(dataset.training_counts),
        "popularity_of_late": np.log1p(total(0.6**ages)),
        "popularity_by_user": np.log(total(1 / lengths[users]) + 0.1),
    }


def _transitions(users: Array, items: Array, by_item: Array, offsets: Array) -> dict[str, Array]:
    """Decayed counts of item b some steps after item a (forward) and before it (backward)."""
    item_count = len(offsets) - 1
    after, before = np.zeros(item_count), np.zeros(item_count)
    for step in range(1, MOST_STEPS + 1):
        same_user = users[step:] == users[:-step]
        weight = STEP_DECAY ** (step - 1)
        after += weight * np.bincount(items[:-step][same_user], minlength=item_count)
        before += weight * np.bincount(items[step:][same_user], minlength=item_count)
    row_scales = (after + BACKWARD_WEIGHT * before + 1) ** ROW_POWER
    column_scales = (before + BACKWARD_WEIGHT * after + 1) ** COLUMN_POWER

    # A block of rows at a time, so that memory follows the entries kept and not the pairs seen.
    cuts = np.searchsorted(offsets, np.arange(_EVENTS_PER_BLOCK, len(items), _EVENTS_PER_BLOCK))
    cuts = np.unique([0, *cuts, item_count])
    room = min(ENTRIES_PER_ROW, max(MOST_ENTRIES // item_count, 10))
    lengths, columns, values = [], [], []
    for first, end in pairwise(cuts):
        sources = by_item[offsets[first] : offsets[end]]
        block = _pair_counts(users, items, sources, first, (end - first, item_count))
        rows = owners_of(np.diff(block.indptr))
        scaled = (block.data * row_scales[first + rows] * column_scales[block.indices]).astype(
            np.complex64
        )
        kept = _strongest(scaled.real + BACKWARD_WEIGHT * scaled.imag, rows, block.indptr, room)
        lengths.append(np.bincount(rows[kept], minlength=end - first))
        columns.append(block.indices[kept].astype(np.int32))
        values.append(scaled[kept])
    return {
        "transitions.offsets": offsets_of(np.concatenate(lengths)),
        "transitions.columns": np.concatenate(columns),
        "transitions.forward": np.concatenate([block.real for block in values]),
        "transitions.backward": np.concatenate([block.imag for block in values]),
    }


def _pair_counts(
    users: Array, items: Array, sources: Array, first_row: int, shape: tuple[int, int]
) -> Any:
    """A CSR matrix with forward counts in its real part and backward ones in its imaginary part."""
    from scipy import sparse

    steps = np.concatenate([np.arange(1, MOST_STEPS + 1), -np.arange(1, MOST_STEPS + 1)])
    weights = STEP_DECAY ** (np.abs(steps) - 1) * np.where(steps > 0, 1, 1j)
    others = sources[:, None] + steps
    inside = others.clip(0, len(items) - 1)
    source, step = np.nonzero((others == inside) & (users[inside] == users[sources, None]))
    cells = (items[sources[source]] - first_row, items[others[source, step]])
    return sparse.coo_array((weights[step], cells), shape=shape).tocsr()


def _strongest(values: Array, rows: Array, offsets: Array, room: int) -> Array:
    """Which entries beat the best one that their row has no room for. Ids never break a tie."""
    floors = np.zeros(len(offsets) - 1, values.dtype)
    for row in np.flatnonzero(np.diff(offsets) > room):
        place = -room - 1
        floors[row] = np.partition(values[offsets[row] : offsets[row + 1]], place)[place]
    return values > floors[rows]
