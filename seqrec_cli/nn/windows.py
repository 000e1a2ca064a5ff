"""Rows of a flat array, gathered end to end by index arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.kernels import reduce_bags


@dataclass
class Windows:
    """Window w owns the tokens `offsets[w]` to `offsets[w + 1]`, oldest first.

    On the CPU there is no padding. A CUDA graph needs fixed shapes: see `PaddedWindows`.
    """

    positions: Tensor  # per token: its place in the flat array
    owners: Tensor  # per token: its window
    steps: Tensor  # per token: 0 for its window's oldest
    offsets: Tensor
    lengths: Tensor
    live: Tensor | None

    @staticmethod
    def over(starts: Tensor, ends: Tensor, padded_to: int | None = None) -> "Windows":
        """A window from each start up to its end."""
        if padded_to is not None:
            return PaddedWindows.of(starts, ends, padded_to)
        if ends.shape[0] == 1 and ends.is_cpu:
            return OneWindow(int(starts), int(ends))
        lengths = ends - starts
        offsets = functional.pad(lengths.cumsum(0), (1, 0))
        owners = torch.repeat_interleave(lengths)
        steps = torch.arange(len(owners), device=owners.device) - offsets.index_select(0, owners)
        positions = starts.index_select(0, owners) + steps
        return Windows(positions, owners, steps, offsets, lengths, None)

    def __len__(self) -> int:
        return self.lengths.shape[0]

    @property
    def ages(self) -> Tensor:
        """Per token: 0 for its window's newest."""
        return (self.spread(self.lengths - 1) - self.steps).clamp(min=0)

    @property
    def last(self) -> Tensor:
        """Per window: its newest token. It means nothing for an empty window."""
        return (self.offsets[:-1] + self.lengths - 1).clamp(min=0)

    def gather(self, flat: Tensor) -> Tensor:
        """Each token's entry of the flat array. It may be a view."""
        return flat.index_select(0, self.positions)

    def by_age(self, table: Tensor) -> Tensor:
        """Each token's row of a table whose last row is for the newest. It may be a view."""
        return table.index_select(0, len(table) - 1 - self.ages)

    def spread(self, per_window: Tensor) -> Tensor:
        """Each window's value, repeated for its tokens."""
        return per_window.index_select(0, self.owners)

    def newest(self, most: int, counts: Tensor | None = None) -> "Windows":
        """Each window's newest `counts` tokens, at most `most`. Its positions index our tokens."""
        ends = self.offsets[:-1] + self.lengths
        lengths = self.lengths if counts is None else torch.minimum(self.lengths, counts)
        padded_to = None if self.live is None else most
        return Windows.over(ends - lengths.clamp(max=most), ends, padded_to)

    def thinned(self, rate: float) -> "Windows":
        """Without a random share of the tokens. No window becomes empty."""
        kept = torch.rand(len(self.owners), device=self.owners.device) >= rate
        kept |= self.spread(self.total(kept.long()) == 0) & (
            self.steps == self.spread(self.lengths - 1)
        )
        lengths = self.total(kept.long())
        ends = lengths.cumsum(0)
        return replace(Windows.over(ends - lengths, ends), positions=self.positions[kept])

    def total(self, per_token: Tensor) -> Tensor:
        """Per window: the sum of its tokens' numbers or rows, padding included."""
        zeros = per_token.new_zeros(len(self), *per_token.shape[1:])
        return zeros.index_add(0, self.owners, per_token)

    def normalised(self, weights: Tensor) -> Tensor:
        """Each token's share of its window's total, in each column."""
        return weights / self.spread(self.total(weights))

    def softmax(self, logits: Tensor, among: Tensor | None = None) -> Tensor:
        """Weights that sum to 1 over each window's tokens that are `among`, or are all 0."""
        lowest = torch.finfo(logits.dtype).min
        if among is not None:
            logits = logits.masked_fill(~among, -torch.inf)
        peaks = logits.new_full((len(self),), lowest)
        peaks.scatter_reduce_(0, self.owners, logits.detach(), "amax")
        weights = (logits - self.spread(peaks)).exp()
        # A window with any token sums to at least 1, so the clamp only keeps 0 / 0 from empty ones.
        return weights / self.spread(self.total(weights).clamp(min=0.5))

    def pool(self, vectors: Tensor, weights: Tensor, rows: Tensor | None = None) -> Tensor:
        """Per window: the weighted sum of its tokens' vectors. Token t's is `vectors[rows[t]]`."""
        if rows is None:
            rows = torch.arange(len(weights), device=weights.device)
        return functional.embedding_bag(
            rows, vectors, self.offsets[:-1], mode="sum", per_sample_weights=weights
        )

    def attend(
        self, vectors: Tensor, logits: Tensor, rows: Tensor | None = None
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """For each row of logits: the `softmax` of that row, and the `pool` of vectors with it."""
        weights = [self.softmax(each) for each in logits]
        return weights, [self.pool(vectors, each, rows) for each in weights]

    def reduce(self, vectors: Tensor, weights: Tensor | None = None) -> Tensor:
        """For scoring: `kernels.reduce_bags` over the windows, as (channels, windows, width)."""
        return reduce_bags(vectors, self.offsets, weights)

    def mean(self, vectors: Tensor, rows: Tensor | None = None) -> Tensor:
        """Per window: the mean of its tokens' vectors, or zeros if it has none."""
        return self.pool(vectors, self.spread(1 / self.lengths.clamp(min=1)), rows)


@dataclass
class PaddedWindows(Windows):
    """Each window owns `size` tokens, and those past its length are not `live`.

    The results are those of `Windows`. Tokens form a grid here, which takes fewer launches.
    """

    live: Tensor
    size: int

    @staticmethod
    def of(starts: Tensor, ends: Tensor, size: int) -> "PaddedWindows":
        lengths = ends - starts
        tokens = torch.arange(len(starts) * size, device=starts.device)
        offsets = torch.arange(0, len(tokens) + 1, size, device=starts.device)
        steps = (tokens % size).view(-1, size)
        positions = torch.minimum(starts[:, None] + steps, ends[:, None] - 1).clamp(min=0).flatten()
        live = (steps < lengths[:, None]).flatten()
        return PaddedWindows(
            positions, tokens // size, steps.flatten(), offsets, lengths, live, size
        )

    def spread(self, per_window: Tensor) -> Tensor:
        return torch.repeat_interleave(per_window, self.size, dim=0)

    def thinned(self, rate: float) -> Windows:
        steps, live = self._grid(self.steps), self._grid(self.live)
        kept = (torch.rand(live.shape, device=live.device) >= rate) & live
        kept |= ~kept.any(1, keepdim=True) & (steps == self.lengths[:, None] - 1)
        kept_first = kept.byte().argsort(dim=1, descending=True, stable=True)
        positions = self._grid(self.positions).gather(1, kept_first).flatten()
        lengths = kept.sum(1)
        live = (steps < lengths[:, None]).flatten()
        return replace(self, positions=positions, lengths=lengths, live=live)

    def total(self, per_token: Tensor) -> Tensor:
        return self._grid(per_token).sum(1)

    def softmax(self, logits: Tensor, among: Tensor | None = None) -> Tensor:
        among = self.live if among is None else self.live & among
        logits = torch.where(among, logits, torch.finfo(logits.dtype).min)
        return self._grid(logits).softmax(1).flatten() * among

    def pool(self, vectors: Tensor, weights: Tensor, rows: Tensor | None = None) -> Tensor:
        if rows is not None:
            vectors = vectors.index_select(0, rows)
        return self.total(vectors * (weights * self.live)[:, None])

    def _grid(self, per_token: Tensor) -> Tensor:
        return per_token.unflatten(0, (len(self), self.size))


class OneWindow(Windows):
    """A batch of one, as in a single request. The results are those of `Windows`.

    Its time goes on calling operators, not on arithmetic, and plain slices need far fewer calls.
    """

    def __init__(self, start: int, end: int) -> None:
        self.start, self.size = start, end - start
        self.owners, self.steps, self.offsets, self.lengths = _layout(self.size)
        self.live = None

    @property
    def positions(self) -> Tensor:  # type: ignore[override]
        return self.steps + self.start

    @property
    def ages(self) -> Tensor:
        return torch.arange(self.size - 1, -1, -1)

    @property
    def last(self) -> Tensor:
        return torch.full((1,), max(self.size - 1, 0))

    def gather(self, flat: Tensor) -> Tensor:
        return flat[self.start : self.start + self.size]

    def by_age(self, table: Tensor) -> Tensor:
        return table[table.shape[0] - self.size :]

    def normalised(self, weights: Tensor) -> Tensor:
        return weights / weights.sum(0)

    def newest(self, most: int, counts: Tensor | None = None) -> Windows:
        most = most if counts is None else min(most, int(counts))
        return OneWindow(max(self.size - most, 0), self.size)

    def thinned(self, rate: float) -> Windows:
        plain = Windows(self.positions, self.owners, self.steps, self.offsets, self.lengths, None)
        return plain.thinned(rate)

    def total(self, per_token: Tensor) -> Tensor:
        return per_token.sum(0, keepdim=True)

    def softmax(self, logits: Tensor, among: Tensor | None = None) -> Tensor:
        return logits.softmax(0) if among is None else super().softmax(logits, among)

    def pool(self, vectors: Tensor, weights: Tensor, rows: Tensor | None = None) -> Tensor:
        return weights.unsqueeze(0).mm(vectors if rows is None else vectors.index_select(0, rows))

    def attend(
        self, vectors: Tensor, logits: Tensor, rows: Tensor | None = None
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        weights = logits.softmax(1)
        pooled = weights.mm(vectors if rows is None else vectors.index_select(0, rows))
        return weights.unbind(), pooled.split_with_sizes([1] * weights.shape[0])

    def reduce(self, vectors: Tensor, weights: Tensor | None = None) -> Tensor:
        if weights is None:
            return vectors.amax(0).view(1, 1, -1)
        return weights.t().mm(vectors).unsqueeze(1)


_LONGEST_CACHED = 512
_VERSION = attrgetter("_version")
_layouts: dict[int, tuple[Tensor, ...]] = {}


def _layout(size: int) -> tuple[Tensor, ...]:
    """The owners, steps, offsets and lengths of a `OneWindow`, kept until a model writes to one."""
    layout = _layouts.get(size)
    if layout is None or any(map(_VERSION, layout)):
        with torch.inference_mode(False):  # Training may get these tensors too.
            owners, steps = torch.zeros(size, dtype=torch.int64), torch.arange(size)
            layout = owners, steps, torch.tensor([0, size]), torch.tensor([size])
        if size <= _LONGEST_CACHED:
            _layouts[size] = layout
    return layout


def distinct(ids: Tensor, limit: int, fixed_shape: bool = False) -> tuple[Tensor, Tensor]:
    """The different values among ids below `limit`, and where each id is among them.

    With `fixed_shape` there may also be values that nothing refers to.
    """
    if not fixed_shape:
        values, places = torch.unique(ids, return_inverse=True)
        return values, places
    if limit <= len(ids):
        return torch.arange(limit, device=ids.device), ids
    ordered, order = ids.sort()
    ranks = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    values = torch.zeros_like(ids).scatter_(0, ranks, ordered)
    return values, torch.empty_like(ranks).scatter_(0, order, ranks)
