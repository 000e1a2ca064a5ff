"""What a feature group is given: each history's candidates, and what the groups share."""

from functools import cache

import torch
from torch import Tensor

from seqrec_cli.kernels import SparseMatrix, gathered_dots
from seqrec_cli.nn.histories import Histories

RECENT_EVENTS = 30
# The ways to weigh a recent event: only the last one, with fast and slow decay per step, and by
# how long before the last one it came. A history with no times has the first three.
WEIGHTINGS = ("last", "fast", "slow", "time")
_DECAYS = (0.0, 0.6, 0.9)


class Candidates:
    """The *tokens* are the events of `recent`: each history's newest, end to end."""

    def __init__(
        self,
        histories: Histories,
        items: Tensor,
        queries: Tensor,
        vectors: Tensor,
        directions: Tensor,
        usual_gap: int | None,
    ) -> None:
        """`directions` are the vectors at unit length. With no times, `usual_gap` is None."""
        self.histories = histories
        self.items = items.clamp(min=0)  # (queries, candidates); an empty place holds item 0
        self.is_empty = items < 0
        self.queries = queries  # (queries, width)
        self.vectors = vectors  # (all items, width)
        self.usual_gap = usual_gap  # microseconds between a user's events
        self.log_lengths = histories.log_lengths()

        recent = self.recent = histories.recent(RECENT_EVENTS)
        self.recent_items = histories.items(recent)
        # (tokens, weightings)
        self.weights = recent.by_age(decay_table(_DECAYS, RECENT_EVENTS, items.device))
        if usual_gap is not None and histories.log.times is not None:
            times = recent.gather(histories.log.times)
            self.last_times = times.index_select(0, recent.last)
            waits = self.in_tenth_gaps(recent.spread(self.last_times) - times)
            self.weights = torch.cat([self.weights, waits.add_(1).reciprocal_().unsqueeze(1)], 1)
        # The same, scaled so that each history's sum to 1.
        self.shares = recent.normalised(self.weights)
        # Of each token's item with its history's candidates: (tokens, candidates).
        past = directions.index_select(0, self.recent_items)
        self.cosines = gathered_dots(past, recent.offsets, directions, self.items)

    def in_tenth_gaps(self, waits: Tensor) -> Tensor:
        assert self.usual_gap is not None
        return waits.float() * (10 / self.usual_gap)

    def matches(
        self, matrix: SparseMatrix, weights: Tensor, probes: SparseMatrix | None = None
    ) -> Tensor:
        """The weighted sum of the recent items' rows, read at each candidate's column.

        With `probes`, the sum is dotted with the candidate's row of that matrix. The result is
        (the matrix's planes, weightings, queries, candidates).
        """
        rows, offsets = self.recent_items, self.recent.offsets
        return matrix.sum_rows_at(rows, offsets, weights.float(), self.items, probes)

    def means(self, per_token: Tensor) -> Tensor:
        """From (tokens, candidates) to a weighted mean per weighting, query and candidate."""
        return self.recent.reduce(per_token.float(), self.shares)

    def names(self, *stems: str) -> tuple[str, ...]:
        """A feature name for each stem and weighting, such as `forward.slow`."""
        return _names(stems, len(WEIGHTINGS) - (self.usual_gap is None))


@cache
def decay_table(decays: tuple[float, ...], length: int, device: torch.device) -> Tensor:
    """For `Windows.by_age`: each decay to the power of an age, oldest first."""
    with torch.inference_mode(False):
        ages = torch.arange(length - 1, -1, -1, dtype=torch.float32, device=device)
        return torch.stack([decay**ages for decay in decays], 1)


@cache
def _names(stems: tuple[str, ...], weightings: int) -> tuple[str, ...]:
    return tuple(f"{stem}.{each}" for stem in stems for each in WEIGHTINGS[:weightings])
