"""What a history changes in the scan of the catalogue, natively and in plain PyTorch."""

import torch
from torch import Tensor

from seqrec_cli.kernels import SparseRows, backend
from seqrec_cli.kernels.checks import check_tensor
from seqrec_cli.kernels.sparse import ValidRows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.windows import Windows
from seqrec_cli.scoring.counts import BACKWARD_WEIGHT
from seqrec_cli.scoring.signals import REPEAT_WINDOW, TERM_WINDOW, Signals

_NO_TERM: tuple[Tensor | float | None, ...] = (None, None, None, None, 0, 0, None, 0)


def adjust(
    histories: Histories,
    item_count: int,
    signals: Signals | None,
    weight: float,
    excludes_history: bool,
    left_out: Tensor | None = None,
) -> SparseRows:
    """Per history: the transition term times `weight`, or -inf where an item is excluded.

    `left_out` has a row of items per history, in which -1 stands for none.
    """
    signals = signals if weight else None
    if signals is not None and signals.item_count != item_count:
        raise ValueError(f"the counts must be of {item_count} items")
    if not backend.has("adjust", histories.ends.device):
        return _adjust_reference(histories, item_count, signals, weight, excludes_history, left_out)
    batch, term, room, left_out_width = len(histories), _NO_TERM, 0, 0
    if left_out is not None:
        check_tensor("left_out", left_out, (batch, None), torch.int64, histories.ends.device)
        left_out_width = left_out.shape[1]
    if signals is not None:
        rows = *signals.transitions, BACKWARD_WEIGHT, signals.longest_row
        term, room = (*rows, signals.term_weights, TERM_WINDOW), signals.longest_row * TERM_WINDOW
    room = batch * (room + left_out_width)
    if excludes_history:
        room += max(sum(histories.ends.tolist()) - sum(histories.starts.tolist()), 0)
    offsets, columns = histories.ends.new_empty(batch + 1), histories.ends.new_empty(room)
    values = torch.empty(room, dtype=torch.float32)
    inputs = *histories.native, item_count, *term, weight, excludes_history
    entries = backend.call(
        "adjust", values.device, *inputs, left_out, left_out_width, offsets, columns, values
    )
    result = ValidRows(offsets, columns[:entries], values[:entries])
    result.shape = batch, item_count
    return result


def favourites(histories: Histories, signals: Signals, most: int, allowed: Tensor | None) -> Tensor:
    """Per history: -1s, then the items that it holds most often and most lately, strongest last."""
    count, device = signals.item_count, histories.ends.device
    if allowed is not None:
        check_tensor("allowed", allowed, (count,), torch.bool, device)
    if not backend.has("favourites", device):
        return _favourites_reference(histories, signals, most, allowed)
    items = histories.ends.new_empty(len(histories), most)
    inputs = *histories.native, count, signals.favourite_weights, REPEAT_WINDOW
    backend.call("favourites", device, *inputs, backend.contiguous(allowed), most, items)
    return items


def _adjust_reference(
    histories: Histories,
    item_count: int,
    signals: Signals | None,
    weight: float,
    excludes_history: bool,
    left_out: Tensor | None,
) -> SparseRows:
    row_starts = torch.arange(len(histories) + 1, device=histories.ends.device) * item_count
    cells, banned, values = row_starts[:0], row_starts[:0], row_starts[:0].float()
    if signals is not None:
        windows, rows = histories.recent(TERM_WINDOW), signals.transitions
        items = histories.items(windows)
        entries = Windows.over(rows.offsets[items], rows.offsets[items + 1])
        at = entries.positions
        cells = entries.spread(windows.owners * item_count) + rows.columns[at]
        weights = entries.spread(signals.term_weights[windows.ages])
        values = (rows.forward[at] + BACKWARD_WEIGHT * rows.backward[at]) * weights
    if excludes_history:
        whole = histories.whole()
        banned = whole.owners * item_count + histories.items(whole)
    if left_out is not None:
        banned = torch.cat([banned, (row_starts[:-1, None] + left_out)[left_out >= 0]])
    distinct, where = torch.unique(torch.cat([cells, banned]), return_inverse=True)
    sums = values.new_zeros(len(distinct)).index_add_(0, where[: len(cells)], values)
    sums = (weight * sums.sqrt()).index_fill_(0, where[len(cells) :], -torch.inf)
    return SparseRows(torch.searchsorted(distinct, row_starts), distinct % item_count, sums)


def _favourites_reference(
    histories: Histories, signals: Signals, most: int, allowed: Tensor | None
) -> Tensor:
    windows, count = histories.recent(REPEAT_WINDOW), signals.item_count
    cells = windows.owners * count + histories.items(windows)
    cells, places = torch.unique(cells, return_inverse=True)
    owners, items = cells // count, cells % count
    strengths = cells.new_zeros(len(cells), dtype=torch.float64)
    strengths.index_add_(0, places, signals.favourite_weights[windows.ages])
    if allowed is not None:
        kept = allowed[items]
        owners, items, strengths = owners[kept], items[kept], strengths[kept]
    # Strengths stay under 100, so this orders by owner first.
    items = items[(owners * 128 - strengths).argsort(stable=True)]
    slots = torch.arange(len(owners), device=items.device) - torch.searchsorted(owners, owners)
    strongest_first = items.new_full((len(histories), most + 1), -1)
    strongest_first[owners, slots.clamp(max=most)] = items
    return strongest_first[:, :most].flip(1)
