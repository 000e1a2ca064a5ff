"""Dense operations on ragged batches, for scoring: none has a gradient.

Bag b is the tokens from `offsets[b]` up to `offsets[b + 1]`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import check_ids, check_offsets, check_tensor
from seqrec_cli.kernels.sparse import owners_of

_PRODUCTS_AT_ONCE = 1 << 22


def gathered_dots(vectors: Tensor, offsets: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """Each token's vector dotted with its bag's `rows` of the table: (tokens, size)."""
    if (kernel := backend.native("gathered_dots", vectors.device)) is None:
        return gathered_dots_reference(vectors, offsets, table, rows)
    results = vectors.new_empty(vectors.shape[0], rows.shape[1])
    kernel(vectors=vectors, bag_offsets=offsets, table=table, rows=rows, results=results)
    return results


def gathered_dots_reference(
    vectors: Tensor, offsets: Tensor, table: Tensor, rows: Tensor
) -> Tensor:
    check_ids("rows", rows, len(table))
    step = max(_PRODUCTS_AT_ONCE // max(rows.shape[1] * table.shape[1], 1), 1)
    pieces = zip(owners_of(offsets).split(step), vectors.split(step), strict=True)
    return torch.cat([(table[rows[bags]] @ own[:, :, None])[:, :, 0] for bags, own in pieces])


def reduce_bags(vectors: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Per column of `weights` and per bag, the weighted sum of vectors: (channels, bags, width).

    With no weights it is their maximum, in one channel.
    """
    if not len(vectors) or (kernel := backend.native("reduce_bags", vectors.device)) is None:
        return reduce_bags_reference(vectors, offsets, weights)
    channels = 1 if weights is None else weights.shape[1]
    results = vectors.new_empty(channels, len(offsets) - 1, vectors.shape[1])
    kernel(vectors=vectors, weights=weights, bag_offsets=offsets, results=results)
    return results


def reduce_bags_reference(vectors: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
    owners, shape = owners_of(offsets), (len(offsets) - 1, vectors.shape[1])
    if weights is None:
        places = owners[:, None].expand_as(vectors)
        return vectors.new_full(shape, -torch.inf).scatter_reduce(0, places, vectors, "amax")[None]
    weighted = weights.T[:, :, None] * vectors
    return vectors.new_zeros(len(weighted), *shape).index_add_(1, owners, weighted)


@dataclass(frozen=True, eq=False)
class SortedRows:
    """Ragged rows of int64, each in rising order. They are checked once, and must not change."""

    offsets: Tensor
    values: Tensor

    def __post_init__(self) -> None:
        check_tensor("values", self.values, (None,), torch.int64)
        check_offsets("offsets", self.offsets, len(self.values), self.values.device)

    def count_below(self, rows: Tensor, cuts: Tensor) -> Tensor:
        """How many values of each of a query's `rows` lie below each of its `cuts`.

        `rows` is (queries, size), `cuts` (queries, cuts), and the result (cuts, queries, size).
        """
        if (kernel := backend.native("count_below", rows.device)) is None:
            return self._count_below_reference(rows, cuts)
        results = rows.new_empty(cuts.shape[1], *rows.shape, dtype=torch.float32)
        kernel(offsets=self.offsets, values=self.values, rows=rows, cuts=cuts, results=results)
        return results

    def _count_below_reference(self, rows: Tensor, cuts: Tensor) -> Tensor:
        check_ids("rows", rows, len(self.offsets) - 1)
        values, shape = functional.pad(self.values, (0, 1)), (cuts.shape[1], *rows.shape)
        low, high = self.offsets[rows].expand(shape), self.offsets[rows + 1].expand(shape)
        for _ in range(int(self.offsets.diff().max()).bit_length()):
            middle = (low + high) // 2
            is_below = (values[middle] < cuts.T[:, :, None]) & (low < high)
            low, high = torch.where(is_below, middle + 1, low), torch.where(is_below, high, middle)
        return (low - self.offsets[rows]).float()
