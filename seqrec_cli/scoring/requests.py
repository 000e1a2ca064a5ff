"""A batch of requests, in the catalogue's numbers: the histories, and what each list may hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.kernels import ItemIndex, SparseRows, exclude_columns
from seqrec_cli.nn.histories import Histories

_REQUESTS_PER_BLOCK = 1024
_SEEN_ITEMS_PER_BLOCK = 1 << 21
_PLACES_PER_BLOCK = 1 << 20


@dataclass(frozen=True, eq=False)
class Constraints:
    allows_repeats: bool
    allowed: Tensor | None = None  # a mask over the catalogue
    excluded: tuple[int, ...] = ()  # a few items: cheaper than a mask, which needs its own scan


@dataclass(frozen=True)
class Requests:
    histories: Histories
    constraints: Sequence[Constraints]  # one per history, or a single one for all
    queries: Tensor | None = None  # the model's, if the histories have been encoded already

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, slice) and rows == slice(None):
            return self
        constraints = self.constraints
        if len(constraints) > 1 and isinstance(rows, slice):
            constraints = constraints[rows]
        elif len(constraints) > 1 and isinstance(rows, Tensor):
            constraints = [constraints[row] for row in rows.tolist()]
        queries = None if self.queries is None else self.queries[rows]
        return type(self)(self.histories.take(rows), constraints, queries)

    def blocks(self, item_count: int, k: int = 1) -> Iterator[slice]:
        """Slices whose scratch memory is bounded, however long their histories and lists are."""
        histories = self.histories
        if len(histories) == 1:
            yield slice(None)
            return
        most = min(_REQUESTS_PER_BLOCK, max(_PLACES_PER_BLOCK // k, 1))
        most *= 1 if histories.ends.is_cpu else 8
        seen = (histories.ends - histories.starts).clamp(max=item_count).cumsum(0).cpu().numpy()
        start = 0
        while start < len(seen):
            limit = _SEEN_ITEMS_PER_BLOCK + (seen[start - 1] if start else 0)
            end = min(max(int(seen.searchsorted(limit, "right")), start + 1), start + most)
            yield slice(start, end)
            start = end

    @property
    def allows_any_repeats(self) -> bool:
        return any(each.allows_repeats for each in self.constraints)

    def topn(
        self, index: ItemIndex, queries: Tensor, adjust: SparseRows | None, k: int
    ) -> tuple[Tensor, Tensor]:
        """`index.topn` under each request's mask."""
        scores, items = self._per_mask(
            lambda own, *rest: index.topn(own, k, *rest), adjust, queries
        )
        return scores, items

    def rank(
        self, index: ItemIndex, queries: Tensor, adjust: SparseRows | None, targets: Tensor
    ) -> Tensor:
        """`index.rank` under each request's mask."""
        return self._per_mask(lambda *own: [index.rank(*own)], adjust, queries, targets)[0]

    def best_of(
        self, index: ItemIndex, k: int, query: Tensor | None = None, taken: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The best allowed items for one shared query. With none, the index holds plain scores."""
        queries = index.items.new_ones(1, 1) if query is None else query
        adjust = self.excluding(None, len(index), taken)
        return self.topn(index, queries.expand(len(self), -1), adjust, k)

    def _per_mask(
        self, search: Callable[..., Sequence[Tensor]], adjust: SparseRows | None, *inputs: Tensor
    ) -> Sequence[Tensor]:
        """One scan of the catalogue takes one mask, so requests that share a mask share a scan."""
        found, places = [], []
        for allowed, rows in self._masks():
            if rows is None:
                return search(*inputs, adjust, allowed)
            own = (each[rows] for each in inputs)
            found.append(search(*own, adjust and adjust.take(rows), allowed))
            places.append(rows)
        order = torch.cat(places).argsort()
        return [torch.cat(each)[order] for each in zip(*found, strict=True)]

    def _masks(self) -> list[tuple[Tensor | None, Tensor | None]]:
        """Each different mask, with the rows that have it. Rows of None are all of them."""
        groups: dict[int, list[int]] = {}
        for row, each in enumerate(self.constraints):
            groups.setdefault(id(each.allowed), []).append(row)
        if len(groups) == 1:
            return [(self.constraints[0].allowed, None)]
        as_tensor = self.histories.ends.new_tensor
        return [(self.constraints[rows[0]].allowed, as_tensor(rows)) for rows in groups.values()]

    def excluding(
        self, scores: SparseRows | None, item_count: int, taken: Tensor | None = None
    ) -> SparseRows | None:
        """The scores, with -inf for each request's excluded items and its row of `taken`."""
        for items, offsets in self._exclusions(taken):
            scores = exclude_columns(scores, items, offsets, item_count)
        return scores

    def _exclusions(self, taken: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Bags of items, as the items and their offsets."""
        as_tensor = self.histories.ends.new_tensor
        if not self.allows_any_repeats:
            yield self.histories.seen()
        elif not all(each.allows_repeats for each in self.constraints):
            allows_repeats = as_tensor([each.allows_repeats for each in self.constraints])
            yield self.histories.seen(unless=allows_repeats.bool())
        if any(each.excluded for each in self.constraints):
            lists = [each.excluded for each in self.constraints]
            lists *= len(self) // len(lists)
            items = as_tensor([item for each in lists for item in each])
            yield items, as_tensor([0, *map(len, lists)]).cumsum(0)
        if taken is not None:
            is_item = taken >= 0
            yield taken[is_item], functional.pad(is_item.sum(1).cumsum(0), (1, 0))

    def masked(self, scores: SparseRows) -> SparseRows:
        """The scores, with -inf where a request's mask rules the item out."""
        values = scores.values
        for allowed, rows in self._masks():
            if allowed is not None:
                is_out = ~allowed[scores.columns]
                if rows is not None:
                    is_out &= torch.isin(scores.entry_rows(), rows)
                values = values.masked_fill(is_out, -torch.inf)
        return scores._replace(values=values)
