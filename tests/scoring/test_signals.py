"""The transition term, a history's favourites and the ranker's features, on every backend."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY as DAY
from seqrec_cli.data.fields import categorical_field
from seqrec_cli.kernels import backend
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.scoring.adjust import adjust, favourites
from seqrec_cli.scoring.counts import count
from seqrec_cli.scoring.features import features_of
from seqrec_cli.scoring.ranker import Ranker
from seqrec_cli.scoring.signals import Signals
from tests.logs import dataset_of, walks

CPU = torch.device("cpu")
INF = math.inf


@pytest.fixture(params=["reference", *backend.instruction_sets()])
def kernels(request, monkeypatch):
    monkeypatch.setenv("SEQREC_KERNELS", request.param)


@pytest.fixture
def signals():
    """Item 0 leads to 1 and 2, item 1 leads to 2, and item 2 has come after item 1."""
    dataset = dataset_of({"a": "01212"}, timed=True)
    tags = categorical_field("tags", [["x"], ["x", "y"], []])
    by_hand = {
        "transitions.offsets": np.array([0, 2, 3, 4]),
        "transitions.columns": np.array([1, 2, 2, 1], np.int32),
        "transitions.forward": np.array([1, 5, 6, 0], np.float32),
        "transitions.backward": np.array([0, 0, 0, 10], np.float32),
        "offsets": np.array([0, 0, 4, 4]),
        "times": np.array([1, 90, 97, 100]) * DAY,
        "time_scales": np.array([10 * DAY, DAY, 100 * DAY]),
    }
    return Signals(replace(dataset, item_fields=(tags,)), count(dataset) | by_hand, CPU, True)


def histories_of(*rows, days=None):
    ends = torch.tensor([len(row) for row in rows]).cumsum(0)
    items = torch.tensor([item for row in rows for item in row], dtype=torch.int32)
    log = Log(items, None if days is None else torch.tensor(days) * DAY)
    return Histories(log, 0 * ends, ends - torch.tensor([len(row) for row in rows]), ends)


def groups_of(signals, histories, candidates):
    vectors = torch.tensor([[2.0, 0], [0, -1], [3, 4]])
    inputs = torch.tensor([candidates]), torch.ones(1, 2), vectors, 1 / vectors.norm(dim=1)
    groups = features_of(signals, histories, *inputs).groups
    return {name: group[:, 0].T.tolist() for name, group in groups.items()}


def test_the_term_is_a_root_of_decayed_rows_and_exclusions_win(signals, kernels):
    left_out = torch.tensor([[-1], [-1], [2]])
    rows = adjust(histories_of([0, 1], [2], [0]), 3, signals, 2.0, False, left_out)
    assert rows.offsets.tolist() == [0, 2, 3, 5]
    assert rows.columns.tolist() == [1, 2, 1, 1, 2]
    assert rows.values.tolist() == pytest.approx([2 * 0.6**0.5, 6, 4, 2, -INF])
    rows = adjust(histories_of([2, 0, 2]), 3, None, 0.0, True)
    assert (rows.columns.tolist(), rows.values.tolist()) == ([0, 2], [-INF, -INF])


def test_favourites_are_by_count_and_then_by_recency(signals, kernels):
    histories = histories_of([1, 1, 2, 0], [2])
    assert favourites(histories, signals, 2, None).tolist() == [[0, 1], [-1, 2]]
    allowed = torch.tensor([True, False, True])
    assert favourites(histories, signals, 3, allowed).tolist() == [[-1, 2, 0], [-1, -1, 2]]


def test_features_by_hand(signals, kernels):
    groups = groups_of(signals, histories_of([0, 1]), [2, 1, -1])
    assert "time" not in groups
    assert groups["model"][1] == pytest.approx([-1, -8, math.log(2)])
    assert groups["nearest"][0] == pytest.approx([0.6])
    # Item 2 has the cosines 0.6 and -0.8 with the history, whose older event weighs 0, 0.6 or 0.9.
    means = [-0.8, (0.36 - 0.8) / 1.6, (0.54 - 0.8) / 1.9, 0, 0.6**5 / 1.6, 0.9 * 0.6**4 / 1.9]
    assert groups["similarity"][0] == pytest.approx(means, abs=1e-5)
    forward = [6**0.5, 3, 10.5**0.5]
    assert groups["transitions"][0] == pytest.approx([*forward, *forward, 0, 0, 0])
    assert groups["same tags"][0] == [0] * 6
    plain, rare = groups["same tags"][1][1], groups["same tags"][1][3]
    assert plain == pytest.approx((0.6 * 0.5**0.5 + 1) / 1.6, abs=1e-5)
    assert rare == pytest.approx((math.log(1.5) + math.log(3)) / 2, abs=1e-5)


def test_repeats_by_hand(signals, kernels):
    seen, unseen = groups_of(signals, histories_of([0, 0, 1, 0]), [0, 2])["repeats"]
    counts = [1, 1 + 0.9**2 + 0.9**3, 1 + 0.99**2 + 0.99**3, 3]
    assert seen[:6] == pytest.approx([*np.log1p(counts), 1, 0.5])
    assert unseen[:6] == [0, 0, 0, 0, 0, 0.5]


def test_trends_count_strictly_before_the_last_event(signals, kernels):
    busy, idle = groups_of(signals, histories_of([0, 2], days=[96, 100]), [1, 0])["time"]
    assert busy[-6:-2] == pytest.approx(np.log1p([3, 1, 2, 2]))
    assert idle[-6:-2] == [0] * 4
    assert idle[-1] == pytest.approx(math.log(5))


@pytest.mark.parametrize("instruction_set", backend.instruction_sets())
@pytest.mark.parametrize(
    ("users", "length", "size", "width", "is_rich"),
    [(1, 3, 1, 1, False), (90, 40, 13, 37, True), (3, 1100, 50, 16, True), (40, 9, 8, 8, False)],
)
def test_native_equals_reference(
    instruction_set, users, length, size, width, is_rich, monkeypatch, use_threads
):
    use_threads(3)
    torch.manual_seed(0)
    dataset = dataset_of(walks(users, 400, length, noise=0.8), timed=is_rich, attributes=is_rich)
    items, starts = dataset.item_count, torch.as_tensor(dataset.offsets[:-1])
    signals = Signals(dataset, count(dataset), CPU, with_repeats=is_rich)
    ends = starts + 1 + torch.arange(users) * (length - 1) // max(users - 1, 1)
    histories = Histories(Log.of(dataset, CPU), torch.arange(users), starts, ends)
    candidates, vectors = torch.randint(-1, items, (users, size)), torch.randn(items, width)
    dense = torch.randn(users, width), vectors, 1 / vectors.norm(dim=1)
    allowed = torch.rand(items) < 0.7

    def results(choice):
        monkeypatch.setenv("SEQREC_KERNELS", choice)
        return [
            *adjust(histories, items, signals, 4.0, True),
            *adjust(histories, items, signals, 1.0, False, candidates),
            *adjust(histories, items, signals, 0.0, True, candidates),
            favourites(histories, signals, size, None),
            favourites(histories, signals, size // 2, allowed),
            features_of(signals, histories, candidates, *dense).values,
        ]

    torch.testing.assert_close(results(instruction_set), results("reference"), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("instruction_set", backend.instruction_sets())
def test_native_code_reads_nothing_outside_its_arrays(instruction_set, signals, monkeypatch):
    monkeypatch.setenv("SEQREC_KERNELS", instruction_set)
    good = histories_of([0, 1])
    for histories in (
        histories_of([3, 0]),
        histories_of([-1]),
        replace(good, ends=torch.tensor([3])),
        replace(good, ends=torch.tensor([0])),
        replace(good, starts=torch.tensor([-1])),
        replace(good, starts=torch.tensor([0, 0])),
    ):
        with pytest.raises(ValueError, match="history"):
            adjust(histories, 3, signals, 1.0, True)
        with pytest.raises(ValueError, match="history"):
            favourites(histories, signals, 2, None)
        with pytest.raises(ValueError, match="history"):
            groups_of(signals, histories, [0])
    with pytest.raises(ValueError, match="candidate"):
        groups_of(signals, good, [3])


def test_the_ranker_by_hand(kernels):
    # The first fold gives x + 2 relu(x - 1), and the second 3 - x.
    weights, biases = torch.tensor([[[1.0], [1]], [[-1], [0]]]), torch.tensor([[0, -1.0], [3, 0]])
    ranker = Ranker(weights, biases, torch.tensor([[2.0], [5]]))
    features, candidates = torch.tensor([[[0, 4, math.nan, 1]]]), torch.tensor([[5, 6, 7, -1]])
    assert ranker.rescore(features, candidates).tolist() == [[1.5, 4.5, -INF, -INF]]
    assert ranker.rescore(features, candidates, torch.tensor([4]))[0, :2].tolist() == [0, 10]
    assert ranker.rescore(features, candidates, torch.tensor([7]))[0, :2].tolist() == [3, -1]


@pytest.mark.parametrize(("batch", "size", "count"), [(0, 4, 3), (3, 1, 1), (70, 101, 67)])
def test_the_rankers_kernel_equals_its_training_form(batch, size, count, kernels, use_threads):
    use_threads(3)
    torch.manual_seed(0)
    ranker = Ranker(torch.randn(2, 33, count), torch.randn(2, 33), torch.randn(2, 32))
    features, candidates = torch.randn(count, batch, size), torch.zeros(batch, size).long()
    for users in (None, torch.arange(batch)):
        found = ranker.rescore(features, candidates, users)
        torch.testing.assert_close(found, ranker(features, users), atol=2e-4, rtol=1e-5)
