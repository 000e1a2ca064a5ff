"""What every model promises, with its defaults and with its paper's preset."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from seqrec_cli import kernels
from seqrec_cli.data.storage import unnest
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.models import BUILT_IN, model_class
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.nn.settings import Between
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.loading import load_scorer
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.training.batches import Batch, Batches, training_examples
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.train import train
from tests.logs import dataset_of

CPU = torch.device("cpu")
TRAINED = [name for name in BUILT_IN if model_class(name).is_trained]
VARIANTS = [("pop", None)] + [(name, preset) for name in TRAINED for preset in (None, "paper")]
SHELVES, SHELF_SIZE = 12, 10

pytestmark = pytest.mark.parametrize("variant", VARIANTS, ids=str, scope="module")


def shelves():
    """Each user walks round one shelf of ten items. The first shelf draws a sixth of them."""
    random = np.random.default_rng(0)
    histories = {}
    for user in range(390):
        shelf = user % (SHELVES + 1) % SHELVES
        histories[user] = shelf * SHELF_SIZE + (random.integers(10) + np.arange(8)) % SHELF_SIZE
    return dataset_of(histories, timed=True, attributes=True, repeats="exclude")


def uneven():
    """The longest history is longer than any default window."""
    random = np.random.default_rng(0)
    lengths = [3, 5, 22, 230, 4, 12, 1]
    histories = {user: random.integers(40, size=size) for user, size in enumerate(lengths)}
    return dataset_of(histories, timed=True, attributes=True)


def untrained(variant, dataset):
    """A model with weights large enough that any wrong input changes its output."""
    kind = model_class(variant[0])
    changes = {"width": 8} if kind.is_trained else {}
    model = kind(dataset, kind.resolve(DatasetStats.of(dataset), variant[1], changes))
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.3)
    return model.eval()


def one_batch(model, dataset, spare_groups=0):
    """All training examples as the trainer would pass them, and the events that they predict."""
    examples = training_examples(dataset, "")
    batches = Batches(examples, dataset, len(examples), model.causal_window, CPU)
    batch = next(batches.shuffled(np.random.default_rng(0)))
    users, starts, ends, events, groups = batch.columns
    histories = Histories(Log.of(dataset, CPU), users, starts, ends)
    if batch.group_count:
        histories = replace(histories, groups=groups, group_count=batch.group_count + spare_groups)
    return histories, events


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4 * first.abs().max().item(), rtol=1e-4)


@pytest.fixture(scope="module")
def trained(variant, tmp_path_factory):
    name, preset = variant
    settings = {"width": 32, "epochs": 10 if preset else 4, "batch_size": 128}
    settings |= {"learning_rate": 0.01, "ranker": "off", "transitions": False}
    workspace = Workspace(tmp_path_factory.mktemp("home"))
    settings = settings if name in TRAINED else {}
    return train(name, shelves(), preset=preset, settings=settings, workspace=workspace), workspace


def test_it_learns_a_planted_pattern(variant, trained):
    run, _ = trained
    metrics = evaluate(run, ks=(1, 3)).metrics
    kind = model_class(variant[0])
    if not kind.is_trained:
        assert metrics["hr@3"] == pytest.approx(2 / 13)
    else:
        # Three items of a user's shelf are left; by chance, hr@3 is 3 in 113.
        assert metrics["hr@3"] > 0.8
    if kind.is_trained and kind.reads_history and variant[1] is None:
        # Knowing the shelf alone gives 1 in 3.
        assert metrics["hr@1"] > 0.6


def test_a_saved_run_scores_as_before(variant, trained):
    run, workspace = trained
    opened = Run.open(run.name, workspace)
    histories = Histories.before(run.dataset.split.test, run.dataset, Log.of(run.dataset, CPU))
    before, after = (load_scorer(each, CPU) for each in (run, opened))
    assert before.model.state_dict().keys() == unnest("weights", opened.arrays).keys()
    requests = Requests(histories, [Constraints(allows_repeats=False)])
    torch.testing.assert_close(before.top(requests, 5), after.top(requests, 5), atol=0, rtol=0)
    if run.record.curve:
        # This figure was measured while the weights were still in memory.
        best = run.record.curve[run.record.best_epoch - 1]["ndcg@10"]
        assert evaluate(opened, split="valid").metrics["ndcg@10"] == pytest.approx(best)


def test_exclusions_hold(variant, trained):
    run, _ = trained
    dataset = run.dataset
    # A history of 400 events reaches back past every window.
    bounds = ([0, 0, 9], [0, 0, 72], [7, 400, 73])
    items = np.concatenate([[5], np.full(399, 77), dataset.items[400:]], dtype=np.int32)
    histories = Histories(
        Log.of(replace(dataset, items=items), CPU), *(torch.tensor(each) for each in bounds)
    )
    allowed = torch.arange(dataset.item_count) % 4 != 0
    requests = Requests(histories, [Constraints(False, allowed)])
    _, found = load_scorer(run, CPU).top(requests, dataset.item_count)
    for row, start, end in zip(found.tolist(), *bounds[1:], strict=True):
        expected = {*allowed.nonzero()[:, 0].tolist()} - {*items[start:end]}
        assert sorted(item for item in row if item >= 0) == sorted(expected)


@torch.no_grad()
def test_a_batch_equals_its_singles(variant):
    dataset = uneven()
    model = untrained(variant, dataset)
    histories = Histories.before(dataset.split.valid, dataset, Log.of(dataset, CPU))
    assert (histories.ends - histories.starts).tolist() == [1, 3, 20, 228, 2, 10]
    singles = [model.queries(histories.take(slice(row, row + 1))) for row in range(len(histories))]
    assert_close(model.queries(histories), torch.cat(singles))
    items = torch.arange(dataset.item_count)
    assert_close(model.keys(items), torch.cat([model.keys(item) for item in items.split(1)]))


@torch.inference_mode()
def test_freezing_changes_no_query(variant):
    dataset = uneven()
    model = untrained(variant, dataset).requires_grad_(False)
    histories = Histories.before(dataset.split.valid, dataset, Log.of(dataset, CPU))
    expected = model.queries(histories)
    model.prepare_for_scoring()
    assert_close(expected, model.queries(histories))
    assert_close(expected[3:4], model.queries(histories.take(slice(3, 4))))


@torch.no_grad()
def test_sharing_a_window_changes_no_query_that_fits_in_it(variant):
    dataset = uneven()
    model = untrained(variant, dataset)
    shared, _ = one_batch(model, dataset)
    alone = replace(shared, groups=None, group_count=0)
    fits = shared.ends - shared.starts <= (model.causal_window or 1000)
    assert_close(model.queries(shared)[fits], model.queries(alone)[fits])


@pytest.mark.parametrize("day", [4, 9, 60])
@torch.no_grad()
def test_no_example_sees_its_future(variant, day):
    """Every event from one moment on is changed, for all users."""
    dataset = uneven()
    moment = np.unique(dataset.times)[day]
    items = np.where(dataset.times >= moment, (dataset.items + 7) % 40, dataset.items)
    outputs = []
    for each in (dataset, replace(dataset, items=items)):
        model = untrained(variant, each)
        histories, events = one_batch(model, each)
        as_of = torch.full((dataset.item_count,), int(moment))
        outputs.append((model.queries(histories), model.keys(torch.arange(len(as_of)), as_of)))
    (queries, keys), (other_queries, other_keys) = outputs
    is_early = histories.log.times[events] <= moment
    assert_close(queries[is_early], other_queries[is_early])
    if model.is_trained:
        assert_close(keys, other_keys)
        assert torch.allclose(queries, other_queries) != model.reads_history


def test_fixed_shapes_give_the_packed_queries_and_gradients(variant):
    dataset = uneven()
    model = untrained(variant, dataset)
    packed = model.queries(one_batch(model, dataset)[0])
    padded = model.queries(replace(one_batch(model, dataset, spare_groups=3)[0], fixed_shapes=True))
    assert_close(packed, padded)
    if weights := [*model.parameters()]:
        gradients = [
            torch.autograd.grad(queries.sin().sum(), weights, materialize_grads=True)
            for queries in (packed, padded)
        ]
        assert_close(*(torch.cat([*map(torch.ravel, each)]) for each in gradients))


def test_a_training_step_needs_no_value_from_the_device(variant, monkeypatch):
    """The meta device holds shapes and no values, so it refuses what a CUDA graph would."""
    dataset, meta = uneven(), torch.device("meta")
    model = untrained(variant, dataset).to(meta).train()
    if not model.is_trained:
        return
    # The kernels' references do read values, and their native versions do not.
    monkeypatch.setattr(kernels, "augru", lambda gates, offsets, weight, attention: gates @ weight)
    objective = Objective(model, dataset, Log.of(dataset, meta))
    columns = torch.empty(5, 16, dtype=torch.int64, device=meta)
    objective(Batch(columns, 4 if model.causal_window else 0)).backward()
    assert all(table.weight.grad is not None for table in model.tables().values())


def test_its_ablations_and_search_space_are_valid_settings(variant):
    dataset = uneven()
    kind = model_class(variant[0])
    changes = [*kind.ablations.values()]
    for name, span in kind.search_space.items():
        values = (span.low, span.high) if isinstance(span, Between) else span
        changes += [{name: value} for value in values]
    for change in changes:
        settings = kind.resolve(DatasetStats.of(dataset), variant[1], change)
        assert change.items() <= vars(settings).items()
