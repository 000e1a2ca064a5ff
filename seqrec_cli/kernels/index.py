"""Exact search of a catalogue by inner product."""

import operator
import threading
from typing import Any

import torch
from torch import Tensor

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import check_ids, check_tensor
from seqrec_cli.kernels.index_reference import rank_reference, topn_reference
from seqrec_cli.kernels.sparse import SparseRows, checked_rows

MOST_ITEMS = 2**31 - 1
SCREENED_WIDTHS = range(1, 4097)
# Making the int8 copy of the catalogue costs about as much as this many float32 scans.
ENCODING_SCANS = 4


class ItemIndex:
    """Scores `query · item + adjust` over all items, without a queries x items matrix.

    `adjust` has one sparse row per query, in which -inf excludes an item: `SparseRows`, a sparse
    CSR tensor or a SciPy CSR matrix. `allowed` is one mask over the items for all queries.
    The index shares the memory of `items`, and may be searched from several threads at once.
    """

    def __init__(self, items: Tensor) -> None:
        check_tensor("items", items, (None, None), torch.float32)
        if items.shape[1] == 0:
            raise ValueError("items must have at least one column")
        if items.shape[0] > MOST_ITEMS:
            raise ValueError(f"an index holds at most {MOST_ITEMS} items")
        self.items = items.detach().contiguous()
        self._lock = threading.Lock()
        self._codes: Tensor | None = None
        self._searched_version: int | None = None

    def __reduce__(self) -> tuple[type["ItemIndex"], tuple[Tensor]]:
        """A lock cannot be copied, so a copy starts again from the items."""
        return ItemIndex, (self.items,)

    def __len__(self) -> int:
        return self.items.shape[0]

    def topn(
        self, queries: Tensor, k: int, adjust: Any = None, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The scores and ids, both (queries, k), of each query's best items.

        Best first, ties to the lower id. An item that scores -inf or NaN is no candidate, and
        places with no candidate hold -inf and id -1.
        """
        k = operator.index(k)
        if k < 0:
            raise ValueError(f"k must not be negative, but is {k}")
        rows = self._checked(queries, adjust, allowed)
        if not (k and self._is_native("topn", queries)):
            return topn_reference(self.items, queries, k, rows, allowed)
        scores = queries.new_empty((queries.shape[0], k))
        ids = torch.empty_like(scores, dtype=torch.int64)
        self._search("topn", queries, rows, allowed, scores=scores, ids=ids)
        return scores, ids

    def rank(
        self, queries: Tensor, targets: Tensor, adjust: Any = None, allowed: Tensor | None = None
    ) -> Tensor:
        """The place of each query's target, where 1 is best.

        Items that tie with the target or score NaN count as ahead of it. A target that is itself
        no candidate gets `len(self) + 1`.
        """
        rows = self._checked(queries, adjust, allowed)
        check_tensor("targets", targets, (queries.shape[0],), torch.int64, self.items.device)
        check_ids("targets", targets, len(self))
        if not self._is_native("rank", queries):
            return rank_reference(self.items, queries, targets, rows, allowed)
        ranks = targets.new_empty(targets.shape)
        self._search("rank", queries, rows, allowed, targets=targets, ranks=ranks)
        return ranks

    def _checked(self, queries: Tensor, adjust: Any, allowed: Tensor | None) -> SparseRows | None:
        count, width = self.items.shape
        device = self.items.device
        check_tensor("queries", queries, (None, width), torch.float32, device)
        if allowed is not None:
            check_tensor("allowed", allowed, (count,), torch.bool, device)
        if adjust is None:
            return None
        return checked_rows(adjust, (queries.shape[0], count), device)

    def _is_native(self, kernel: str, queries: Tensor) -> bool:
        return queries.numel() > 0 and len(self) > 0 and backend.provides(kernel, self.items)

    def _search(
        self,
        kernel: str,
        queries: Tensor,
        adjust: SparseRows | None,
        allowed: Tensor | None,
        **rest: Tensor | int,
    ) -> None:
        offsets, columns, values = adjust or (None, None, None)
        backend.call(
            kernel,
            self.items.device,
            items=self.items,
            codes=self._screening_codes(queries.shape[0]),
            queries=queries,
            adjust_offsets=offsets,
            adjust_columns=columns,
            adjust_values=values,
            allowed=allowed,
            **rest,
        )

    def _screening_codes(self, batch: int) -> Tensor | None:
        """The int8 copy of the items, made once a batch or a second search calls for it."""
        items = self.items
        if items.shape[1] not in SCREENED_WIDTHS or not backend.provides("encode", items):
            return None
        version = 0 if items.is_inference() else items._version
        with self._lock:
            is_first_search = version != self._searched_version
            if is_first_search:
                self._codes, self._searched_version = None, version
            if self._codes is None and (batch >= ENCODING_SCANS or not is_first_search):
                count, width = items.shape
                size = backend.call("code_bytes", items.device, count=count, width=width)
                codes = items.new_empty(size, dtype=torch.uint8)
                backend.call("encode", items.device, items=items, codes=codes)
                self._codes = codes
            return self._codes
