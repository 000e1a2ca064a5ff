"""Workspaces that released versions wrote still open, and give the results they gave then.

`python -m tests.stored.test_stored` writes the archive of a new format. Older ones never change.
"""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from seqrec_cli import Recommender, Run, Workspace, evaluate, train
from seqrec_cli.data.storage import FORMAT_VERSION
from seqrec_cli.models import BUILT_IN
from seqrec_cli.training.trainer import Observer
from tests.logs import dataset_of, walks

HERE = Path(__file__).parent


def results_of(name, workspace):
    recommender = Recommender.load(name, workspace=workspace)
    results = [evaluate(name, workspace=workspace).metrics["ndcg@20"]]
    results += [score for _, score, _ in recommender.recommend("7", k=3)]
    if not recommender.scorer.model.needs_user_id:
        results += [score for _, score, _ in recommender.recommend(history=["3", "4"], k=3)]
    return results


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_workspace_gives_the_same_results(version, workspace):
    shutil.unpack_archive(HERE / f"format-{version}.zip", workspace.root)
    assert workspace.load_dataset().event_count == 600
    expected = json.loads((workspace.root / "expected.json").read_text())
    assert sorted(expected) == workspace.names("run")
    for name, results in expected.items():
        assert results_of(name, workspace) == pytest.approx(results, rel=2e-3, abs=2e-3), name


def test_a_released_workspace_opens_unchanged_where_nothing_can_be_written(workspace):
    shutil.unpack_archive(HERE / "format-1.zip", workspace.root)

    def files():
        return {path: path.stat().st_mtime_ns for path in workspace.root.rglob("*")}

    before = files()
    assert len(Recommender.load("flsie-log-1").explain("7").reasons) == 10
    assert "time.fresh" in Run.open("flsie-log-1").record.features["timed"]
    assert files() == before


def test_a_released_run_passes_its_reranker_on_to_a_warm_start(workspace):
    shutil.unpack_archive(HERE / "format-1.zip", workspace.root)
    run = train("flsie", from_run="flsie-log-1")
    assert Recommender.load(run.name).explain("7").reasons[0].ranker


class StopAfterOneEpoch(Observer):
    def on_epoch(self, figures):
        raise KeyboardInterrupt


def write_archive():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(folder)
        dataset = dataset_of(walks(users=100, items=20, length=6), timed=True, attributes=True)
        workspace.save_dataset(dataset)
        small = {"width": 4, "epochs": 2}
        own = {"flsie": {"ranker": "on"}, "gru4rec": {"hidden": 4}, "narm": {"hidden": 4}}
        for model in BUILT_IN:
            settings = {} if model == "pop" else small | own.get(model, {})
            train(model, settings=settings, workspace=workspace)
        train("flsie", preset="paper", settings=small, workspace=workspace)
        with suppress(KeyboardInterrupt):
            train("flsie", settings=small, workspace=workspace, observer=StopAfterOneEpoch())
        expected = {name: results_of(name, workspace) for name in workspace.names("run")}
        (workspace.root / "expected.json").write_text(json.dumps(expected, indent=1))
        shutil.make_archive(str(HERE / f"format-{FORMAT_VERSION}"), "zip", folder)


if __name__ == "__main__":
    write_archive()
