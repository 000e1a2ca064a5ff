"""Rows of a flat array, gathered end to end by index arithmetic."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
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
        lengths = ends - starts
        offsets = functional.pad(lengths.cumsum(0), (1, 0))
        owners = torch.repeat_interleave(lengths)
        steps = torch.arange(len(owners), device=owners.device) - offsets.index_select(0, owners)
        positions = starts.index_select(0, owners) + steps
        return Windows(positions, owners, steps, offsets, lengths, None)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def ages(self) -> Tensor:
        """Per token: 0 for its window's newest."""
        return (self.spread(self.lengths - 1) - self.steps).clamp(min=0)

    @property
    def last(self) -> Tensor:
        """Per window: its newest token. It means nothing for an empty window."""
        return (self.offsets[:-1] + self.lengths - 1).clamp(min=0)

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
        """Per window: the sum of one number per token, padding included."""
        return per_token.new_zeros(len(self)).index_add(0, self.owners, per_token)

    def softmax(self, logits: Tensor, among: Tensor | None = None) -> Tensor:
        """Weights that sum to 1 over each window's tokens that are `among`, or are all 0."""
        lowest = torch.finfo(logits.dtype).min
        if among is not None:
            logits = logits.masked_fill(~among, -torch.inf)
        peaks = logits.new_full((len(self),), lowest)
        peaks.scatter_reduce_(0, self.owners, logits.detach(), "amax")
        weights = (logits - self.spread(peaks)).exp()
        # The peak alone contributes 1, so only an empty sum is raised by the clamp.
        return weights / self.spread(self.total(weights).clamp(min=0.5))

    def pool(self, vectors: Tensor, weights: Tensor, rows: Tensor | None = None) -> Tensor:
        """Per window: the weighted sum of its tokens' vectors. Token t's is `vectors[rows[t]]`."""
        if rows is None:
            rows = torch.arange(len(weights), device=weights.device)
        return functional.embedding_bag(
            rows, vectors, self.offsets[:-1], mode="sum", per_sample_weights=weights
        )

    def mean(self, vectors: Tensor, rows: Tensor | None = None) -> Tensor:
        """Per window: the mean of its tokens' vectors, or zeros if it has none."""
        return self.pool(vectors, self.spread(1 / self.lengths.clamp(min=1)), rows)


@dataclass(frozen=True)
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
