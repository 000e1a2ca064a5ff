"""Every way in which the CUDA kernels share out their work. compute-sanitizer runs this file."""

import math
import os
import shutil

import pytest
import torch

from seqrec_cli.kernels import ItemIndex, SparseRows, augru, backend, cross_entropy
from seqrec_cli.kernels.declarations import declared
from seqrec_cli.kernels.recurrence import augru_reference
from tests.host_cuda import H100, SMALL_CARD, use_host_kernels
from tests.kernels.conftest import outputs_and_gradients
from tests.kernels.test_index import check_against_sorting
from tests.kernels.test_loss import make_inputs as loss_inputs
from tests.kernels.test_loss import plain
from tests.kernels.test_recurrence import make_inputs as recurrence_inputs

CARDS = {"h100": H100, "small": SMALL_CARD}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[*CARDS, "real"] if torch.cuda.is_available() else CARDS)
def device(request, monkeypatch):
    if request.param in CARDS:
        use_host_kernels(monkeypatch, CARDS[request.param])
        return torch.device("cpu")
    assert backend.cuda_obstacle() is None
    return torch.device("cuda", 0)


def assert_matches(kernel, reference, inputs, device):
    found = outputs_and_gradients(kernel, inputs, device, torch.float32)
    expected = outputs_and_gradients(reference, inputs, "cpu", torch.float64)
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=2e-5 * theirs.abs().max())


# On an H100: 2, 4 and 8 sequences to a block, then 3, 2, 1 and 0 gates' weights in shared memory.
@pytest.mark.parametrize(
    ("sequences", "width"), [(7, 33), (301, 6), (601, 40), (9, 128), (3, 160), (3, 200), (3, 270)]
)
def test_recurrence(device, sequences, width):
    inputs = recurrence_inputs([(3 + index) % 5 for index in range(sequences)], width)
    assert_matches(augru, augru_reference, inputs, device)


@pytest.mark.parametrize("shared_bytes", [0, 2000, 8000])
def test_recurrence_too_wide_for_shared_memory(monkeypatch, shared_bytes):
    use_host_kernels(monkeypatch, (1, shared_bytes, 1 << 20))
    inputs = recurrence_inputs([2, 4, 0, 3, 1], 37)
    assert_matches(augru, augru_reference, inputs, "cpu")


@pytest.mark.parametrize(
    "shape",
    [
        (9000, 4, 2, 1),  # groups of 64 items
        (3000, 36, 70, 3),  # two tiles of queries
        (5000, 8, 17, 300),  # a long shortlist, with some 700 adjustments a row
        (2600, 3, 2, 2500),  # too many places for shared memory
        (130, 70, 9, 200),  # more places than items
    ],
    ids=str,
)
def test_search(device, shape):
    check_against_sorting(device, *shape, filtered=True)


def test_search_in_rounds(monkeypatch):
    use_host_kernels(monkeypatch, (2, 64 << 10, 20_000))
    check_against_sorting("cpu", 700, 5, 45, 10, filtered=True)


@pytest.mark.parametrize(
    "shape", [(130, 900, 64), (70, 200, 65), (200, 70, 129), (5, 70, 150)], ids=str
)
def test_loss(device, shape):
    inputs = loss_inputs(*shape)
    assert_matches(cross_entropy, plain, inputs, device)
    without_gradients = cross_entropy(*(tensor.to(device) for tensor in inputs))
    torch.testing.assert_close(without_gradients.cpu(), plain(*inputs))


def test_rows_that_start_between_quads(device):
    items, queries = (torch.randn(1 + rows * 8).to(device)[1:].view(rows, 8) for rows in (90, 3))
    found = ItemIndex(items).topn(queries, 5)
    assert all(map(torch.equal, found, ItemIndex(items.clone()).topn(queries.clone(), 5)))


def test_an_addend_cannot_bring_back_an_item_that_is_not_allowed(device):
    items = torch.arange(3.0, device=device)[:, None]
    parts = torch.tensor([0, 1]), torch.tensor([2]), torch.tensor([math.inf])
    filters = SparseRows(*(part.to(device) for part in parts)), items[:, 0] < 2
    assert ItemIndex(items).topn(items[1:2], 3, *filters)[1].tolist() == [[1, 0, -1]]
    assert ItemIndex(items).rank(items[1:2], items[1].long(), *filters).tolist() == [1]


def test_unchecked_ids_stay_inside_the_arrays(device, monkeypatch):
    for module in ("index", "loss", "sparse"):
        monkeypatch.setattr(f"seqrec_cli.kernels.{module}.check_ids", lambda *_: None)
    items = torch.eye(3, device=device)
    targets = torch.tensor([-9, 1, 10**9], device=device)
    adjust = SparseRows(torch.arange(4, device=device), targets, torch.ones(3, device=device))
    assert ItemIndex(items).rank(items, targets, adjust).tolist() == [4, 1, 4]
    assert cross_entropy(items, items, targets).isnan()


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="there is no nvcc")
@pytest.mark.skipif("HOST_CUDA_FLAGS" in os.environ, reason="a sanitizer's build leaves it out")
def test_the_module_is_built_wherever_nvcc_is():
    """Its build fails if a register spills."""
    from seqrec_cli.kernels import _cuda

    assert float(_cuda.version) >= 11
    if torch.cuda.is_available():
        assert _cuda.obstacle() == ""
    # This call alone sizes its scratch memory without asking the device.
    arguments = dict.fromkeys(["adjust_offsets", "adjust_columns", "adjust_values", "allowed"])
    arguments |= {"items": torch.empty(10, 4), "queries": torch.empty(1000, 4)}
    arguments |= dict.fromkeys(["targets", "ranks"], torch.empty(1000, dtype=torch.int64))
    assert declared(_cuda, "rank")(arguments, 0, 0) == 4096
