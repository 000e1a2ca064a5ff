import shlex
from functools import partial

import pytest

from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import SeqrecError
from seqrec_cli.models import BUILT_IN, model_class
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.nn.settings import Between
from seqrec_cli.training.trainer import Observer
from seqrec_cli.training.tune import tune
from tests.logs import dataset_of, walks, with_swapped

SMALL = {"width": 8, "epochs": 3, "batch_size": 256, "negatives": 16}
tune_small = partial(tune, "fpmc", settings=SMALL)


@pytest.fixture
def dataset(workspace):
    made = dataset_of(walks(users=150), repeats="exclude")
    workspace.save_dataset(made)
    return made


def test_the_printed_command_trains_the_best_trial(seqrec, dataset, workspace):
    flags = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    result = seqrec("tune", "fpmc", "--trials", 12, "--seed", 3, *flags, "--json").json
    first, best = result["trials"][0], result["best"]
    defaults = vars(model_class("fpmc").resolve(DatasetStats.of(dataset), None, SMALL))
    assert first["settings"].items() <= defaults.items()
    assert "width" not in first["settings"]
    assert best["score"] > first["score"]
    assert any(t["state"] == "pruned" and len(t["curve"]) == 2 for t in result["trials"])
    assert not list(workspace.root.rglob("runs"))
    assert workspace.latest("run") is None

    again = seqrec("tune", "fpmc", "--trials", 12, "--seed", 3, *flags)
    assert "Epoch" not in again.err
    assert again.out.splitlines()[-1] == result["command"]
    assert seqrec(*shlex.split(result["command"])[1:]).code == 0
    assert seqrec("eval", "--split", "valid", "--json").json["metrics"]["ndcg@10"] == best["score"]


def test_a_stopped_study_ends_as_an_unbroken_one(dataset, tmp_path):
    class Stopper(Observer):
        epochs = 0

        def on_epoch(self, figures):
            self.epochs += 1
            if self.epochs == 4:
                raise KeyboardInterrupt

    stopper = Stopper()
    with pytest.raises(KeyboardInterrupt):
        tune_small(dataset, trials=3, observer=stopper)
    resumed = tune_small(dataset, trials=3, observer=stopper)
    assert stopper.epochs == 9
    assert resumed.trials == tune_small(dataset, trials=3, workspace=Workspace(tmp_path)).trials


def test_test_targets_change_no_trial(dataset):
    swapped = with_swapped(dataset, dataset.split.test)
    first, second = (tune_small(each, trials=3) for each in (dataset, swapped))
    assert first.study != second.study
    assert first.trials == second.trials


def test_the_first_trial_ends_however_short_the_time(dataset):
    assert [trial.state for trial in tune_small(dataset, minutes=1e-9).trials] == ["complete"]


def test_a_failing_trial_does_not_end_the_study(dataset, monkeypatch):
    space = {"learning_rate": Between(1e29, 1e30), "window": Between(1, 4)}
    monkeypatch.setattr(model_class("fpmc"), "search_space", space)
    outcome = tune_small(dataset, trials=3, settings=SMALL | {"cosine": False})
    assert [trial.state for trial in outcome.trials] == ["complete", "failed", "failed"]
    assert "learning_rate" not in outcome.command


def test_a_small_space_is_trained_once_and_ends_the_search(dataset, monkeypatch):
    monkeypatch.setattr(model_class("fpmc"), "search_space", {"window": (1, 2)})
    epochs = []
    observer = Observer()
    observer.on_epoch = epochs.append
    outcome = tune_small(dataset, minutes=60, observer=observer)
    assert {trial.settings["window"] for trial in outcome.trials} == {1, 2}
    assert len(epochs) == 2 * SMALL["epochs"]


def test_one_command_runs_a_study_at_a_time(dataset):
    class Rival(Observer):
        def on_epoch(self, figures):
            tune_small(dataset, trials=1)

    with pytest.raises(SeqrecError, match="Another command"):
        tune_small(dataset, trials=1, observer=Rival())


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_search_space_holds_settings_that_the_model_accepts(dataset, name):
    model = model_class(name)
    for setting, span in model.search_space.items():
        for value in (span.low, span.high) if isinstance(span, Between) else span:
            assert (
                getattr(model.resolve(DatasetStats.of(dataset), None, {setting: value}), setting)
                == value
            )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pop", "no settings to tune"),
        ("flsei", "Did you mean 'flsie'"),
        ("fpmc --minutes 0", "above 0"),
        ("fpmc --minutes nan", "above 0"),
        ("fpmc --set widht=3", "Did you mean 'width'"),
        ("trec", "times"),
    ],
)
def test_a_mistake_leaves_no_study(seqrec, dataset, workspace, arguments, message):
    outcome = seqrec("tune", *arguments.split())
    assert outcome.code == 2
    assert message in outcome.err
    assert not (workspace.root / "studies").exists()
