"""The sparse term that is added to each query's scores."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.kernels.checks import check_ids, check_offsets, check_tensor


class SparseRows(NamedTuple):
    """CSR rows: row r holds `values[offsets[r]:offsets[r + 1]]` at those `columns`.

    Columns should rise within a row. On a GPU they must, since nothing reads them back.
    """

    offsets: Tensor  # (rows + 1,) int64
    columns: Tensor  # (entries,) int64
    values: Tensor  # (entries,) float32

    def entry_rows(self) -> Tensor:
        """The row of each entry."""
        return owners_of(self.offsets)

    @staticmethod
    def summed(cells: Tensor, values: Tensor, shape: tuple[int, int]) -> "SparseRows":
        """From a value per cell, `row * width + column`. Equal cells add up, and -inf wins."""
        cells, places = torch.unique(cells, return_inverse=True)
        sums = values.new_zeros(len(cells)).index_add_(0, places, values.detach())
        sums.index_fill_(0, places[values == -torch.inf], -torch.inf)
        row_starts = torch.arange(shape[0] + 1, device=cells.device) * shape[1]
        return SparseRows(torch.searchsorted(cells, row_starts), cells % shape[1], sums)

    def take(self, rows: Tensor) -> "SparseRows":
        """These rows, which must be in rising order."""
        is_kept = torch.isin(self.entry_rows(), rows)
        offsets = functional.pad(self.offsets.diff()[rows].cumsum(0), (1, 0))
        return SparseRows(offsets, self.columns[is_kept], self.values[is_kept])


def owners_of(offsets: Tensor) -> Tensor:
    """[0, 2, 2, 5] -> [0, 0, 2, 2, 2]"""
    return torch.repeat_interleave(offsets.diff())


class ValidRows(SparseRows):
    """Rows that a CPU kernel wrote for a matrix of this shape, which need no second check."""

    shape: tuple[int, int]


def checked_rows(adjust: Any, shape: tuple[int, int], device: torch.device) -> SparseRows:
    """Any accepted form of `adjust` as valid rows with rising columns."""
    if isinstance(adjust, ValidRows) and adjust.shape == shape and adjust.values.device == device:
        return adjust
    if isinstance(adjust, SparseRows):
        return _normalised(adjust, shape, device)
    rows = _from_matrix(adjust)
    if tuple(adjust.shape) != shape:
        raise ValueError(f"adjust must have shape {shape}, not {tuple(adjust.shape)}")
    rows = _normalised(rows, shape, rows.values.device)
    return SparseRows(*(part.to(device) for part in rows))


def _from_matrix(matrix: Any) -> SparseRows:
    if isinstance(matrix, Tensor) and matrix.layout == torch.sparse_csr:
        offsets, columns, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
        return SparseRows(offsets.long(), columns.long(), values.detach().float())
    if getattr(matrix, "format", None) == "csr":
        return SparseRows(
            torch.from_numpy(matrix.indptr.astype(np.int64)),
            torch.from_numpy(matrix.indices.astype(np.int64)),
            torch.from_numpy(matrix.data.astype(np.float32)),
        )
    raise TypeError("adjust must be SparseRows, a sparse CSR tensor or a SciPy CSR matrix")


def _normalised(rows: SparseRows, shape: tuple[int, int], device: torch.device) -> SparseRows:
    check_tensor("adjust's columns", rows.columns, (None,), torch.int64, device)
    entries = rows.columns.shape[0]
    check_tensor("adjust's values", rows.values, (entries,), torch.float32, device)
    check_tensor("adjust's offsets", rows.offsets, (shape[0] + 1,), torch.int64, device)
    check_offsets("adjust's offsets", rows.offsets, entries, device)
    check_ids("adjust's columns", rows.columns, shape[1])
    rows = SparseRows(*(part.contiguous() for part in rows))
    if rows.columns.is_cpu and not _columns_rise(rows):
        return SparseRows.summed(rows.entry_rows() * shape[1] + rows.columns, rows.values, shape)
    return rows


def _columns_rise(rows: SparseRows) -> bool:
    columns = rows.columns.numpy()
    in_order = np.ones(len(columns) + 1, dtype=bool)
    np.greater(columns[1:], columns[:-1], out=in_order[1:-1])
    in_order[rows.offsets.numpy()] = True
    return bool(in_order.all())
