"""Which item follows which: a term of the first stage, and features."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.ragged import offsets_of, owners_of
from seqrec_cli.data.storage import Array
from seqrec_cli.kernels import SparseMatrix, SparseRows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.scoring.candidates import Candidates, decay_table
from seqrec_cli.scoring.part import FeatureGroup, Features
from seqrec_cli.scoring.registry import register
from seqrec_cli.scoring.stored import Rows

MOST_STEPS, STEP_DECAY = 8, 0.7
BACKWARD_WEIGHT = 0.4
ROW_POWER, COLUMN_POWER = -0.5, -0.3
TERM_WINDOW, TERM_DECAY = 8, 0.6
ENTRIES_PER_ROW = 200
# Rows get shorter on a catalogue so large that they would hold more than this together.
MOST_ENTRIES = 25_000_000
_EVENTS_PER_BLOCK = 100_000


@register
class Transitions(FeatureGroup):
    """How often the candidate came soon after the recent items, soon before them, and either."""

    name = "transitions"
    counts_events = True

    @classmethod
    def count(cls, dataset: Dataset) -> Mapping[str, Any]:
        lengths, columns, values = map(np.concatenate, zip(*_row_blocks(dataset), strict=True))
        planes = values.view(np.float32).reshape(-1, 2)
        return {"pairs": Rows(offsets_of(lengths), planes, columns, dataset.item_count)}

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        self.pairs: SparseMatrix = stored["pairs"]  # its planes are forward and backward
        decays = decay_table((TERM_DECAY,), TERM_WINDOW, device)
        self.term_weights = torch.cat([decays, BACKWARD_WEIGHT * decays], 1)
        mixes = [[1, BACKWARD_WEIGHT], [1, 0], [0, 1]]
        self.mixes = torch.tensor(mixes, dtype=torch.float32, device=device)

    def term(self, histories: Histories, weight: float) -> SparseRows:
        """What the first stage adds to the network's scores."""
        windows = histories.recent(TERM_WINDOW)
        weights = windows.by_age(self.term_weights)
        rows = self.pairs.sum_rows(histories.items(windows), windows.offsets, weights)
        _root(rows.values).mul_(weight)
        return rows

    def features(self, candidates: Candidates) -> Features:
        each_way = candidates.matches(self.pairs, candidates.weights)
        mixed = self.mixes.mm(each_way.flatten(1))
        names = candidates.names("both", "forward", "backward")
        return {names: _root(mixed).view(len(names), *candidates.items.shape)}


def _root(values: Tensor) -> Tensor:
    """`sqrt_`, which torch leaves to MKL, where it is many times slower on mostly zeros."""
    return values.rsqrt_().reciprocal_()


def _row_blocks(dataset: Dataset) -> Iterator[tuple[Array, Array, Array]]:
    """The lengths, columns and values of a block of rows at a time, which bounds the memory.

    A value is complex: its real part counts forwards, and its imaginary part backwards.
    """
    items, item_count = dataset.items, dataset.item_count
    users = owners_of(np.diff(dataset.offsets)).astype(np.int32)
    after, before = np.zeros((2, item_count))
    for step in range(1, MOST_STEPS + 1):
        same_user, weight = users[step:] == users[:-step], STEP_DECAY ** (step - 1)
        after += weight * np.bincount(items[:-step][same_user], minlength=item_count)
        before += weight * np.bincount(items[step:][same_user], minlength=item_count)
    row_scales = (after + BACKWARD_WEIGHT * before + 1) ** ROW_POWER
    column_scales = (before + BACKWARD_WEIGHT * after + 1) ** COLUMN_POWER

    by_item, offsets = np.argsort(items, kind="stable"), offsets_of(dataset.training_counts)
    cuts = np.searchsorted(offsets, np.arange(_EVENTS_PER_BLOCK, len(items), _EVENTS_PER_BLOCK))
    room = min(ENTRIES_PER_ROW, max(MOST_ENTRIES // item_count, 10))
    for first, end in pairwise(np.unique([0, *cuts, item_count])):
        sources, shape = by_item[offsets[first] : offsets[end]], (end - first, item_count)
        # One item alone may have most of the events, so a block's events come in pieces too.
        pieces = np.array_split(sources, max(round(len(sources) / _EVENTS_PER_BLOCK), 1))
        block: Any = sum(_pair_counts(users, items, piece, first, shape) for piece in pieces)
        rows = owners_of(np.diff(block.indptr))
        scaled = block.data * row_scales[first + rows] * column_scales[block.indices]
        scaled = scaled.astype(np.complex64)
        kept = strongest(scaled.real + BACKWARD_WEIGHT * scaled.imag, block.indptr, room)
        lengths = np.bincount(rows[kept], minlength=end - first)
        yield lengths, block.indices[kept].astype(np.int32), scaled[kept]


def _pair_counts(
    users: Array, items: Array, sources: Array, first_row: int, shape: tuple[int, int]
) -> Any:
    """A CSR matrix of the decayed counts of items some steps after and before these events."""
    from scipy import sparse

    steps = np.concatenate([np.arange(1, MOST_STEPS + 1), -np.arange(1, MOST_STEPS + 1)])
    weights = STEP_DECAY ** (np.abs(steps) - 1) * np.where(steps > 0, 1, 1j)
    others = sources[:, None] + steps
    inside = others.clip(0, len(items) - 1)
    source, step = np.nonzero((others == inside) & (users[inside] == users[sources, None]))
    cells = (items[sources[source]] - first_row, items[others[source, step]])
    return sparse.coo_array((weights[step], cells), shape=shape).tocsr()


def strongest(values: Array, offsets: Array, room: int) -> Array:
    """Which entries beat the best one that their row has no room for. Ids never break a tie."""
    floors = np.zeros(len(offsets) - 1, values.dtype)
    for row in np.flatnonzero(np.diff(offsets) > room):
        place = -room - 1
        floors[row] = np.partition(values[offsets[row] : offsets[row + 1]], place)[place]
    return values > np.repeat(floors, np.diff(offsets))
