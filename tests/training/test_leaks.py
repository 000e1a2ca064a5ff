"""Held-out events reach nothing that they should not, and ids carry no signal."""

import numpy as np
import pytest

from seqrec_cli.data.dataset import Targets
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.training.batches import training_examples
from seqrec_cli.training.trainer import sample_targets
from tests.logs import dataset_of, quick_run, same_arrays, walks, with_swapped


@pytest.mark.parametrize("split", ["last", "time"])
@pytest.mark.parametrize("loss", ["sampled", "bpr"])
def test_test_targets_change_no_weight_or_statistic(split, loss):
    dataset = dataset_of(walks(), timed=True, attributes=True, split=split)
    settings = {"loss": loss, "ranker": "on", "epochs": 1}
    first = quick_run(dataset, settings)
    second = quick_run(with_swapped(dataset, dataset.split.test), settings)
    assert first.record.has_ranker
    assert same_arrays(first, second)
    assert first.record.stages == second.record.stages
    assert first.record.transition_weight == second.record.transition_weight
    assert evaluate(first).metrics != evaluate(second).metrics


def test_validation_targets_change_no_network_weight_or_count():
    dataset = dataset_of(walks(), timed=True, attributes=True)
    settings = {"patience": 0, "epochs": 3, "ranker": "on"}
    first = quick_run(dataset, settings)
    second = quick_run(with_swapped(dataset, dataset.split.valid), settings)
    assert first.record.best_epoch == second.record.best_epoch == 3
    assert same_arrays(first, second, "weights")
    assert same_arrays(first, second, "parts")


def test_a_time_split_trains_on_nothing_from_the_cut_on():
    dataset = dataset_of(walks(), timed=True, split="time")
    cut = dataset.times[dataset.split.valid.events].min()
    assert dataset.times[training_examples(dataset, "").events].max() < cut
    assert (
        quick_run(dataset, {"epochs": 1, "ranker": "on"}).arrays["parts.time.times.values"].max()
        < cut
    )


def test_the_order_of_ids_carries_nothing():
    """Here the next item is the next id, so a model that read id order would lose that lead."""
    histories = walks(users=600)
    relabelled = np.random.default_rng(1).permutation(60)
    datasets = [dataset_of(histories), dataset_of({u: relabelled[h] for u, h in histories.items()})]
    plain, shuffled = (
        [evaluate(quick_run(dataset, seed=seed)).metrics["ndcg@10"] for seed in range(2)]
        for dataset in datasets
    )
    assert min(plain) > 0.6
    assert np.mean(shuffled) == pytest.approx(np.mean(plain), abs=0.015)


def test_the_ranker_gains_nothing_on_patternless_data():
    run = quick_run(
        dataset_of(walks(users=2000, noise=1), timed=True, attributes=True),
        {"ranker": "on", "epochs": 1},
    )
    assert run.record.has_ranker
    chance, three_errors = 10 / 60, 0.025
    for split in ("valid", "test"):
        assert evaluate(run, split=split).metrics["hr@10"] == pytest.approx(
            chance, abs=three_errors
        )


def test_a_crawler_does_not_choose_the_epoch_or_fit_the_reranker():
    users = np.repeat(np.arange(101), [2] * 100 + [5000])
    sample = sample_targets(Targets(users, np.arange(5200), np.arange(5200)), 1000)
    assert np.bincount(sample.users).tolist() == [2] * 100 + [20]
