"""The built-in feature groups and candidate sources, against values worked by hand."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY as DAY
from seqrec_cli.data.fields import categorical_field
from seqrec_cli.kernels import backend, top_columns
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.scoring import time_scales
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.features import feature_matrix
from seqrec_cli.scoring.part import FeatureGroup
from seqrec_cli.scoring.parts import transitions
from seqrec_cli.scoring.ranker import Ranker
from seqrec_cli.scoring.registry import all_parts
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.scoring.stored import count_parts, load_part
from tests.logs import dataset_of, walks

CPU = torch.device("cpu")
INF = math.inf


@pytest.fixture(params=["reference", *backend.instruction_sets()])
def kernels(request, monkeypatch):
    monkeypatch.setenv("SEQREC_KERNELS", request.param)


def parts_of(dataset, by_hand=None):
    arrays = count_parts(all_parts().values(), dataset) | (by_hand or {})
    count = dataset.item_count
    return {
        name: load_part(part, arrays, dataset, count, CPU) for name, part in all_parts().items()
    }


@pytest.fixture
def parts():
    """Item 0 leads to 1 and 2, item 1 leads to 2, and item 2 has come after item 1."""
    dataset = dataset_of({"a": "01212"}, timed=True)
    tags = categorical_field("tags", [["x"], ["x", "y"], []])
    by_hand = {
        "parts.transitions.pairs.offsets": np.array([0, 2, 3, 4]),
        "parts.transitions.pairs.columns": np.array([1, 2, 2, 1]),
        "parts.transitions.pairs.values": np.array([[1, 0], [5, 0], [6, 0], [0, 10]]),
        "parts.time.times.offsets": np.array([0, 0, 4, 4]),
        "parts.time.times.values": np.array([1, 90, 97, 100]) * DAY,
        "parts.time.day": np.array(DAY),
        "parts.time.last": np.array(100 * DAY),
    }
    return parts_of(replace(dataset, item_fields=(tags,)), by_hand)


def histories_of(*rows, days=None):
    ends = torch.tensor([len(row) for row in rows]).cumsum(0)
    items = torch.tensor([item for row in rows for item in row], dtype=torch.int32)
    log = Log(items, None if days is None else torch.tensor(days) * DAY)
    return Histories(log, 0 * ends, ends - torch.tensor([len(row) for row in rows]), ends)


def matrix_of(parts, histories, items, queries, vectors, trained_count=None):
    usual_gap = None if histories.log.times is None else 10 * DAY
    directions = vectors / vectors.norm(dim=1, keepdim=True)
    candidates = Candidates(histories, items, queries, vectors, directions, usual_gap)
    groups = [each for each in parts.values() if isinstance(each, FeatureGroup)]
    return feature_matrix(groups, candidates, trained_count or len(vectors))


def features_of(parts, history, items, trained_count=None):
    """A function from the start of names, and a candidate's place, to those features' values."""
    vectors = torch.tensor([[2.0, 0], [0, -1], [3, 4]])
    found = matrix_of(
        parts, history, torch.tensor([items]), torch.ones(1, 2), vectors, trained_count
    )
    return lambda start, place: [
        float(values[0, place])
        for name, values in zip(found.names, found.values, strict=True)
        if name.startswith(start)
    ]


def test_the_term_is_a_root_of_decayed_rows_and_exclusions_win(parts, kernels):
    requests = Requests(histories_of([0, 1], [2], [0]), [Constraints(allows_repeats=True)])
    term = parts["transitions"].term(requests.histories, 2.0)
    rows = requests.excluding(term, 3, torch.tensor([[-1], [-1], [2]]))
    assert rows.offsets.tolist() == [0, 2, 3, 5]
    assert rows.columns.tolist() == [1, 2, 1, 1, 2]
    assert rows.values.tolist() == pytest.approx([2 * 0.6**0.5, 6, 4, 2, -INF])
    rows = Requests(histories_of([2, 0, 2]), [Constraints(False)]).excluding(None, 3)
    assert (rows.columns.tolist(), rows.values.tolist()) == ([0, 2], [-INF, -INF])


def test_own_items_are_by_count_and_then_by_recency(parts, kernels):
    histories = histories_of([1, 1, 2, 0], [2])
    scores = parts["history"].scores(histories)
    assert top_columns(scores, 2).tolist() == [[1, 0], [2, -1]]
    requests = Requests(histories, [Constraints(True, torch.tensor([True, False, True]))])
    assert top_columns(requests.masked(scores), 3).tolist() == [[0, 2, -1], [2, -1, -1]]


def test_features_by_hand(parts, kernels):
    of = features_of(parts, histories_of([0, 1]), [2, 1, -1])
    assert not of("time", 0)
    assert of("model", 1) == pytest.approx([-1, -8, math.log(2)])
    assert of("nearest", 0) == pytest.approx([0.6])
    # Item 2 has the cosines 0.6 and -0.8 with the history, whose older event weighs 0, 0.6 or 0.9.
    means = [-0.8, (0.36 - 0.8) / 1.6, (0.54 - 0.8) / 1.9, 0, 0.6**5 / 1.6, 0.9 * 0.6**4 / 1.9]
    assert of("similarity", 0) == pytest.approx(means, abs=1e-5)
    forward = [6**0.5, 3, 10.5**0.5]
    assert of("transitions", 0) == pytest.approx([*forward, *forward, 0, 0, 0])
    assert of("attributes.tags", 0) == [0] * 6
    plain, rare = of("attributes.tags.plain.fast", 1), of("attributes.tags.rare.last", 1)
    assert plain == pytest.approx([(0.6 * 0.5**0.5 + 1) / 1.6], abs=1e-5)
    assert rare == pytest.approx([(math.log(1.5) + math.log(3)) / 2], abs=1e-5)


def test_repeats_by_hand(parts, kernels):
    of = features_of(parts, histories_of([0, 0, 1, 0]), [0, 2])
    counts = [1, 1 + 0.9**2 + 0.9**3, 1 + 0.99**2 + 0.99**3, 3]
    assert of("repeats", 0)[:6] == pytest.approx([1, *np.log1p(counts), 0.5])
    assert of("repeats", 1)[:6] == [0, 0, 0, 0, 0, 0.5]


def test_trends_count_strictly_before_the_last_event(parts, kernels):
    of = features_of(parts, histories_of([0, 2], days=[96, 100]), [1, 0])
    assert of("time.events", 0) == pytest.approx(np.log1p([3, 1, 2, 2]))
    assert of("time.events", 1) == [0] * 4
    assert of("time.last_gap", 1) == pytest.approx([math.log(5)])


def test_a_new_item_keeps_its_content_features_and_gets_the_mean_of_counts(parts):
    history = histories_of([0, 2], days=[96, 100])
    trained, new = (features_of(parts, history, [0, -1, 1], count) for count in (3, 1))
    for content in ("model", "nearest", "similarity", "attributes"):
        assert new(content, 2) == trained(content, 2) != trained(content, 0)
    assert trained("attributes.tags.plain.time", 2) != trained("attributes.tags.plain.time", 0)
    for counted in ("time", "transitions", "popularity"):
        assert new(counted, 2) == trained(counted, 0) != trained(counted, 2)


@pytest.mark.parametrize(
    ("users", "length", "size", "width"), [(90, 40, 13, 37), (3, 1100, 50, 16)]
)
def test_every_backend_and_batch_gives_the_same_features(
    users, length, size, width, kernels, monkeypatch, use_threads
):
    use_threads(3)
    torch.manual_seed(0)
    dataset = dataset_of(walks(users, 400, length, noise=0.8), timed=True, attributes=True)
    parts, starts = parts_of(dataset), torch.as_tensor(dataset.offsets[:-1])
    ends = starts + 1 + torch.arange(users) * (length - 1) // (users - 1)
    histories = Histories(Log.of(dataset, CPU), torch.arange(users), starts, ends)
    items = torch.randint(-1, dataset.item_count, (users, size))
    queries, vectors = torch.randn(users, width), torch.randn(dataset.item_count, width)

    def values(rows):
        return matrix_of(parts, histories.take(rows), items[rows], queries[rows], vectors).values

    together = values(slice(None))
    alone = torch.cat([values(slice(row, row + 1)) for row in range(users)], 1)
    monkeypatch.setenv("SEQREC_KERNELS", "reference")
    for found in (together, alone):
        torch.testing.assert_close(found, values(slice(None)), atol=2e-5, rtol=1e-4)


def test_the_ranker_by_hand(kernels):
    # The first fold gives x + 2 relu(x - 1), and the second 3 - x.
    weights, biases = torch.tensor([[[1.0], [1]], [[-1], [0]]]), torch.tensor([[0, -1.0], [3, 0]])
    ranker = Ranker(("x",), weights, biases, torch.tensor([[2.0], [5]]))
    features = torch.tensor([[[0, 4.0]]])
    with torch.inference_mode():
        assert ranker(features).tolist() == [[1.5, 4.5]]
        assert ranker(features, torch.tensor([4])).tolist() == [[0, 10]]
        assert ranker(features, torch.tensor([7])).tolist() == [[3, -1]]
        with_another = torch.cat([features + 9, features])
        assert ranker.reading(["later", "x"])(with_another).tolist() == [[1.5, 4.5]]


def test_transitions_by_hand():
    stored = count_parts([transitions.Transitions], dataset_of({"a": "ABCAA", "b": "AB"}))
    # Pairs: A then B twice, B then C once, and A then C two steps later.
    after, before = np.array([2.7, 1, 0]), np.array([0, 2, 1.7])
    scales = np.outer((after + 0.4 * before + 1) ** -0.5, (before + 0.4 * after + 1) ** -0.3)
    pairs = np.array([[0, 2, 0.7], [0, 0, 1], [0, 0, 0]])
    filled = ~np.eye(3, dtype=bool)
    assert stored["parts.transitions.pairs.columns"].tolist() == [1, 2, 0, 2, 0, 1]
    expected = [(each * scales)[filled] for each in (pairs, pairs.T)]
    np.testing.assert_allclose(stored["parts.transitions.pairs.values"].T, expected, rtol=1e-6)


def test_transitions_do_not_depend_on_blocks_and_rows_are_capped(monkeypatch):
    dataset = dataset_of(walks(noise=0.8), timed=True)
    monkeypatch.setattr(transitions, "ENTRIES_PER_ROW", 5)
    whole = count_parts([transitions.Transitions], dataset)
    monkeypatch.setattr(transitions, "_EVENTS_PER_BLOCK", 70)
    for name, each in count_parts([transitions.Transitions], dataset).items():
        assert np.array_equal(whole[name], each)
    assert np.diff(whole["parts.transitions.pairs.offsets"]).max() == 5


def test_one_item_in_half_of_all_events_takes_no_more_memory(monkeypatch):
    monkeypatch.setattr(transitions, "_EVENTS_PER_BLOCK", 1000)
    even = dataset_of(walks(users=2000, items=100, length=30, noise=1))
    skewed = replace(even, items=even.items * (np.arange(60_000, dtype=np.int32) % 2))
    peaks = []
    for dataset in (even, even, skewed):  # The first call imports SciPy.
        tracemalloc.start()
        count_parts([transitions.Transitions], dataset)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(("event", "day"), [(5, 129 * 365), (0, -9000)])
def test_one_far_event_does_not_move_what_is_recent(event, day):
    dataset = dataset_of(walks(), timed=True)
    times = dataset.times.copy()
    times[event] = day * DAY
    usual, odd = (
        count_parts([all_parts()["time"]], each)
        for each in (dataset, replace(dataset, times=times))
    )
    for name in ("day", "last"):
        assert odd[f"parts.time.{name}"] == usual[f"parts.time.{name}"]
    assert np.count_nonzero(odd["parts.time.fresh"] != usual["parts.time.fresh"]) <= 1


def test_one_crawler_decides_no_default_and_no_time_scale():
    people = walks(users=100)
    crawled = dataset_of(people | {"zz": np.arange(200_000) % 60}, timed=True)
    start = crawled.offsets[-2]
    crawled.times[start:] = crawled.times[start] + np.arange(200_000)
    assert DatasetStats.of(crawled).mean_history < 7
    assert time_scales.usual_gap(crawled) == DAY
