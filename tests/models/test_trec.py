import numpy as np
import pytest
import torch

from seqrec_cli.data.assemble import Histories as Events
from seqrec_cli.data.assemble import assemble
from seqrec_cli.errors import InputError
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.models.trec import Audiences, Trec
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.training.batches import Batches, training_examples
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.train import train
from tests.logs import dataset_of, same_arrays, walks, with_swapped

CPU = torch.device("cpu")


def built(dataset, **changes):
    model = Trec(dataset, Trec.resolve(DatasetStats.of(dataset), None, {"width": 6, **changes}))
    torch.manual_seed(0)
    for table in model.tables().values():
        table.weight.data.normal_()
    return model.eval()


@pytest.mark.parametrize("fixed_shapes", [False, True])
@pytest.mark.parametrize(
    ("as_of", "expected"),
    [(5, ""), (10, ""), (11, "c"), (20, "c"), (21, "ca"), (99, "ab"), (None, "ab")],
)
def test_a_trend_holds_the_last_training_users_strictly_before(as_of, expected, fixed_shapes):
    # User d takes x last of all, but as a test target.
    events = Events.of([*"abcddd"], [*"xxxwyx"], np.array([20, 30, 10, 1, 2, 40]))
    dataset = assemble("log", events)
    moment = None if as_of is None else torch.tensor([as_of])
    windows, users = Audiences(dataset)(torch.tensor([1]), moment, 2, fixed_shapes)
    assert "".join("abcd"[user] for user in users[: windows.lengths[0]]) == expected


@pytest.mark.parametrize("aggregation", ["mean", "max"])
@torch.no_grad()
def test_the_score_follows_the_equation(aggregation):
    dataset = dataset_of(walks(users=12, items=10), timed=True)
    shares = {"long_share": 0.3, "long_trend": 0.6, "short_trend": 0.2}
    model = built(dataset, window=4, trend_window=3, aggregation=aggregation, **shares)

    def summarise(summary, vectors):
        queries, keys = summary.projections(vectors).chunk(2, 1)
        attended = (queries @ keys.T / 6**0.5).softmax(1) @ vectors
        return attended.mean(0) if aggregation == "mean" else attended.amax(0)

    histories = Histories.before(dataset.split.valid, dataset, Log.of(dataset, CPU))
    user, item = model.users.weight[0], model.items.weight[4]
    taste = summarise(model.taste, model.items.weight[dataset.items[2:6]])
    _, audience = model.audiences(torch.tensor([4]), None, 3, False)
    trend = summarise(model.trend, model.users(audience))
    expected = 0.3 * user @ (0.4 * item + 0.6 * trend) + 0.7 * taste @ (0.8 * item + 0.2 * trend)
    found = model.encode(histories)[0] @ model.item_vectors(torch.arange(10))[4]
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("loss", ["bpr", "sampled", "softmax"])
def test_no_loss_asks_for_a_trend_later_than_its_example(loss):
    dataset = dataset_of(walks(users=50), timed=True)
    model, asked = built(dataset, loss=loss, negatives=3), []
    model.audiences.register_forward_pre_hook(lambda _, arguments: asked.append(arguments[1]))
    batches = Batches(training_examples(dataset, ""), dataset, 32, None, CPU)
    batch = next(batches.shuffled(np.random.default_rng(0)))
    Objective(model, dataset, Log.of(dataset, CPU))(batch)
    times = torch.as_tensor(dataset.times)[batch.columns[3]]
    (as_of,) = asked
    limit = times.repeat_interleave(4) if loss == "bpr" else times.min()
    assert (as_of == limit).all()


def test_batches_by_time_are_runs_of_time_in_random_order():
    dataset = dataset_of(walks(users=50), timed=True)
    examples = training_examples(dataset, "")
    batches = Batches(examples, dataset, 32, None, CPU, by_time=True)
    events = [batch.columns[3].numpy() for batch in batches.shuffled(np.random.default_rng(0))]
    assert sorted(np.concatenate(events)) == sorted(examples.events)
    times = [dataset.times[each].tolist() for each in events]
    assert times != sorted(times)
    assert (np.diff(np.concatenate(sorted(times))) >= 0).all()


@pytest.mark.parametrize("ablation", Trec.ablations)
def test_each_ablation_learns(ablation):
    random = np.random.default_rng(0)
    tastes = {user: user % 20 * 10 + random.permutation(10) for user in range(200)}
    dataset = dataset_of(tastes, timed=True)
    run = train("trec", dataset, settings={"width": 16, "epochs": 4, **Trec.ablations[ablation]})
    assert evaluate(run).metrics["hr@10"] > 0.5  # by chance 0.05


def test_test_targets_reach_no_trend():
    dataset = dataset_of(walks(users=100), timed=True)
    runs = [
        train("trec", each, settings={"width": 8, "epochs": 1})
        for each in (dataset, with_swapped(dataset, dataset.split.test))
    ]
    assert same_arrays(*runs)
    assert runs[0].record.curve[0]["ndcg@10"] == runs[1].record.curve[0]["ndcg@10"]


def test_a_log_without_times_is_refused_before_anything_is_stored(workspace):
    with pytest.raises(InputError, match="no times"):
        train("trec", dataset_of(walks(users=10)))
    assert not workspace.names("run")
