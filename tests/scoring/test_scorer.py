from dataclasses import replace

import numpy as np
import pytest
import torch

from seqrec_cli.evaluation.evaluate import HeldOut, evaluate
from seqrec_cli.kernels import ItemIndex, active
from seqrec_cli.nn import histories
from seqrec_cli.nn.histories import Log
from seqrec_cli.scoring import requests
from seqrec_cli.scoring.loading import load_scorer
from seqrec_cli.scoring.requests import Constraints
from seqrec_cli.scoring.scorer import MISS
from seqrec_cli.training.train import train
from tests.logs import dataset_of, quick_run, walks

CPU = torch.device("cpu")


def held_out_of(dataset):
    return HeldOut.of(
        dataset.split.test, dataset, Log.of(dataset, CPU), Constraints(dataset.repeats == "allow")
    )


def rank_with_scores(history, scores, repeats):
    """The rank of the history's last item, given a score for each of A, B, C and D."""
    dataset = dataset_of({"a": history, "b": "CD"}, repeats=repeats)
    scorer = load_scorer(train("pop", dataset), CPU)
    scorer = replace(scorer, index=ItemIndex(torch.tensor(scores)[:, None]))
    return held_out_of(dataset).ranks(scorer).item()


@pytest.mark.parametrize(
    ("history", "scores", "excluding", "allowing"),
    [
        ("ABC", [-1.0, -2, -3, -4], 1, 3),
        ("ABA", [4.0, 3, 2, 1], MISS, 1),
        ("ABC", [0.0, 0, 0, 0], 2, 4),
        ("ABC", [0.0, 0, 1, np.nan], 2, 2),
        ("ABC", [np.nan] * 4, MISS, MISS),
    ],
)
def test_ranks_by_hand(history, scores, excluding, allowing):
    assert rank_with_scores(history, scores, "exclude") == excluding
    assert rank_with_scores(history, scores, "allow") == allowing


def test_an_item_seen_before_the_window_is_still_excluded():
    dataset = dataset_of({"a": range(700), "b": [700, 701]}, repeats="exclude")
    scorer = load_scorer(quick_run(dataset, {"epochs": 1}), CPU)
    items = scorer.top(held_out_of(dataset).requests, 10)[1][0].tolist()
    assert {dataset.item_ids[item] for item in items[:3]} == {"699", "700", "701"}
    assert items[3:] == [-1] * 7


def test_repeated_targets_are_counted_and_reported_apart():
    run = train("pop", dataset_of({"a": "AABA", "b": "ABC", "c": "AB"}))
    allowing, excluding = (
        evaluate(run, ks=[1], repeats=each).as_json() for each in ("allow", "exclude")
    )
    assert allowing["repeated_targets"] == excluding["repeated_targets"] == 1
    assert (allowing["repeated"]["hr@1"], allowing["new"]["hr@1"]) == (1, 0)
    assert allowing["metrics"]["hr@1"] == excluding["metrics"]["hr@1"] == 0.5
    assert excluding["protocol"]["repeats"] == "exclude"


@pytest.fixture(params=["allow", "exclude"])
def ranked(request):
    dataset = dataset_of(walks(), timed=True, attributes=True, repeats=request.param)
    run = quick_run(dataset, {"ranker": "on", "epochs": 1})
    assert run.record.has_ranker
    return load_scorer(run, CPU), held_out_of(dataset)


def test_ranks_are_places_in_the_list(ranked):
    scorer, held_out = ranked
    scores, items = scorer.top(held_out.requests, 60)
    found = items == held_out.items[:, None]
    places = np.where(found.any(1), found.int().argmax(1) + 1, MISS)
    assert (places > 20).any()
    assert held_out.ranks(scorer).tolist() == places.tolist()
    assert (scores[:, 1:] <= scores[:, :-1]).all()
    assert found.sum(1).max() == 1
    assert scorer.top(held_out.requests, 5)[1].tolist() == items[:, :5].tolist()


def test_filters_hold_for_the_ranker_too(ranked):
    scorer, held_out = ranked
    allowed = torch.arange(60) % 2 == 0
    constraints = replace(held_out.requests.constraints[0], allowed=allowed)
    items = scorer.top(replace(held_out.requests, constraints=[constraints]), 22)[1]
    assert (items >= 0).all()
    assert allowed[items].all()


def test_ranks_do_not_depend_on_the_batch(ranked, monkeypatch):
    scorer, held_out = ranked
    together = held_out.ranks(scorer)
    monkeypatch.setattr(requests, "_REQUESTS_PER_BLOCK", 7)
    assert held_out.ranks(scorer).tolist() == together.tolist()


def test_ties_at_the_rankers_cut_count_against_the_target(ranked):
    scorer, held_out = ranked
    tied = replace(
        scorer, index=ItemIndex(torch.zeros_like(scorer.index.items)), transition_weight=0
    )
    assert held_out.ranks(tied)[~held_out.are_repeats(60)].min() > 50


def test_the_validation_figure_is_cross_fitted():
    run = quick_run(dataset_of(walks()), {"ranker": "on", "epochs": 1})
    result = evaluate(run, split="valid")
    assert result.metrics["ndcg@10"] == pytest.approx(run.record.stages["ranker"])
    # Break the network that never saw the even users: only their figures may move.
    run.arrays["ranker.untimed.weights"][0] *= -1
    moved = evaluate(run, split="valid").ranks != result.ranks
    assert set(result.targets.users[moved] % 2) == {0}


def test_a_k_past_every_rank_counts_no_miss_as_a_hit():
    run = train("pop", dataset_of({"a": "AABA", "b": "ABC", "c": "AB"}, repeats="exclude"))
    for k in (2**63 - 1, 2**70):
        assert evaluate(run, ks=[k]).metrics[f"hr@{k}"] == 0.5


@pytest.mark.parametrize("repeats", ["allow", "exclude"])
def test_long_shared_histories_are_read_once_and_rank_the_same(repeats, monkeypatch):
    people = walks(users=6, items=200, length=300, noise=0.7)
    run = train("pop", dataset_of(people, timed=True, split="time", repeats=repeats))
    plain = evaluate(run, ks=[200])
    assert 0 < plain.are_repeats.mean() < 1
    monkeypatch.setattr(histories, "_EVENTS_READ_APART", 0)
    monkeypatch.setattr(requests, "_SEEN_ITEMS_PER_BLOCK", 2000)
    shared = evaluate(run, ks=[200])
    assert shared.ranks.tolist() == plain.ranks.tolist()
    assert shared.are_repeats.tolist() == plain.are_repeats.tolist()
    batch = held_out_of(run.dataset).requests
    assert max(len(batch.take(block).histories.seen()[0]) for block in batch.blocks(200)) <= 2000


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_torchs_default_dtype_changes_no_list(dtype):
    run = quick_run(dataset_of(walks(), timed=True, attributes=True), {"ranker": "on", "epochs": 1})
    if not active()["cpu"]:
        pytest.skip("only native code could misread a tensor")
    batch = held_out_of(run.dataset).requests
    expected = load_scorer(run, CPU).top(batch, 5)
    scorer = load_scorer(run, CPU)
    torch.set_default_dtype(dtype)
    try:
        found = scorer.top(batch, 5)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found, expected)
