"""Feature groups, candidate sources and pretrained tables that a user defines."""

import numpy as np
import pytest
import torch
from scipy import sparse

import seqrec_cli as seqrec
from seqrec_cli import models
from seqrec_cli.bench import plan
from seqrec_cli.bench.measure import measure
from seqrec_cli.scoring import registry
from seqrec_cli.training.jobs import Job
from tests.logs import QUICK, dataset_of, quick_run, walks

RANKED = {"ranker": "on", "epochs": 1}


@pytest.fixture(autouse=True)
def forgets_them(monkeypatch):
    models.model_class("flsie")
    monkeypatch.setattr(registry, "_registered", registry.all_parts())
    monkeypatch.setattr(models, "_registered", dict(models._registered))


def group(features, count=lambda dataset: {}, name="own"):
    members = {"name": name, "features": features, "count": staticmethod(count)}
    return seqrec.register(type("Own", (seqrec.FeatureGroup,), members))


def mirrored():
    """Each user's last two items mirror the one before. Training events show no such pattern."""
    histories = walks(users=900, length=5, noise=1)
    for own in histories.values():
        own += [59 - own[-1], own[-1]]
    return dataset_of(histories, repeats="allow")


def register_mirror():
    @seqrec.register
    class Mirror(seqrec.CandidateSource, seqrec.FeatureGroup):
        name = "mirror"

        @classmethod
        def count(cls, dataset):
            numbers = np.array(dataset.item_ids.tolist(), int)
            return {"pairs": sparse.csr_array(numbers[:, None] + numbers == 59)}

        def scores(self, histories):
            last = histories.recent(1)
            return self.stored["pairs"].sum_rows(histories.items(last), last.offsets)

        def features(self, candidates):
            return {"is": candidates.matches(self.stored["pairs"], candidates.weights)[0, 0]}


def test_one_definition_adds_a_source_and_a_feature():
    dataset = mirrored()
    assert seqrec.evaluate(quick_run(dataset, RANKED), ks=[1]).metrics["hr@1"] < 0.6
    register_mirror()
    run = quick_run(dataset, RANKED)
    assert "mirror.is" in run.record.features["untimed"] and "mirror" in run.record.sources
    assert seqrec.evaluate(run.name, ks=[1]).metrics["hr@1"] > 0.95
    explanation = seqrec.Recommender.load().explain(history=["3", "7"], k=1)
    assert explanation.recommendations.ids == ["52"] and explanation.reasons[0].ranker["mirror"] > 1
    refitted = seqrec.Recommender.load(quick_run(dataset, RANKED, refit=True))
    assert refitted.recommend(history=["3", "7"], k=1).ids == ["52"]
    assert "52" not in refitted.recommend(history=["3", "7"], exclude="52").ids


def test_ablations_come_from_the_list_of_parts(workspace):
    register_mirror()
    workspace.save_dataset(mirrored())
    chosen = plan.ablate(workspace.load_dataset(), changes=QUICK | RANKED)
    title, lines = list(chosen.groups.items())[-1]
    names = "history mirror model nearest popularity repeats similarity transitions"
    assert [line.label for line in lines[1:]] == [f"flsie -{name}" for name in names.split()]
    report = measure(plan.Plan("", chosen.dataset, {title: [lines[0], lines[2]]}), ks=[1])
    whole, without = (row.metrics["hr@1"] for row in report.sections[0].rows)
    assert whole > 0.95 and without < 0.6


def test_a_source_may_give_one_score_per_item_and_never_repeats_a_candidate():
    @seqrec.register
    class Last(seqrec.CandidateSource):
        name, share = "last", 0.2

        def scores(self, histories):
            return torch.arange(60.0)

    recommender = seqrec.Recommender.load(quick_run(dataset_of(walks(), repeats="allow"), RANKED))
    ids = recommender.item_ids
    explanation = recommender.explain(history=[ids[59], ids[3]], k=60, exclude=ids[58])
    listed = explanation.recommendations.ids
    assert sorted(listed) == ids[:58] + ids[59:]
    ranked = {item for item, why in zip(listed, explanation.reasons, strict=True) if why.ranker}
    assert len(ranked) == 20 and {*ids[54:58], ids[59], ids[3]} <= ranked


def test_a_part_is_shown_no_held_out_event():
    group(lambda self, c: {"n": self.stored["n"][c.items]}, lambda d: {"n": np.bincount(d.items)})
    assert quick_run(dataset_of(walks()), RANKED).arrays["parts.own.n"].sum() == 300 * 6


def test_a_run_reads_its_features_by_name():
    def features(*names):
        return lambda self, c: {name: c.items % (1 + len(name)) for name in names}

    group(features("a", "bb"))
    run = quick_run(dataset_of(walks()), RANKED)
    expected = [each.score for each in seqrec.Recommender.load(run).recommend("7")]
    group(features("new", "bb", "a"))
    group(features("a"), name="later")
    found = [each.score for each in seqrec.Recommender.load(run).recommend("7")]
    assert found == pytest.approx(expected, abs=1e-4)
    group(features("a"))
    with pytest.raises(seqrec.InputError, match=r"'own\.bb'"):
        seqrec.Recommender.load(run).recommend("7")
    del registry._registered["own"]
    with pytest.raises(seqrec.InputError, match="Import the file"):
        seqrec.Recommender.load(run)
    assert len(seqrec.Recommender.load(run, stage="transitions").recommend("7")) == 10


@pytest.mark.parametrize(
    ("features", "count", "cause"),
    [
        (lambda self, c: {"x": c.items[:, 0]}, lambda d: {}, "has the shape"),
        (lambda self, c: {"x": c.items / 0}, lambda d: {}, r"own\.x is NaN"),
        (lambda self, c: {}, lambda d: {"x": np.ones(7)}, "one per item: 60"),
        (lambda self, c: {}, lambda d: {"../x": 1}, "cannot store"),
        (lambda self, c: {}, lambda d: {"x": d.item_ids.tolist()}, "must hold numbers"),
    ],
)
def test_a_faulty_group_is_named(features, count, cause):
    group(features, count)
    with pytest.raises(seqrec.InputError, match=cause):
        quick_run(dataset_of(walks(users=100)), RANKED)


def test_bad_names_are_refused():
    for name, cause in [("time", "built-in"), ("a.b", "needs a `name`")]:
        with pytest.raises(seqrec.InputError, match=cause):
            group(None, name=name)
    with pytest.raises(seqrec.InputError, match="Did you mean 'popularity'"):
        quick_run(dataset_of(walks()), {"ranker_without": "popularty"})


@pytest.mark.parametrize("optimizer", ["rows", "adamw"])
def test_pretrained_embeddings_are_kept(optimizer):
    @seqrec.register
    class Pretrained(seqrec.Model):
        name = "pretrained"

        def __init__(self, dataset, settings):
            super().__init__(dataset, settings)
            self.past, self.next = (seqrec.Table(dataset.item_ids, 60) for _ in range(2))
            self.past.weight.data[:2] = 7
            self.next.weight.requires_grad_(False).copy_(torch.eye(60))

        def encode(self, histories):
            return self.past(histories.items(histories.recent(1)))

        def item_vectors(self, items, as_of=None):
            return self.next(items)

    settings = {"epochs": 1, "optimizer": optimizer, "weight_decay": 0.1, "averaging": 0.5}
    arrays = seqrec.train("pretrained", dataset_of(walks()), settings=settings).arrays
    np.testing.assert_allclose(arrays["weights.next.weight"], np.eye(60), atol=1e-6)
    np.testing.assert_allclose(arrays["weights.past.weight"][:2], 7, atol=0.1)
    assert 0.015 < arrays["weights.past.weight"][2:].std() < 0.03


def test_a_source_of_the_wrong_shape_is_named():
    members = {"name": "own", "scores": lambda self, histories: torch.zeros(len(histories), 60)}
    seqrec.register(type("Own", (seqrec.CandidateSource,), members))
    with pytest.raises(seqrec.InputError, match="own must give a sparse row"):
        quick_run(dataset_of(walks(users=100)), RANKED)


def test_a_run_is_not_reused_once_a_file_that_its_code_reads_has_changed(tmp_path):
    class Pretrained(seqrec.Model):
        name = "pretrained"

        def __init__(self, dataset, settings):
            super().__init__(dataset, settings)
            self.items, self.drawn = seqrec.Table(dataset.item_ids, 1), torch.nn.Linear(2, 2)
            self.items.weight.data[0] = float((tmp_path / "vectors").read_text())

    seqrec.register(Pretrained)
    group(lambda self, c: {}, lambda dataset: {"margin": float((tmp_path / "margins").read_text())})
    keys = []
    for vectors, margins in ("11", "11", "21", "12"):
        (tmp_path / "vectors").write_text(vectors)
        (tmp_path / "margins").write_text(margins)
        job = Job.of("pretrained", dataset_of(walks(users=9)), changes=RANKED)
        keys.append(job.key(torch.device("cpu")))
    assert keys[0] == keys[1] and len({*keys}) == 3


def test_a_group_that_would_fail_on_a_visitor_is_refused_before_training(workspace):
    own = group(lambda self, c: {"x": c.means(c.recent.gather(c.histories.log.times)[:, None])[0]})
    dataset = dataset_of(walks(), timed=True)
    with pytest.raises(seqrec.InputError, match="needs_times"):
        quick_run(dataset, RANKED)
    assert not workspace.names("run")
    own.needs_times = True
    run = quick_run(dataset, RANKED)
    assert [("own.x" in run.record.features[each]) for each in ("timed", "untimed")] == [
        True,
        False,
    ]
    assert len(seqrec.Recommender.load(run).recommend(history=["3"])) == 10


def test_a_warm_start_runs_no_part_that_its_parent_lacks():
    dataset = dataset_of(walks())
    parent = quick_run(dataset, RANKED)
    group(lambda self, c: {}, lambda dataset: {"x": 1 / 0})
    assert seqrec.train("flsie", dataset, from_run=parent).record.features == parent.record.features


def test_a_part_without_its_method_is_refused():
    with pytest.raises(seqrec.InputError, match="needs `features`"):
        seqrec.register(type("Own", (seqrec.FeatureGroup,), {"name": "own"}))
