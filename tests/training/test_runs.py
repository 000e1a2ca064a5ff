"""Stopping, resuming, refitting and starting from an earlier run."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from seqrec_cli.data.storage import unnest
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError, SeqrecError
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.runs.run import Run
from seqrec_cli.serving.recommender import Recommender
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.train import train
from seqrec_cli.training.trainer import Observer
from tests.logs import dataset_of, quick_run, same_arrays, walks


@pytest.fixture(scope="module")
def dataset():
    return dataset_of(walks(), timed=True, attributes=True)


class StopAt(Observer):
    def __init__(self, share):
        self.share = share

    def on_step(self, done, total):
        if done > self.share * total:
            raise KeyboardInterrupt


def test_the_seed_decides(dataset):
    first = quick_run(dataset)
    assert same_arrays(first, quick_run(dataset))
    assert not same_arrays(first, quick_run(dataset, seed=1), "weights")


@pytest.mark.parametrize("optimizer", ["rows", "adamw"])
def test_a_resumed_run_equals_an_unbroken_one(dataset, workspace, optimizer):
    settings = {"epochs": 4, "optimizer": optimizer, "averaging": 0.9}
    with pytest.raises(KeyboardInterrupt):
        quick_run(dataset, settings, observer=StopAt(0.6))
    stopped = Run.open("flsie-log-1")
    assert (stopped.record.epochs_done, stopped.record.finished) == (2, False)
    assert workspace.latest("run") is None
    assert evaluate(stopped).metrics["hr@10"] > 0.5

    resumed = quick_run(dataset, settings, resume=True)
    assert (resumed.name, resumed.record.resumed_from_epoch) == ("flsie-log-1", 2)
    assert same_arrays(Run.open(resumed.name), quick_run(dataset, settings))


def test_a_run_stopped_in_its_first_epoch_has_no_model(dataset):
    with pytest.raises(KeyboardInterrupt):
        quick_run(dataset, observer=StopAt(0.1))
    with pytest.raises(InputError, match="has no model"):
        evaluate("flsie-log-1")


def test_training_stops_early_and_keeps_the_best_epoch():
    run = quick_run(
        dataset_of(walks(noise=1)),
        {"epochs": 40, "patience": 2, "schedule": "constant", "ranker": "off"},
    )
    scores = [figures["ndcg@10"] for figures in run.record.curve]
    assert run.record.best_epoch == np.argmax(scores) + 1 == len(scores) - 2
    assert evaluate(run, split="valid", stage="model").metrics["ndcg@10"] == pytest.approx(
        max(scores)
    )


def test_a_nan_loss_stops_training_and_keeps_the_best(dataset, monkeypatch):
    class Poison(Observer):
        def on_epoch(self, figures):
            forward = Objective.forward
            monkeypatch.setattr(
                Objective, "forward", lambda *arguments: forward(*arguments) * np.nan
            )

    with pytest.raises(SeqrecError, match=r"no longer a number in epoch 2.*learning_rate="):
        quick_run(dataset, observer=Poison())
    kept = Run.open("flsie-log-1")
    assert kept.record.best_epoch == 1
    assert all(np.isfinite(weights).all() for weights in unnest("weights", kept.arrays).values())


def test_a_run_survives_a_new_dataset_and_a_move(dataset, workspace, tmp_path):
    workspace.save_dataset(dataset)
    before = evaluate(quick_run(None)).metrics
    workspace.save_dataset(dataset_of(walks(items=9)))
    moved = Workspace(shutil.move(workspace.root, tmp_path / "moved"))
    assert evaluate(workspace=moved).metrics == before


def test_a_refit_learns_from_everything_and_cannot_be_evaluated(dataset):
    refitted = quick_run(dataset, {"ranker": "on"}, refit=True)
    validated = Run.open("flsie-log-1")
    assert refitted.record.epochs_done == validated.record.best_epoch
    assert (
        np.expm1(refitted.arrays["parts.popularity.popularity"]).round().sum()
        == dataset.event_count
    )
    assert same_arrays(refitted, validated, "ranker")
    with pytest.raises(InputError, match=r"--refit trained it on all events.*flsie-log-1"):
        evaluate()


def test_weights_follow_ids_to_a_newer_log(dataset):
    parent = quick_run(dataset, {"ranker": "on"})
    # The id 05 sorts second, so nearly every row moves.
    newer = dataset_of(walks() | {"newcomer": ["05", 1, 2]}, timed=True, attributes=True)
    child = quick_run(newer, {"learning_rate": 1e-9}, from_run=parent.name)
    rows = [newer.item_ids.find(item) for item in dataset.item_ids.tolist()]
    inherited = child.arrays["weights.ids.weight"][rows]
    np.testing.assert_allclose(inherited, parent.arrays["weights.ids.weight"], atol=1e-5)
    assert same_arrays(child, parent, "ranker")


@pytest.mark.parametrize(("split", "refit"), [("last", False), ("time", True)])
def test_a_warm_start_learns_every_new_event_and_keeps_the_ranker(workspace, split, refit):
    histories = walks(600)
    parent = quick_run(dataset_of(histories, timed=True, split=split), {"ranker": "on"})
    # Only the two events that a split would hold out show that "jam" follows "toast".
    newer = {user: [*items, "toast", "jam"] for user, items in histories.items()}
    child = quick_run(dataset_of(newer, timed=True, split=split), from_run=parent, refit=refit)
    assert workspace.latest("run") == child.name == "flsie-log-2"
    assert len(child.dataset.training_events()) == 6000
    assert child.record.has_ranker and same_arrays(child, parent, "ranker")
    network = Recommender.load(stage="model", repeats="exclude")
    assert network.recommend(history=["3", "toast"]).ids[0] == "jam"
    with pytest.raises(InputError, match="--from-run trained it on all events"):
        evaluate()


def test_a_warm_start_takes_the_parents_epochs_unless_told(dataset):
    parent = quick_run(dataset, {"epochs": 1, "ranker": "off"})
    assert train("flsie", dataset, from_run=parent).record.epochs_done == 1
    assert train("flsie", dataset, from_run=parent, settings={"epochs": 2}).record.epochs_done == 2
    with pytest.raises(InputError, match="Add --set ranker=off"):
        quick_run(dataset, {"ranker": "on"}, from_run=parent)


def test_a_model_with_no_weights_keeps_its_ranker_too(dataset):
    parent = train("pop", dataset, settings={"ranker": "on"})
    assert same_arrays(train("pop", dataset, from_run=parent), parent, "ranker")


@pytest.mark.parametrize(
    ("newer", "is_refused"),
    [
        (lambda log: dict(list(log.items())[:5]), True),  # a day's customers
        (lambda log: {user: items[-2:] for user, items in log.items()}, True),  # everyone's day
        (lambda log: walks(40, seed=1), True),  # the next month alone
        (lambda log: {user: [*items[3:], 1, 2] for user, items in log.items()}, False),
        (lambda log: {user: items for user, items in log.items() if user != 99}, False),
        (lambda log: {f"{user}.0": items for user, items in log.items()}, False),
    ],
)
def test_a_warm_start_needs_most_of_the_parents_log(workspace, newer, is_refused):
    log = walks(40) | {99: [1, 2] * 300}  # 99 is a crawler
    parent = train("pop", dataset_of(log))
    if is_refused:
        with pytest.raises(InputError, match="Prepare the old and new files together"):
            train("pop", dataset_of(newer(log)), from_run=parent)
    else:
        train("pop", dataset_of(newer(log)), from_run=parent)
    assert len(list(parent.folder.parent.iterdir())) == 2 - is_refused


def test_kinds_of_event_choose_the_targets():
    dataset = dataset_of({"a": "ABCDEFG", "b": "ABC"})
    kinds = np.array([1, 0, 1, 0, 1, 0, 1, 1, 0, 1], np.int16)
    dataset = replace(dataset, kinds=kinds, kind_names=("buy", "view"))
    split = quick_run(dataset, {"predict": "buy"}).dataset.split
    assert (split.valid.events.tolist(), split.test.events.tolist()) == ([3], [5])
    assert split.train_ends.tolist() == [3, 10]
    with pytest.raises(InputError, match="Did you mean 'buy'"):
        quick_run(dataset, {"predict": "buys"})


def test_purchases_that_come_in_orders_are_held_out_as_orders():
    dataset = dataset_of({"a": "ABCDEFGHI", "b": "AB"})
    times = np.array([1, 2, 2, 3, 3, 3, 4, 4, 5, 1, 2])
    kinds = np.array([1, 0, 0, 1, 0, 0, 0, 0, 1, 1, 1], np.int16)
    dataset = replace(dataset, times=times, kinds=kinds, kind_names=("buy", "view"))
    split = quick_run(dataset, {"predict": "buy"}).dataset.split
    assert split.kind == "basket"
    assert (split.valid.events.tolist(), split.valid.history_ends.tolist()) == ([4, 5], [3, 3])
    assert (split.test.events.tolist(), split.test.history_ends.tolist()) == ([6, 7], [6, 6])
    assert split.train_ends.tolist() == [3, 11]


def test_a_ranker_is_inherited_only_with_its_repeat_policy(dataset):
    parent = quick_run(dataset, {"ranker": "on", "epochs": 1}, repeats="exclude")
    child = quick_run(dataset, {"epochs": 1}, from_run=parent)
    assert (dataset.repeats, child.record.repeats) == ("allow", "exclude")
    assert len(Recommender.load(child).recommend("1").ids) == 10
    assert child.record.has_ranker
    with pytest.raises(InputError, match=r"--repeats exclude, and this run has .* --repeats allow"):
        quick_run(dataset, from_run=parent, repeats="allow")
    with pytest.raises(InputError, match="have width 16"):
        quick_run(dataset, {"width": 8}, from_run=parent)


def test_a_stopped_refit_leaves_the_validated_run_in_use(dataset, workspace):
    class StopSecondRun(Observer):
        def on_step(self, done, total):
            if "flsie-log-2" in workspace.names("run"):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick_run(dataset, {"epochs": 1}, refit=True, observer=StopSecondRun())
    assert workspace.latest("run") == "flsie-log-1"


def test_long_names_in_any_script_can_be_stored():
    dataset = dataset_of(walks(20), attributes=True, name="दुकान")
    dataset = replace(dataset, item_fields=(replace(dataset.item_fields[0], name="分类" * 60),))
    assert Run.open(quick_run(dataset, {"epochs": 1}).name).record.dataset == "दुकान"


def test_a_log_with_nothing_to_learn_leaves_no_run(workspace):
    with pytest.raises(InputError, match="nothing to learn"):
        quick_run(dataset_of({"a": "ABC"}))
    assert workspace.names("run") == []
