"""The ranker's features in plain PyTorch. Every block is (features, queries, candidates)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.windows import Windows
from seqrec_cli.scoring.counts import BACKWARD_WEIGHT
from seqrec_cli.scoring.signals import (
    MATCH_WINDOW,
    POPULARITY_TRAITS,
    REPEAT_WINDOW,
    TRAITS,
    Calendar,
    Signals,
)


class _Entries(NamedTuple):
    """Of sparse rows: per entry, the token or candidate that it belongs to."""

    owners: Tensor
    columns: Tensor
    values: Tensor


def features_reference(
    signals: Signals,
    histories: Histories,
    times: Tensor | None,
    candidates: Tensor,
    queries: Tensor,
    vectors: Tensor,
    inverse_norms: Tensor,
) -> Tensor:
    is_empty, candidates = candidates < 0, candidates.clamp(min=0)
    windows = histories.recent(MATCH_WINDOW)
    past, weights = histories.items(windows), signals.match_weights[windows.ages]
    if times is not None and signals.calendar:
        waits = windows.spread(times[histories.ends - 1]) - times[windows.positions]
        weights[:, 3] = 1 / (1 + _in_tenth_gaps(waits, signals.calendar))
    totals = weights.new_full((len(histories), weights.shape[1]), 1e-6)
    shares = weights / windows.spread(totals.index_add_(0, windows.owners, weights))

    logits = (vectors[candidates] @ queries[:, :, None]).permute(2, 0, 1)
    best = logits.masked_fill(is_empty, -1e9).amax(2, keepdim=True)
    lengths = (histories.ends - histories.starts).log()
    nearest, *similarities = _cosines(windows, past, shares, candidates, vectors, inverse_norms)
    # Each of these has a feature per weight of a past event.
    weighted = [
        *_transitions(signals, windows, past, weights, candidates),
        *similarities,
        *_overlaps(signals, windows, past, shares, candidates),
    ]
    blocks = [logits, logits - best, _each(lengths, candidates)]
    blocks += _popularity(signals, windows, past, shares, candidates, lengths)
    blocks += [nearest, *(each[:3] for each in weighted)]
    if signals.with_repeats:
        blocks += _repeats(signals, histories, candidates)
    if times is not None:
        blocks += [each[3:] for each in weighted] + _trends(signals, histories, times, candidates)
    return torch.cat(blocks)


def _popularity(
    signals: Signals,
    windows: Windows,
    past: Tensor,
    shares: Tensor,
    candidates: Tensor,
    log_lengths: Tensor,
) -> list[Tensor]:
    """The candidates' traits, and how far their era and audience are from this history's."""
    traits = signals.traits[candidates].permute(2, 0, 1)[: len(POPULARITY_TRAITS)]
    past_eras = signals.traits[past, TRAITS.index("era")]
    eras = torch.stack([past_eras[windows.last], windows.total(past_eras * shares[:, 2])])
    later = traits[0] - eras[:, :, None]
    return [traits, later, later.abs(), traits[1:2] * log_lengths[:, None]]


def _cosines(
    windows: Windows,
    past: Tensor,
    shares: Tensor,
    candidates: Tensor,
    vectors: Tensor,
    inverse_norms: Tensor,
) -> list[Tensor]:
    """Of a candidate's cosines with the past items: the largest, their weighted means, and the
    same of their positive parts' fourth powers.
    """
    steps = torch.arange(max([1, *windows.lengths.tolist()]), device=past.device)
    tokens = torch.minimum(windows.offsets[:-1, None] + steps, windows.last[:, None])
    items, shares = past[tokens], shares[tokens] * (steps < windows.lengths[:, None])[:, :, None]
    cosines = vectors[candidates] @ (vectors[items] * inverse_norms[items, None]).mT
    cosines *= inverse_norms[candidates, None]
    parts = cosines.amax(2, keepdim=True), cosines @ shares, cosines.clamp(min=0).pow(4) @ shares
    return [part.permute(2, 0, 1) for part in parts]


def _transitions(
    signals: Signals, windows: Windows, past: Tensor, weights: Tensor, candidates: Tensor
) -> list[Tensor]:
    rows = signals.transitions
    entries = Windows.over(rows.offsets[past], rows.offsets[past + 1])
    forward, backward = (
        _matches(
            windows,
            weights,
            _Entries(entries.owners, rows.columns[entries.positions], way[entries.positions]),
            _themselves(candidates),
            candidates,
        )
        for way in (rows.forward, rows.backward)
    )
    return [(forward + BACKWARD_WEIGHT * backward).sqrt(), forward.sqrt(), backward.sqrt()]


def _overlaps(
    signals: Signals, windows: Windows, past: Tensor, shares: Tensor, candidates: Tensor
) -> list[Tensor]:
    """Per attribute: the cosine of two items' values, plain and scaled by each value's rarity."""
    rows = signals.attributes

    def unit_vectors(places: Tensor) -> _Entries:
        entries = Windows.over(rows.offsets[places], rows.offsets[places + 1])
        codes = rows.codes[entries.positions].long()
        return _Entries(entries.owners, codes, entries.spread(entries.lengths**-0.5))

    overlaps = []
    for field in range(len(signals.fields)):
        first = field * signals.item_count
        had, plain = unit_vectors(first + past), unit_vectors(first + candidates.flatten())
        rare = plain._replace(values=plain.values * rows.rarities[plain.columns])
        overlaps += [_matches(windows, shares, had, each, candidates) for each in (plain, rare)]
    return overlaps


def _repeats(signals: Signals, histories: Histories, candidates: Tensor) -> list[Tensor]:
    windows = histories.recent(REPEAT_WINDOW)
    past, weights = histories.items(windows), signals.repeat_weights[windows.ages]
    seen = _matches(windows, weights, _themselves(past), _themselves(candidates), candidates)
    cells = torch.unique(windows.owners * signals.item_count + past)
    different_items = (cells // signals.item_count).bincount(minlength=len(windows))
    user_rates = _each(1 - different_items / windows.lengths, candidates)
    item_rates = signals.traits[candidates, TRAITS.index("repeat_rate")][None]
    return [seen.log1p(), seen[3:].sign(), user_rates, item_rates]


def _trends(
    signals: Signals, histories: Histories, times: Tensor, candidates: Tensor
) -> list[Tensor]:
    """Each candidate's training events in spans that end at the user's last event."""
    calendar = signals.calendar
    assert calendar is not None
    _, day, last = calendar.scales.tolist()
    latest = times[histories.ends - 1]
    gaps = latest - times[torch.maximum(histories.ends - 2, histories.starts)]
    cuts = latest.clamp(max=last + 1) - calendar.span_days[:, None] * day
    before = _count_before(calendar, cuts[:, :, None], candidates)
    before[1:] = before[0] - before[1:]
    fresh = signals.traits[candidates, TRAITS.index("fresh")][None]
    return [before.log1p(), fresh, _each(_in_tenth_gaps(gaps, calendar).log1p(), candidates)]


def _count_before(calendar: Calendar, cuts: Tensor, candidates: Tensor) -> Tensor:
    """How many of each candidate's times are below each of its query's cuts, by bisection."""
    offsets, times = calendar.offsets, functional.pad(calendar.times, (0, 1))
    shape = (len(cuts), *candidates.shape)
    low, high = offsets[candidates].expand(shape), offsets[candidates + 1].expand(shape)
    for _ in range(int(offsets.diff().max()).bit_length()):
        middle = (low + high) // 2
        is_before = (times[middle] < cuts) & (low < high)
        low, high = torch.where(is_before, middle + 1, low), torch.where(is_before, high, middle)
    return (low - offsets[candidates]).float()


def _matches(
    windows: Windows, weights: Tensor, past: _Entries, offered: _Entries, candidates: Tensor
) -> Tensor:
    """Per column of weights: the sum over tokens of `weight * its row · the candidate's row`."""
    cells = (windows.owners[past.owners] << 32) + past.columns
    cells, where = torch.unique(cells, return_inverse=True)
    # One more row, of zeros, answers for the cells that no past item has.
    profile = weights.new_zeros(len(cells) + 1, weights.shape[1])
    profile.index_add_(0, where, weights[past.owners] * past.values[:, None])

    wanted = (offered.owners // candidates.shape[1] << 32) + offered.columns
    found = torch.searchsorted(cells, wanted)
    found[functional.pad(cells, (0, 1), value=-1)[found] != wanted] = len(cells)
    sums = weights.new_zeros(candidates.numel(), weights.shape[1])
    sums.index_add_(0, offered.owners, profile[found] * offered.values[:, None])
    return sums.T.reshape(weights.shape[1], *candidates.shape)


def _themselves(items: Tensor) -> _Entries:
    """Each item's row is a 1 in its own column."""
    items = items.flatten()
    ones = torch.ones(len(items), device=items.device)
    return _Entries(torch.arange(len(items), device=items.device), items, ones)


def _in_tenth_gaps(waits: Tensor, calendar: Calendar) -> Tensor:
    return waits * (10 / int(calendar.scales[0]))


def _each(per_query: Tensor, candidates: Tensor) -> Tensor:
    return per_query[None, :, None].expand(1, *candidates.shape)
