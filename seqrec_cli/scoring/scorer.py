"""Retrieve with the top-N kernel, then rescore the best. `top` and `ranks` agree by design."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Repeats
from seqrec_cli.kernels import ItemIndex, SparseRows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.model import Model
from seqrec_cli.scoring.adjust import adjust, favourites
from seqrec_cli.scoring.features import Features, features_of
from seqrec_cli.scoring.ranker import Ranker
from seqrec_cli.scoring.signals import Signals

MISS = torch.iinfo(torch.int64).max
_ITEMS_PER_BLOCK = 16_384
_QUERIES_PER_BLOCK = 1024


@torch.no_grad()
def index_of(model: Model, item_count: int, device: torch.device) -> ItemIndex:
    items = torch.arange(item_count, device=device)
    first = model.keys(items[:1])
    vectors = first.new_empty(item_count, first.shape[1])
    for block in items.split(_ITEMS_PER_BLOCK):
        vectors[block] = model.keys(block)
    return ItemIndex(vectors)


def blocks(histories: Histories) -> Iterator[slice]:
    size = _QUERIES_PER_BLOCK * (1 if histories.ends.is_cpu else 8)
    return (slice(start, start + size) for start in range(0, len(histories), size))


@dataclass
class Shortlist:
    """The candidates of the ranker, and the first stage's list that goes on below them."""

    queries: Tensor
    candidates: Tensor  # (queries, size), with -1 in empty places
    own_counts: Tensor | None  # (queries, 1): candidates from the history, not from the scan
    adjust: SparseRows | None  # of the scan, which leaves those out
    scan_scores: Tensor
    scan_items: Tensor
    passed_over: Tensor  # which of the scan's items are not candidates


@dataclass(frozen=True)
class Scorer:
    model: Model  # in evaluation mode
    index: ItemIndex
    repeats: Repeats
    signals: Signals | None = None
    transition_weight: float = 0.0
    # By whether histories have times. Empty for the first stage alone.
    rankers: Mapping[bool, Ranker] = field(default_factory=dict)

    @torch.inference_mode()
    def top(
        self,
        histories: Histories,
        k: int,
        allowed: Tensor | None = None,
        cross_fitted: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Scores and items, best first, for one block of histories. Empty places hold item -1."""
        k = min(k, len(self.index))
        if not self.rankers:
            return self.index.topn(self.queries(histories), k, self.adjust(histories), allowed)
        shortlist = self.shortlist(histories, allowed, k)
        scores = self._rescore(histories, shortlist, cross_fitted)
        if k <= scores.shape[1]:
            best, order = scores.sort(dim=1, descending=True, stable=True)
            best, order = best.narrow(1, 0, k), order.narrow(1, 0, k)
            if not best.isneginf().any():
                return best, shortlist.candidates.gather(1, order)
        # The rest keep the first stage's order and gaps, moved to below the worst candidate.
        floors = scores.nan_to_num(neginf=torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
        rest = shortlist.scan_scores.where(shortlist.passed_over, -torch.inf)
        rest = rest - rest.amax(1, keepdim=True).nan_to_num(neginf=0) + floors - 1
        scores, order = torch.cat([scores, rest], 1).sort(dim=1, descending=True, stable=True)
        items = torch.cat([shortlist.candidates, shortlist.scan_items], 1).gather(1, order[:, :k])
        return scores[:, :k], items.masked_fill(scores[:, :k] == -torch.inf, -1)

    @torch.no_grad()
    def ranks(
        self, histories: Histories, targets: Tensor, depth: int = MISS, cross_fitted: bool = False
    ) -> Tensor:
        """Each target's place in `top`, ties against it; MISS if it is absent or below `depth`."""
        parts = [
            self._ranks(histories.take(block), targets[block], depth, cross_fitted)
            for block in blocks(histories)
        ]
        ranks = torch.cat([targets[:0], *parts])
        return ranks.masked_fill(ranks > min(depth, len(self.index)), MISS)

    def _ranks(
        self, histories: Histories, targets: Tensor, depth: int, cross_fitted: bool
    ) -> Tensor:
        if not self.rankers:
            return self.index.rank(self.queries(histories), targets, self.adjust(histories))
        shortlist = self.shortlist(histories)
        scores = self._rescore(histories, shortlist, cross_fitted)
        is_target = shortlist.candidates == targets[:, None]
        own = scores.masked_fill(~is_target, -torch.inf).amax(1, keepdim=True)
        below: Tensor | int = MISS
        if depth > self.model.settings.candidates:
            below = self.index.rank(shortlist.queries, targets, shortlist.adjust)
            if shortlist.own_counts is not None:
                below += shortlist.own_counts[:, 0]
        return torch.where(own[:, 0] > -torch.inf, (scores >= own).sum(1), below)

    def adjust(self, histories: Histories, left_out: Tensor | None = None) -> SparseRows | None:
        """The sparse part of the scores: the transition term, and -inf for excluded items."""
        excludes, weight = self.repeats == "exclude", self.transition_weight
        if not (excludes or weight or left_out is not None):
            return None
        return adjust(histories, len(self.index), self.signals, weight, excludes, left_out)

    def shortlist(
        self, histories: Histories, allowed: Tensor | None = None, k: int = 0
    ) -> Shortlist:
        assert self.signals is not None
        size = min(self.model.settings.candidates, len(self.index))
        queries, own = self.queries(histories), None
        if self.repeats == "allow":
            own = favourites(histories, self.signals, size // 2, allowed)
        adjusted = self.adjust(histories, own)
        scores, items = self.index.topn(queries, max(size + 1, k), adjusted, allowed)

        if own is None:
            own_counts, first_out = None, scores.narrow(1, size, 1)
        else:
            own_counts = (own >= 0).sum(1, keepdim=True)
            first_out = scores.gather(1, size - own_counts)
        # An item that ties with the first one left out is left out too: ids must not decide.
        passed_over = scores <= first_out
        candidates = items.masked_fill(passed_over, -1).narrow(1, 0, size).contiguous()
        if own is not None:
            # Wherever one of the two holds an item, the other holds -1.
            candidates[:, size - own.shape[1] :].clamp_(min=own)
        return Shortlist(queries, candidates, own_counts, adjusted, scores, items, passed_over)

    def features(self, histories: Histories, queries: Tensor, candidates: Tensor) -> Features:
        assert self.signals is not None
        vectors = self.index.items
        return features_of(
            self.signals, histories, candidates, queries, vectors, self._inverse_norms
        )

    def _rescore(self, histories: Histories, shortlist: Shortlist, cross_fitted: bool) -> Tensor:
        features = self.features(histories, shortlist.queries, shortlist.candidates)
        users = histories.users if cross_fitted else None
        return self.rankers[features.is_timed].rescore(features.values, shortlist.candidates, users)

    @cached_property
    def queries(self) -> Callable[[Histories], Tensor]:
        return self.model.frozen_queries()

    @cached_property
    def _inverse_norms(self) -> Tensor:
        return 1 / torch.linalg.vector_norm(self.index.items, dim=1).clamp(min=1e-12)
