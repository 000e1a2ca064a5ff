"""Retrieve a shortlist, then re-rank it. `top` gives lists, and `ranks` places in those lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.errors import InputError
from seqrec_cli.kernels import ItemIndex, SparseRows, top_columns
from seqrec_cli.kernels.sparse import checked_rows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.model import Model
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.features import FeatureMatrix, feature_matrix
from seqrec_cli.scoring.part import CandidateSource, FeatureGroup
from seqrec_cli.scoring.parts.transitions import Transitions
from seqrec_cli.scoring.ranker import Ranker
from seqrec_cli.scoring.requests import Requests

MISS = torch.iinfo(torch.int64).max
_ITEMS_PER_BLOCK = 16_384
_LISTS_IN_CACHE = 512


@torch.no_grad()
def index_of(model: Model, item_count: int, device: torch.device) -> ItemIndex:
    items = torch.arange(item_count, device=device)
    first = model.keys(items[:1])
    vectors = first.new_empty(item_count, first.shape[1])
    for block in items.split(_ITEMS_PER_BLOCK):
        vectors[block] = model.keys(block)
    return ItemIndex(vectors)


@dataclass
class Shortlist:
    """The re-ranker's candidates, and the first stage's list that goes on below them."""

    queries: Tensor
    candidates: Tensor  # (queries, size), with -1 in empty places
    offered_counts: Tensor | None  # (queries, 1): the candidates that came from sources
    adjust: SparseRows | None  # of the scan, which leaves those out
    scan_scores: Tensor
    scan_items: Tensor
    passed_over: Tensor  # which of the scan's items are not candidates


@dataclass(frozen=True)
class Scorer:
    model: Model  # in evaluation mode
    index: ItemIndex
    transitions: Transitions | None = None
    transition_weight: float = 0.0
    sources: Sequence[CandidateSource] = ()
    groups: Sequence[FeatureGroup] = ()
    # "timed" and "untimed", for histories with and without times. Empty for the first stage alone.
    rankers: Mapping[str, Ranker] = field(default_factory=dict)
    usual_gap: int | None = None
    trained_count: int | None = None  # later items were added after training

    @torch.inference_mode()
    def top(self, requests: Requests, k: int, cross_fitted: bool = False) -> tuple[Tensor, Tensor]:
        """Scores and items, best first, for one block of requests. Empty places hold item -1."""
        k = min(k, len(self.index))
        if not self.rankers:
            queries = self._queries(requests)
            return requests.topn(self.index, queries, self.adjust(requests), k)
        shortlist = self.shortlist(requests, k)
        scores = self._rerank(
            requests.histories, shortlist.queries, shortlist.candidates, cross_fitted
        )
        order = top_columns(scores, k)
        if order.min().item() >= 0:
            return scores.gather(1, order), shortlist.candidates.gather(1, order)
        # The rest keep the first stage's order and gaps, moved to below the worst candidate.
        floors = scores.nan_to_num(neginf=torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
        rest = shortlist.scan_scores.where(shortlist.passed_over, -torch.inf)
        rest = rest - rest.amax(1, keepdim=True).nan_to_num(neginf=0) + floors - 1
        scores, order = torch.cat([scores, rest], 1).sort(dim=1, descending=True, stable=True)
        items = torch.cat([shortlist.candidates, shortlist.scan_items], 1).gather(1, order[:, :k])
        return scores[:, :k], items.masked_fill(scores[:, :k] == -torch.inf, -1)

    @torch.inference_mode()
    def ranks(
        self, requests: Requests, targets: Tensor, depth: int = MISS, cross_fitted: bool = False
    ) -> Tensor:
        """Each target's place in `top`, ties against it; MISS if it is absent or below `depth`."""
        depth = min(depth, len(self.index))
        parts = [
            self._ranks(requests.take(block), targets[block], depth, cross_fitted)
            for block in requests.blocks(len(self.index))
        ]
        ranks = torch.cat([targets[:0], *parts])
        return ranks.masked_fill(ranks > depth, MISS)

    def _ranks(self, requests: Requests, targets: Tensor, depth: int, cross_fitted: bool) -> Tensor:
        if not self.rankers:
            queries = self._queries(requests)
            return requests.rank(self.index, queries, self.adjust(requests), targets)
        shortlist = self.shortlist(requests)
        scores = self._rerank(
            requests.histories, shortlist.queries, shortlist.candidates, cross_fitted
        )
        is_target = shortlist.candidates == targets[:, None]
        own = scores.masked_fill(~is_target, -torch.inf).amax(1, keepdim=True)
        below: Tensor | int = MISS
        if depth > int((shortlist.candidates >= 0).sum(1).min()):
            below = requests.rank(self.index, shortlist.queries, shortlist.adjust, targets)
            if shortlist.offered_counts is not None:
                below += shortlist.offered_counts[:, 0]
        return torch.where(own[:, 0] > -torch.inf, (scores >= own).sum(1), below)

    def adjust(self, requests: Requests, taken: Tensor | None = None) -> SparseRows | None:
        """The sparse part of the first stage: the transition term, and -inf for excluded items."""
        term = None
        if self.transitions is not None and self.transition_weight:
            term = self.transitions.term(requests.histories, self.transition_weight)
        return requests.excluding(term, len(self.index), taken)

    def shortlist(self, requests: Requests, k: int = 0) -> Shortlist:
        size = min(self.model.settings.candidates, len(self.index))
        queries, offered = self._queries(requests), self._offered(requests, size)
        adjust = self.adjust(requests, offered)
        scores, items = requests.topn(self.index, queries, adjust, max(size + 1, k))

        if offered is None:
            offered_counts, first_out = None, scores.narrow(1, size, 1)
        else:
            offered_counts = (offered >= 0).sum(1, keepdim=True)
            first_out = scores.gather(1, size - offered_counts)
        # An item that ties with the first one left out is left out too: ids must not decide.
        passed_over = scores <= first_out
        candidates = items.masked_fill(passed_over, -1)[:, :size]
        if offered is not None:
            # The sources fill the list from its end. Where one side holds an item, the other is -1.
            candidates[:, size - offered.shape[1] :].clamp_(min=offered.flip(1))
        return Shortlist(queries, candidates, offered_counts, adjust, scores, items, passed_over)

    def _offered(self, requests: Requests, size: int) -> Tensor | None:
        """Per request: the sources' items, each once, and then -1s."""
        offered, room = None, size - 1
        for source in self.sources:
            count = min(max(int(source.share * size), 1), room)
            if not count or (source.repeats_only and not requests.allows_any_repeats):
                continue
            room -= count
            items = self._best_of(source, requests, count, offered)
            if offered is not None:
                items = torch.cat([offered, items], 1)
                items = items.gather(1, (items < 0).byte().argsort(dim=1, stable=True))
            offered = items
        return offered

    def _best_of(
        self, source: CandidateSource, requests: Requests, count: int, taken: Tensor | None
    ) -> Tensor:
        scores, item_count = source.scores(requests.histories), len(self.index)
        if isinstance(scores, SparseRows):
            rows = checked_rows(scores, (len(requests), item_count), scores.values.device)
            allowed = requests.masked(requests.excluding(rows, item_count, taken) or rows)
            return top_columns(allowed, count)
        if not isinstance(scores, Tensor) or scores.shape != (item_count,):
            raise InputError(
                f"The source {source.name} must give a sparse row per history, as `sum_rows` does, "
                f"or a tensor with one score for each of the {item_count:,} items."
            )
        return requests.best_of(ItemIndex(scores.float()[:, None]), count, taken=taken)[1]

    def features(self, histories: Histories, queries: Tensor, items: Tensor) -> FeatureMatrix:
        """`items` has a row of candidates per history, in which -1 is an empty place."""
        candidates = Candidates(
            histories,
            items,
            queries,
            vectors=self.index.items,
            directions=self.directions,
            usual_gap=self.usual_gap if self._is_timed(histories) else None,
        )
        return feature_matrix(self.groups, candidates, self.trained_count or len(self.index))

    def ranker_for(self, histories: Histories, features: FeatureMatrix) -> Ranker:
        key = "timed" if self._is_timed(histories) else "untimed", features.names
        if key not in self._aligned_rankers:
            self._aligned_rankers[key] = self.rankers[key[0]].reading(features.names)
        return self._aligned_rankers[key]

    def _rerank(
        self, histories: Histories, queries: Tensor, candidates: Tensor, cross_fitted: bool
    ) -> Tensor:
        if histories.ends.is_cpu and (count := len(histories)) > _LISTS_IN_CACHE:
            halves = slice(count // 2), slice(count // 2, count)
            return torch.cat(
                [
                    self._rerank(
                        histories.take(half), queries[half], candidates[half], cross_fitted
                    )
                    for half in halves
                ]
            )
        features = self.features(histories, queries, candidates)
        ranker = self.ranker_for(histories, features)
        scores = ranker(features.values, histories.users if cross_fitted else None)
        scores.masked_fill_(features.is_empty, -torch.inf)
        return scores.nan_to_num_(nan=-torch.inf, posinf=torch.inf, neginf=-torch.inf)

    @torch.no_grad()
    def encoded(self, requests: Requests) -> Requests:
        """With their query vectors, for scoring them many times with one network."""
        blocks = requests.blocks(len(self.index))
        queries = torch.cat([self._queries(requests.take(block)) for block in blocks])
        return replace(requests, queries=queries)

    def _queries(self, requests: Requests) -> Tensor:
        queries = requests.queries
        return self.model.queries(requests.histories) if queries is None else queries

    def _is_timed(self, histories: Histories) -> bool:
        return self.usual_gap is not None and histories.log.times is not None

    @cached_property
    def directions(self) -> Tensor:
        """The item vectors at unit length."""
        vectors = self.index.items
        return vectors if self.model.settings.cosine else functional.normalize(vectors)

    @cached_property
    def _aligned_rankers(self) -> dict[tuple[str, tuple[str, ...]], Ranker]:
        return {}
