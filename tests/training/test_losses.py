from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from seqrec_cli.models.flsie import Flsie
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.training.batches import Batches, training_examples
from seqrec_cli.training.losses import Objective, UnseenItems
from tests.logs import dataset_of, quick_run, walks

CPU = torch.device("cpu")


def test_negatives_are_uniform_over_unseen_items():
    torch.manual_seed(0)
    dataset = dataset_of({"a": "ACCFxx", "b": "ABCDEFxAA"})
    items, has_unseen = UnseenItems(dataset, CPU).draw(torch.tensor([0, 1]), 8000)
    shares = (items[0].bincount(minlength=7) / 8000).tolist()
    # The held-out x counts as unseen: leaving it out would tell the model the answer.
    assert shares == pytest.approx([0, 0.25, 0, 0.25, 0.25, 0, 0.25], abs=0.02)
    assert has_unseen.flatten().tolist() == [True, False]


def test_a_user_with_every_item_does_not_stall_training():
    run = quick_run(dataset_of({"a": "ABCAB", "b": "ABCA"}), {"loss": "bpr", "negatives": 1})
    assert run.record.epochs_done == 2


def loss_and_parts(**changes):
    dataset = dataset_of(walks(users=20, items=15))
    torch.manual_seed(0)
    model = Flsie(
        dataset, Flsie.resolve(DatasetStats.of(dataset), None, {"width": 8, **changes})
    ).eval()
    model.ids.initialise()
    log, examples = Log.of(dataset, CPU), training_examples(dataset, "")
    (batch,) = Batches(examples, dataset, 1000, None, CPU).shuffled(np.random.default_rng(0))
    logits = (
        model.queries(Histories.before(examples, dataset, log)) @ model.keys(torch.arange(15)).T
    )
    return Objective(model, dataset, log)(batch), logits, log.items[examples.events].long()


def test_the_softmax_loss_is_smoothed_cross_entropy():
    loss, logits, targets = loss_and_parts(loss="softmax", label_smoothing=0.2)
    torch.testing.assert_close(loss, functional.cross_entropy(logits, targets, label_smoothing=0.2))


def test_many_popular_negatives_approach_the_whole_catalogue():
    count = 60_000
    loss, logits, targets = loss_and_parts(negatives=count, popularity_power=1, label_smoothing=0)
    weights = torch.from_numpy(dataset_of(walks(users=20, items=15)).training_counts + 1.0)
    own = logits.gather(1, targets[:, None])
    others = (logits - own).exp().sum(1) - 1
    expected = (1 + others * count * weights[targets] / weights.sum()).log().mean()
    assert loss.item() == pytest.approx(expected.item(), rel=0.002)


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("world_size", [1, 3])
def test_an_epoch_has_every_training_target_once(window, world_size):
    dataset = dataset_of({"a": range(13), "b": range(2), "c": range(1), "d": range(5)})
    batches = Batches(training_examples(dataset, ""), dataset, 5, window, CPU)
    columns = torch.cat(
        [
            batch.columns
            for rank in range(world_size)
            for batch in batches.shuffled(np.random.default_rng(0), rank, world_size)
        ],
        dim=1,
    )
    assert sorted(columns[3].tolist()) == [*range(1, 11), 14, 17, 18]
    assert columns[2].tolist() == columns[3].tolist()


def test_a_basket_is_predicted_from_earlier_baskets():
    dataset = dataset_of({"a": "ABCDEFG"})
    dataset = replace(
        dataset, times=np.array([1, 1, 2, 2, 2, 3, 4]), split=replace(dataset.split, kind="basket")
    )
    examples = training_examples(dataset, "")
    assert examples.events.tolist() == [1, 2, 3, 4]
    assert examples.history_ends.tolist() == [1, 2, 2, 2]
