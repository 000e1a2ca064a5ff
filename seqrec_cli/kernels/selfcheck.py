"""Each kernel against its reference, on the machine at hand."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.kernels.index import ItemIndex
from seqrec_cli.kernels.index_reference import rank_reference, topn_reference
from seqrec_cli.kernels.loss import cross_entropy
from seqrec_cli.kernels.product import linear, matmul
from seqrec_cli.kernels.ragged import SortedRows, gathered_dots, reduce_bags
from seqrec_cli.kernels.recurrence import augru, augru_reference
from seqrec_cli.kernels.sparse import SparseRows
from seqrec_cli.kernels.sparse_sums import SparseMatrix, exclude_columns, top_columns

TOLERANCE = 1e-4

Draw = Callable[..., Tensor]


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    error: float  # The largest difference, as a share of the reference's largest value.


def self_check(device: torch.device | str = "cpu") -> list[CheckResult]:
    """Compare each kernel's outputs and gradients with its reference's, on `device`."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    def integers(limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=generator).to(device)

    width, count, batch = 37, 3001, 50
    offsets = functional.pad(integers(9, batch).cumsum(0), (1, 0))
    tokens = int(offsets[-1])
    recurrence = [normal(tokens, 3 * width), offsets, normal(3 * width, width) / 6]
    recurrence.append(normal(tokens).sigmoid())
    targets = integers(count, batch)
    loss = [normal(batch, width), normal(count, width) / 3, targets]
    layer = [normal(tokens, width), normal(3 * width, width), normal(3 * width)]

    # Whole numbers make every score exact, so that ids and ties must agree too.
    items, queries = (3 * normal(count, width)).round(), (3 * normal(batch, width)).round()
    rows = torch.arange(batch + 1, device=device)
    adjust = SparseRows(rows, integers(count, batch), (300 * normal(batch)).round())
    filters = adjust, integers(10, count) > 0
    index = ItemIndex(items)
    return [
        _compare_gradients("augru", augru, augru_reference, recurrence),
        _compare(
            "topn", index.topn(queries, 20, *filters), topn_reference(items, queries, 20, *filters)
        ),
        _compare(
            "rank",
            [index.rank(queries, targets, *filters)],
            [rank_reference(items, queries, targets, *filters)],
        ),
        _compare_gradients("cross_entropy", cross_entropy, _plain_cross_entropy, loss),
        _compare_gradients("linear", linear, functional.linear, layer),
        *_check_scoring(normal, integers, offsets),
    ]


@torch.inference_mode()
def _check_scoring(normal: Draw, integers: Draw, offsets: Tensor) -> list[CheckResult]:
    """The kernels that feature groups and candidate sources are built on."""
    from unittest.mock import patch  # slow to import

    tokens, batch, count = int(offsets[-1]), len(offsets) - 1, 40
    bounds = torch.arange(count + 1, device=offsets.device) * 7
    matrix = SparseMatrix(
        count, count, bounds, integers(count, 7 * count).int(), normal(7 * count, 2)
    )
    sorted_rows = SortedRows(bounds, integers(99, count, 7).sort().values.flatten())
    ids, at, vectors = integers(count, tokens), integers(count, batch, 21), normal(tokens, 37)
    table, weights, cuts = normal(count, 37), normal(tokens, 2), integers(99, batch, 3)

    def results() -> dict[str, Tensor]:
        sums = matrix.sum_rows(ids, offsets, weights)
        return {
            "sum_rows": sums.values,
            "sum_rows_at": matrix.sum_rows_at(ids, offsets, weights, at),
            "exclude_columns": exclude_columns(sums, ids, offsets, count).values.exp(),
            "top_columns": top_columns(table, 5),
            "count_below": sorted_rows.count_below(at, cuts),
            "gathered_dots": gathered_dots(vectors, offsets, table, at),
            "reduce_bags": reduce_bags(vectors, offsets, weights),
            "matmul": matmul(vectors, table.T),
        }

    with patch.dict(os.environ, SEQREC_KERNELS="reference"):
        expected = results()
    return [_compare(name, [found], [expected[name]]) for name, found in results().items()]


def _plain_cross_entropy(queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(queries @ items.T, targets)


def _compare_gradients(
    name: str, kernel: Callable[..., Tensor], reference: Callable[..., Tensor], inputs: list[Tensor]
) -> CheckResult:
    leaves = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]

    @torch.enable_grad()
    def results(function: Callable[..., Tensor]) -> list[Tensor]:
        output = function(*inputs)
        return [output.detach(), *torch.autograd.grad(output.square().sum(), leaves)]

    return _compare(name, results(kernel), results(reference))


def _compare(name: str, found: Sequence[Tensor], expected: Sequence[Tensor]) -> CheckResult:
    errors = [
        (ours - theirs).abs().max() / theirs.abs().max()
        for ours, theirs in zip(found, expected, strict=True)
    ]
    error = float(torch.stack(errors).max())
    return CheckResult(name, error <= TOLERANCE, error)
