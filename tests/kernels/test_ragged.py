"""The sparse and ragged kernels, on every CPU backend, against dense arithmetic."""

import numpy as np
import pytest
import torch
from scipy import sparse

from seqrec_cli import kernels
from seqrec_cli.kernels import SortedRows, SparseMatrix, backend

CPU = torch.device("cpu")
SHAPES = pytest.mark.parametrize(
    ("batch", "longest", "size"), [(0, 3, 4), (1, 1, 1), (3, 3, 5), (130, 12, 37)]
)
ROWS = 70


@pytest.fixture(autouse=True, params=["reference", *backend.instruction_sets()])
def instruction_set(request, monkeypatch, use_threads):
    monkeypatch.setenv("SEQREC_KERNELS", request.param)
    use_threads(3)
    return request.param


def bags_of(batch, longest):
    """Ids, offsets, and a (bags, tokens) matrix of who owns what. Some bags are empty."""
    lengths = torch.randint(longest, (batch,))
    owners = torch.repeat_interleave(lengths)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    return torch.randint(ROWS, (len(owners),)), offsets, (torch.arange(batch)[:, None] == owners)


def matrix_of(planes, columns=400, density=0.9):
    """A matrix, and the same as (planes, rows, columns). No planes stand for the identity."""
    if not planes:
        return SparseMatrix.identity(ROWS), torch.eye(ROWS)[None]
    pattern = torch.rand(ROWS, columns) < density * torch.rand(ROWS, 1)
    dense, csr = torch.randn(planes, ROWS, columns) * pattern, sparse.csr_array(pattern.numpy())
    values = dense[:, pattern].T.numpy()
    return SparseMatrix.of(csr.indptr, csr.indices, values, columns, CPU), dense


def densely(rows, columns):
    assert ((rows.entry_rows() * columns + rows.columns).diff() > 0).all()
    dense = torch.zeros(len(rows.offsets) - 1, columns)
    dense[rows.entry_rows(), rows.columns] = rows.values
    return dense


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


def best_columns(row, k):
    ranked = sorted((-value, column) for column, value in enumerate(row) if value > -np.inf)
    return ([column for _, column in ranked] + [-1] * k)[:k]


@SHAPES
@pytest.mark.parametrize("planes", [0, 1, 2])
def test_sums_exclusions_and_their_top(batch, longest, size, planes):
    (matrix, dense), (rows, offsets, owns) = matrix_of(planes), bags_of(batch, longest)
    weights, columns = torch.randn(len(rows), len(dense)), matrix.column_count
    sums = matrix.sum_rows(rows, offsets, weights)
    close(
        densely(sums, columns), owns.float() @ torch.einsum("tp,ptc->tc", weights, dense[:, rows])
    )

    banned, bounds, bans = bags_of(batch, longest)
    is_banned = bans.float() @ torch.eye(columns)[banned] > 0
    left = kernels.exclude_columns(sums, banned, bounds, columns)
    close(densely(left, columns), densely(sums, columns).masked_fill(is_banned, -torch.inf))
    alone = kernels.exclude_columns(None, banned, bounds, columns)
    assert torch.equal(densely(alone, columns).isinf(), is_banned)

    table = densely(left, columns)
    table[table == 0] = torch.nan
    expected = [best_columns(row, size) for row in table.tolist()]
    assert kernels.top_columns(left, size).tolist() == expected
    assert kernels.top_columns(table, size).tolist() == expected


def test_top_columns_breaks_ties_by_the_lower_column():
    assert kernels.top_columns(torch.tensor([[1, 2, 1, 2.0]]), 5).tolist() == [[1, 3, 0, 2, -1]]


@SHAPES
@pytest.mark.parametrize(
    ("planes", "channels", "probed"), [(0, 4, False), (2, 3, False), (3, 9, True)]
)
def test_sums_read_at_columns_or_dotted_with_rows(batch, longest, size, planes, channels, probed):
    (matrix, dense), (rows, offsets, owns) = matrix_of(planes), bags_of(batch, longest)
    probes, readers = (
        matrix_of(1, density=0.05) if probed else (None, torch.eye(dense.shape[2])[None])
    )
    weights, at = torch.randn(len(rows), channels), torch.randint(ROWS, (batch, size))
    sums = torch.einsum(
        "bt,thpc->phbc", owns.float(), torch.einsum("th,ptc->thpc", weights, dense[:, rows])
    )
    expected = torch.einsum("phbc,bsc->phbs", sums, readers[0][at])
    close(matrix.sum_rows_at(rows, offsets, weights, at, probes), expected)


@SHAPES
@pytest.mark.parametrize("width", [1, 37, 64])
def test_dots_and_their_reductions(batch, longest, size, width):
    ids, offsets, owns = bags_of(batch, longest)
    vectors, table = torch.randn(len(ids), width), torch.randn(ROWS, width)
    rows, weights = torch.randint(ROWS, (batch, size)), torch.randn(len(ids), 3)
    dots = kernels.gathered_dots(vectors, offsets, table, rows)
    close(dots, (vectors @ table.T).gather(1, rows[owns.nonzero()[:, 0]]))
    close(kernels.reduce_bags(dots, offsets, weights), (owns * weights.T[:, None]) @ dots)
    for own, peak in zip(owns, kernels.reduce_bags(dots, offsets)[0], strict=True):
        assert torch.equal(peak, torch.cat([dots[own], torch.full((1, size), -torch.inf)]).amax(0))


@SHAPES
def test_counts_below_cuts(batch, longest, size):
    _, offsets, owns = bags_of(ROWS, 3 * longest)
    values = torch.cat([torch.randint(9, (int(own.sum()),)).sort().values for own in owns])
    rows, cuts = torch.randint(ROWS, (batch, size)), torch.randint(-1, 11, (batch, 6))
    expected = torch.einsum("bst,bct->cbs", owns[rows].float(), (values < cuts[:, :, None]).float())
    assert torch.equal(SortedRows(offsets, values).count_below(rows, cuts), expected)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (5, 128, 384), (66, 300, 1001)])
@torch.inference_mode()
def test_matmul(rows, depth, columns):
    left, right = torch.randn(rows, depth), torch.randn(columns, depth).T
    for bias in (None, torch.randn(columns), torch.randn(rows, 1)):
        close(kernels.matmul(left, right, bias), left @ right + (0 if bias is None else bias))


def test_native_code_reads_nothing_outside_its_arrays(instruction_set):
    if instruction_set == "reference":
        pytest.skip("torch checks its own operators")
    matrix, ids, offsets = matrix_of(1)[0], torch.tensor([1, 2]), torch.tensor([0, 2])
    good = {"rows": ids, "offsets": offsets, "weights": torch.ones(2, 1), "at": ids[None]}
    for name, wrong, error in [
        ("rows", ids + ROWS, "outside"),
        ("rows", -ids, "outside"),
        ("rows", ids.int(), "rows must be torch.int64"),
        ("rows", None, "rows must be a tensor"),
        ("offsets", offsets + 1, "start at 0"),
        ("offsets", offsets[:0], "bag_offsets has the wrong shape"),
        ("weights", torch.ones(3, 1), "weights has the wrong shape"),
        ("at", ids[None] + 400, "outside"),
        ("at", ids[:, None], "at has the wrong shape"),
    ]:
        with pytest.raises((TypeError, ValueError), match=error):
            matrix.sum_rows_at(**good | {name: wrong})
    with pytest.raises(ValueError, match="columns must be ids"):
        SparseMatrix.of(np.array([0, 1]), np.array([5]), np.ones(1), 5, CPU)
    with pytest.raises(TypeError, match="unknown argument"):
        backend.call("code_bytes", CPU, count=1, width=1, depth=1)
