"""Weighted sums of a sparse matrix's rows: kept sparse, or read at a few places.

A *bag* is a ragged list, as in `embedding_bag`: bag b is `ids[offsets[b]:offsets[b + 1]]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import check_ids, check_offsets, check_tensor
from seqrec_cli.kernels.sparse import SparseRows, ValidRows, checked_rows, owners_of


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """CSR with one or more values per entry: *planes* that share their pattern.

    With no arrays it is the identity. It is checked once, here, and must not change afterwards.
    """

    row_count: int
    column_count: int
    offsets: Tensor | None = None  # (rows + 1,) int64
    columns: Tensor | None = None  # (entries,) int32
    values: Tensor | None = None  # (entries, planes) float32

    def __post_init__(self) -> None:
        if self.offsets is None or self.columns is None or self.values is None:
            if self.row_count != self.column_count or self.offsets is not None:
                raise ValueError("a sparse matrix needs offsets, columns and values")
            return
        device = self.offsets.device
        check_tensor("offsets", self.offsets, (self.row_count + 1,), torch.int64)
        check_tensor("columns", self.columns, (None,), torch.int32, device)
        check_tensor("values", self.values, (len(self.columns), None), torch.float32, device)
        check_offsets("offsets", self.offsets, len(self.columns), device)
        check_ids("columns", self.columns, self.column_count)

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(size, size)

    @classmethod
    def of(
        cls, offsets: Any, columns: Any, values: Any, column_count: int, device: torch.device
    ) -> Self:
        """From NumPy arrays. `values` is (entries,) or (entries, planes)."""
        values = values[:, None] if values.ndim == 1 else values
        typed = zip((offsets, columns, values), (np.int64, np.int32, np.float32), strict=True)
        tensors = (torch.as_tensor(np.ascontiguousarray(*each), device=device) for each in typed)
        return cls(len(offsets) - 1, column_count, *tensors)

    @cached_property
    def planes(self) -> int:
        return 1 if self.values is None else self.values.shape[1]

    def sum_rows(self, rows: Tensor, offsets: Tensor, weights: Tensor | None = None) -> SparseRows:
        """Per bag of `rows`: the sum of those rows. `weights` is (tokens,) or (tokens, planes)."""
        tokens, batch, device = rows.shape[0], offsets.shape[0] - 1, rows.device
        if weights is None:
            weights = torch.ones(tokens, dtype=torch.float32, device=device)
        if weights.dim() == 1:
            weights = weights.float()[:, None].expand(-1, self.planes)
        if (kernel := backend.native("sum_rows", device)) is None:
            return self._sum_rows_reference(rows, offsets, weights)
        room = min(tokens * self._longest_row, batch * self.column_count)
        return _written_rows(
            kernel,
            (batch, self.column_count),
            room,
            **self._arguments,
            longest_row=self._longest_row,
            rows=rows,
            weights=weights,
            bag_offsets=offsets,
        )

    def sum_rows_at(
        self,
        rows: Tensor,
        offsets: Tensor,
        weights: Tensor,
        at: Tensor,
        probes: "SparseMatrix | None" = None,
    ) -> Tensor:
        """Each bag's weighted sum of rows, read at the columns `at`, which is (bags, size).

        With `probes`, the sum is dotted with that matrix's rows `at` instead. `weights` is
        (tokens, channels), and the result (planes, channels, bags, size).
        """
        probes = probes or self._own_columns
        if probes.column_count != self.column_count or probes.planes != 1:
            raise ValueError("probes must have one plane, and as many columns as the matrix")
        if (kernel := backend.native("sum_rows_at", at.device)) is None:
            return self._sum_rows_at_reference(rows, offsets, weights, at, probes)
        results = weights.new_empty(self.planes, weights.shape[1], *at.shape)
        kernel(
            **self._arguments,
            rows=rows,
            weights=weights,
            bag_offsets=offsets,
            probe_offsets=probes.offsets,
            probe_columns=probes.columns,
            probe_values=probes.values,
            probe_count=probes.row_count,
            at=at,
            results=results,
        )
        return results

    def _sum_rows_reference(self, rows: Tensor, offsets: Tensor, weights: Tensor) -> SparseRows:
        tokens, columns, values = self._entries(rows)
        cells = owners_of(offsets)[tokens] * self.column_count + columns
        return SparseRows.summed(
            cells, (values * weights[tokens]).sum(1), (len(offsets) - 1, self.column_count)
        )

    def _sum_rows_at_reference(
        self, rows: Tensor, offsets: Tensor, weights: Tensor, at: Tensor, probes: "SparseMatrix"
    ) -> Tensor:
        tokens, columns, values = self._entries(rows)
        cells, places = torch.unique(
            owners_of(offsets)[tokens] * self.column_count + columns, return_inverse=True
        )
        # The extra last row stays zero. It is read for any cell that is not in the sums.
        sums = weights.new_zeros(len(cells) + 1, self.planes, weights.shape[1])
        sums.index_add_(0, places, values[:, :, None] * weights[tokens, None])

        slots, columns, values = probes._entries(at.flatten())
        wanted = slots // max(at.shape[1], 1) * self.column_count + columns
        found = torch.searchsorted(cells, wanted)
        found = found.masked_fill(functional.pad(cells, (0, 1), value=-1)[found] != wanted, -1)
        results = sums.new_zeros(at.numel(), *sums.shape[1:])
        results.index_add_(0, slots, sums[found] * values[:, :, None])
        return results.permute(1, 2, 0).unflatten(2, at.shape)

    def _entries(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Per entry of these rows: its row's place in `rows`, its column and its values."""
        check_ids("rows", rows, self.row_count)
        if self.offsets is None or self.columns is None or self.values is None:
            ones = torch.ones(len(rows), 1, dtype=torch.float32, device=rows.device)
            return torch.arange(len(rows), device=rows.device), rows, ones
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        owners = torch.repeat_interleave(ends - starts)
        shifts = ends - (ends - starts).cumsum(0)
        entries = torch.arange(len(owners), device=rows.device) + shifts[owners]
        return owners, self.columns[entries].long(), self.values[entries]

    @cached_property
    def _longest_row(self) -> int:
        return 1 if self.offsets is None or not self.row_count else int(self.offsets.diff().max())

    @cached_property
    def _own_columns(self) -> "SparseMatrix":
        return SparseMatrix.identity(self.column_count)

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        return {
            "matrix_offsets": self.offsets,
            "matrix_columns": self.columns,
            "matrix_values": self.values,
            "row_count": self.row_count,
            "column_count": self.column_count,
            "planes": self.planes,
        }


def exclude_columns(
    rows: SparseRows | None, excluded: Tensor, offsets: Tensor, column_count: int
) -> SparseRows:
    """The rows, or empty ones, with -inf in each one's bag of `excluded` columns."""
    tokens, batch, device = excluded.shape[0], offsets.shape[0] - 1, excluded.device
    shape = batch, column_count
    rows = None if rows is None else checked_rows(rows, shape, device)
    if (kernel := backend.native("exclude_columns", device)) is None:
        check_ids("excluded", excluded, column_count)
        cells = owners_of(offsets) * column_count + excluded
        values = torch.full_like(cells, -torch.inf, dtype=torch.float32)
        if rows is not None:
            cells = torch.cat([cells, rows.entry_rows() * column_count + rows.columns])
            values = torch.cat([values, rows.values])
        return SparseRows.summed(cells, values, shape)
    from_offsets, from_columns, from_values = rows or (None, None, None)
    return _written_rows(
        kernel,
        shape,
        tokens + (0 if rows is None else rows.columns.shape[0]),
        from_offsets=from_offsets,
        from_columns=from_columns,
        from_values=from_values,
        column_count=column_count,
        excluded=excluded,
        bag_offsets=offsets,
    )


def top_columns(rows: SparseRows | Tensor, k: int) -> Tensor:
    """Per row: the columns of its k largest values, ties to the lower column, then -1s.

    A value of -inf or NaN counts as absent.
    """
    offsets, columns, values = (None, None, rows.flatten()) if isinstance(rows, Tensor) else rows
    if (kernel := backend.native("top_columns", values.device)) is None:
        return top_columns_reference(rows, k)
    batch = rows.shape[0] if isinstance(rows, Tensor) else len(rows.offsets) - 1
    results = values.new_empty(batch, k, dtype=torch.int64)
    kernel(offsets=offsets, columns=columns, values=values, results=results)
    return results


def top_columns_reference(rows: SparseRows | Tensor, k: int) -> Tensor:
    if isinstance(rows, Tensor):
        rows = functional.pad(
            rows.nan_to_num(-torch.inf, torch.inf, -torch.inf), (0, k), value=-torch.inf
        )
        values, columns = rows.sort(dim=1, descending=True, stable=True)
        return columns.masked_fill(values == -torch.inf, -1)[:, :k]
    order, owners = (rows.values > -torch.inf).nonzero()[:, 0], rows.entry_rows()
    for key in (rows.columns, -rows.values, owners):
        order = order[key[order].argsort(stable=True)]
    owners = owners[order]
    places = torch.arange(len(order), device=order.device) - torch.searchsorted(owners, owners)
    results = rows.columns.new_full((len(rows.offsets) - 1, k + 1), -1)
    results[owners, places.clamp(max=k)] = rows.columns[order]
    return results[:, :k]


def _written_rows(
    kernel: Callable[..., int], shape: tuple[int, int], room: int, **inputs: Any
) -> SparseRows:
    """Call a kernel that writes at most `room` entries."""
    like = inputs["bag_offsets"]
    offsets, columns = like.new_empty(shape[0] + 1), like.new_empty(room)
    values = like.new_empty(room, dtype=torch.float32)
    count = kernel(**inputs, offsets=offsets, columns=columns, values=values)
    rows = ValidRows(offsets, columns.resize_(count), values.resize_(count))
    rows.shape = shape
    return rows
