"""Each command with `--gpu`, against the same command on the CPU."""

import pytest
import torch

from seqrec_cli.bench import measure
from seqrec_cli.kernels import backend
from seqrec_cli.models import BUILT_IN, model_class
from seqrec_cli.training import ranker_fit, second_stage
from tests.logs import dataset_of, walks

SMALL = ["--epochs=2", "--set=width=8", "--set=batch_size=64", "--set=negatives=16"]
ON_GPU = ["--gpu", 0]


@pytest.fixture(autouse=True)
def prepared(workspace, monkeypatch):
    monkeypatch.setattr(ranker_fit, "MOST_STEPS", 5)
    monkeypatch.setattr(second_stage, "FEWEST_LISTS_PER_FOLD", 2)
    workspace.save_dataset(dataset_of(walks(30, 20, length=6), timed=True, attributes=True))


def assert_same_metrics(seqrec, *options):
    on_gpu, on_cpu = (seqrec("eval", *options, *place, "--json").json for place in (ON_GPU, []))
    assert on_gpu["protocol"] == on_cpu["protocol"]
    # Rounding may swap one close pair.
    assert on_gpu["metrics"] == pytest.approx(on_cpu["metrics"], abs=1.01 / on_cpu["targets"])


def assert_same_list(seqrec, *options):
    on_gpu, on_cpu = (
        seqrec("recommend", "-k", 4, *options, *place, "--json").json["items"]
        for place in (ON_GPU, [])
    )
    assert on_cpu
    scores = [[each["score"] for each in items] for items in (on_gpu, on_cpu)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize("model", [name for name in BUILT_IN if name != "flsie"])
def test_a_run_trained_on_the_gpu_serves_on_both_devices(gpu, seqrec, model):
    options = [*SMALL, "--epochs=1"] if model_class(model).is_trained else []
    outcome = seqrec("train", model, *options, *ON_GPU, "--json")
    assert outcome.json["device"] == torch.cuda.get_device_name()
    assert "cannot be replayed" not in outcome.err
    assert_same_metrics(seqrec)
    assert_same_list(seqrec, "--user", 3)


@pytest.mark.parametrize(("place", "repeats"), [(ON_GPU, "allow"), ([], "exclude")])
def test_the_whole_scorer_serves_on_both_devices(gpu, seqrec, place, repeats):
    options = ["--set=ranker=on", "--set=candidates=10", f"--repeats={repeats}"]
    assert seqrec("train", "flsie", *SMALL, *options, *place, "--json").json["has_ranker"]
    assert_same_metrics(seqrec)
    assert_same_metrics(seqrec, "--split", "valid")
    assert_same_list(seqrec, "--user", 3, "--exclude", "1,2", "--where", "shelf=0")
    assert_same_list(seqrec, "--history", "4,5")
    assert_same_list(seqrec, "--history", "unknown")
    assert_same_list(seqrec, "--similar", 4)
    assert_same_list(seqrec, "--user", 3, "--explain")
    assert len(seqrec("recommend", "--all", *ON_GPU, "--json").out.splitlines()) == 30


def test_the_references_run_where_the_kernels_are_missing(gpu, seqrec, monkeypatch):
    monkeypatch.setattr(backend, "_module", lambda device_type: None)
    outcome = seqrec("train", "flsie", *SMALL, "--set=loss=softmax", *ON_GPU, "--json")
    assert outcome.json["device"] == torch.cuda.get_device_name()
    assert "cannot be replayed" in outcome.err
    assert_same_metrics(seqrec)


def test_later_events_and_new_items(gpu, seqrec, tmp_path):
    pytest.importorskip("duckdb")
    events, items = tmp_path / "events.csv", tmp_path / "items.csv"
    events.write_text("user,item,time\n3,5,2020-01-01\nnew,77,2020-01-02\n")
    items.write_text("item,shelf,tags\n77,1,0\n")
    assert seqrec("train", "flsie", *SMALL, "--set=ranker=on", "--json").json["has_ranker"]
    assert_same_list(seqrec, "--user", "new", "--events", events, "--new-items", items)


def test_refit_and_a_run_from_another(gpu, seqrec):
    options = [*SMALL, "--epochs=1", "--set=ranker=off", *ON_GPU, "--json"]
    first = seqrec("train", "flsie", "--refit", *options).json["run"]
    assert seqrec("train", "flsie", "--from-run", first, *options).json["parent"] == first


def test_bench(gpu, seqrec, monkeypatch, request):
    if "pretend" in request.fixturenames:  # It does not reach a worker process.
        monkeypatch.setattr(measure, "BUILT_IN", ())
    models = seqrec("bench", "--compare", "pop", *SMALL, *ON_GPU, "--json").json["models"]
    assert all(models[name]["metrics"]["hr@20"] > 0.5 for name in ("flsie", "pop"))


def test_the_stand_in_refuses_what_a_gpu_refuses(gpu):
    there = torch.ones(3, device=gpu)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(3)[there.long()]
    with pytest.raises(TypeError, match="numpy"):
        (there * 2)[1:].numpy()
    assert there.cpu().numpy().tolist() == [1, 1, 1]
