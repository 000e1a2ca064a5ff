from math import log2

import numpy as np
import pytest
from sklearn.metrics import (
    label_ranking_average_precision_score,
    ndcg_score,
    top_k_accuracy_score,
)

from seqrec_cli.evaluation import metrics
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.scoring.scorer import MISS
from seqrec_cli.serving.recommender import Recommender
from tests.logs import dataset_of, quick_run, walks


def test_hand_worked_values():
    figures = metrics.summarise(np.array([1, 3, 10, 11, MISS]), [1, 10])
    assert figures == pytest.approx(
        {
            "hr@1": 1 / 5,
            "ndcg@1": 1 / 5,
            "mrr@1": 1 / 5,
            "hr@10": 3 / 5,
            "ndcg@10": (1 + 1 / 2 + 1 / log2(11)) / 5,
            "mrr@10": (1 + 1 / 3 + 1 / 10) / 5,
        }
    )


def test_no_targets_give_no_metrics():
    assert metrics.summarise(np.zeros(0, np.int64), [10]) == {}


def test_recall_weighs_users_alike():
    ranks, users = np.array([1, 2, 30, 40, 5]), np.array([7, 7, 7, 7, 3])
    assert metrics.recall(ranks, users, 10) == (2 / 4 + 1) / 2
    assert metrics.summarise(ranks, [10])["hr@10"] == 3 / 5


def test_coverage_counts_distinct_items_and_no_empty_place():
    places = metrics.best_places(np.array([[2, 0, 1], [2, 1, -1]]), item_count=5)
    assert places.tolist() == [2, 2, 1, np.inf, np.inf]
    assert [metrics.coverage(places, k) for k in (1, 2, 10)] == [1 / 5, 3 / 5, 3 / 5]


def test_an_evaluation_agrees_with_scikit_learn_on_the_lists_that_users_get():
    histories, count = walks(users=120, items=40), 40
    run = quick_run(dataset_of(histories, repeats="allow"))
    recommender = Recommender.load(run)
    scores = np.zeros((len(histories), count))
    for user, items in histories.items():
        served = recommender.recommend(history=map(str, items[:-1]), k=count)
        for place, each in enumerate(served.items):
            scores[user, int(each.item)] = -place
    targets = [items[-1] for items in histories.values()]
    relevance = np.eye(count)[targets]

    ours = evaluate(run, ks=[1, 10, 20, count]).metrics
    assert 0 < ours["hr@1"] < ours["hr@10"] < ours["hr@20"] < 1
    for k in (1, 10, 20):
        hit_rate = top_k_accuracy_score(targets, scores, k=k, labels=range(count))
        assert ours[f"hr@{k}"] == pytest.approx(hit_rate)
        assert ours[f"ndcg@{k}"] == pytest.approx(ndcg_score(relevance, scores, k=k))
    # With one relevant item, average precision is the reciprocal rank.
    precision = label_ranking_average_precision_score(relevance, scores)
    assert ours[f"mrr@{count}"] == pytest.approx(precision)
