"""Each model against its equations, worked one history at a time."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from seqrec_cli.errors import InputError
from seqrec_cli.kernels.recurrence import augru_reference
from seqrec_cli.models import BUILT_IN, model_class
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.nn.settings import Settings
from seqrec_cli.training.batches import Batches, training_examples
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.train import train
from tests.logs import dataset_of, walks

CPU = torch.device("cpu")
BASELINES = [name for name in BUILT_IN if name not in ("flsie", "pop")]


def small_log():
    random = np.random.default_rng(0)
    histories = {user: random.integers(30, size=size) for user, size in enumerate([3, 5, 9, 28])}
    dataset = dataset_of(histories, timed=True, attributes=True)
    steps = np.arange(dataset.event_count) - dataset.offsets[:-1].repeat(np.diff(dataset.offsets))
    return replace(dataset, session_ages=(steps % 2).astype(np.int32))


def built(name, dataset, **changes):
    kind = model_class(name)
    model = kind(dataset, kind.resolve(DatasetStats.of(dataset), None, {"width": 6, **changes}))
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.5)
    return model


def cases(name, **changes):
    """Per history: the model, its user, the items in its window, and the model's query."""
    dataset = small_log()
    model = built(name, dataset, **changes).eval().requires_grad_(False)
    histories = Histories.before(dataset.split.valid, dataset, Log.of(dataset, CPU))
    for user, query in enumerate(model.encode(histories)):
        items = histories.log.items[histories.starts[user] : histories.ends[user]].long()
        yield model, user, items[-changes.get("window", 1) :], query


def states_of(recurrence, inputs):
    return augru_reference(
        recurrence.inputs(inputs), torch.tensor([0, len(inputs)]), recurrence.weight
    )


def test_narm_joins_the_last_state_with_an_attentive_sum():
    for model, _, items, query in cases("narm", window=8, hidden=5):
        states = states_of(model.recurrence, model.items(items))
        weights = (
            model.from_last(states[-1]) + model.from_each(states)
        ).sigmoid() @ model.attention
        torch.testing.assert_close(query, model.output(torch.cat([states[-1], weights @ states])))


def test_stamp_multiplies_its_memory_with_the_last_item():
    for model, _, items, query in cases("stamp", window=8):
        events = model.items(items)
        context = model.from_context(torch.cat([events[-1], events.mean(0)]))
        weights = (context + model.from_each(events)).sigmoid() @ model.attention
        expected = model.general(weights @ events).tanh() * model.current(events[-1]).tanh()
        torch.testing.assert_close(query, expected)


@pytest.mark.parametrize("sessions", [False, True])
def test_shan_attends_twice(sessions):
    for model, user, items, query in cases("shan", window=30, short_window=3, sessions=sessions):

        def attend(layer, vectors, taste=model.users.weight[user]):
            return (layer(vectors).relu() @ taste).softmax(0) @ vectors

        short = (len(items) - 1) % 2 + 1 if sessions else 3
        older, newer = model.items(items)[:-short], model.items(items)[-short:]
        if len(older):
            newer = torch.cat([attend(model.long_layer, older)[None], newer])
        torch.testing.assert_close(query, attend(model.short_layer, newer))


@pytest.mark.parametrize("window", [1, 5, 19])
def test_caser_convolves_a_window_padded_with_zeros(window):
    as_in_paper = {"rectified": True, "user_vector": True, "tied": False}
    for model, user, items, query in cases("caser", window=window, horizontal=2, **as_in_paper):
        newest_first = model.items(items).flip(0)
        image = functional.pad(newest_first, (0, 0, 0, window - len(items)))
        filters, features = model.horizontal, [(model.vertical @ image).flatten()]
        for index, height in enumerate(filters.heights.tolist()):
            from_end = len(filters.heights) - index
            rows = torch.cat([each[-from_end] for each in filters.weights if len(each) >= from_end])
            responses = functional.conv2d(image[None], rows[None, None, :height])
            features.append((responses + filters.bias[index]).relu().max()[None])
        hidden = model.hidden(torch.cat(features)).relu()
        expected = torch.cat([hidden, model.users.weight[user], torch.ones(1)])
        torch.testing.assert_close(query, expected, atol=1e-4, rtol=1e-4)


def test_attrec_ranks_by_weighted_squared_distance():
    for model, user, items, query in cases("attrec", window=4, long_share=0.3):
        users, long, short = (
            table.weight.renorm(2, 0, 1)
            for table in (model.users, model.long_items, model.short_items)
        )
        keys = model.projection(short[items] + model.time_signals[: len(items)].flip(0)).relu()
        logits = (keys @ keys.T / 6**0.5).fill_diagonal_(-1e9)
        intent = (logits.softmax(1) @ short[items]).mean(0)
        distances = 0.3 * (users[user] - long).square() + 0.7 * (intent - short).square()
        constant = model.item_vectors(torch.arange(len(long))) @ query + distances.sum(1)
        torch.testing.assert_close(constant, constant[0].expand_as(constant))


def test_adar_weighs_the_id_and_each_attribute():
    for model, user, _, query in cases("adar"):
        taste, item = model.users.weight[user], torch.tensor([3])
        features = [model.items(item), *(field(item)[0] for field in model.fields.values())]
        expected = model.attention(taste).softmax(0) @ torch.cat(features) @ taste
        torch.testing.assert_close(model.item_vectors(item)[0] @ query, expected)


@pytest.mark.parametrize(("attributes", "times_said"), [(False, 1), (True, 0)])
def test_adar_says_once_that_it_has_no_attributes(seqrec, workspace, attributes, times_said):
    dataset = dataset_of(walks(users=40), attributes=attributes)
    dataset.save(workspace.folder("dataset", "log"))
    outcome = seqrec("train", "adar", "--data", "log", "--epochs", 2)
    assert outcome.code == 0
    assert outcome.err.count("ids alone") == times_said


@pytest.mark.parametrize("name", ["bpr", "adar"])
def test_a_model_without_history_learns_from_a_users_only_event(name):
    run = train(name, dataset_of({**walks(users=40), "once": [7]}), settings={"epochs": 30})
    user, item = run.dataset.user_ids.find("once"), run.dataset.item_ids.find("7")
    weights = run.arrays["weights.items.weight"]
    cosines = weights @ run.arrays["weights.users.weight"][user] / np.linalg.norm(weights, axis=1)
    assert cosines.argmax() == item


def test_sasrec_refuses_heads_that_do_not_divide_the_width():
    with pytest.raises(InputError, match="multiple of heads"):
        built("sasrec", small_log(), heads=4)


def test_the_hinge_loss_asks_for_a_gap_of_one():
    dataset = dataset_of({"a": [0, 0], "b": [1, 1]})
    model = built("bpr", dataset, width=1, loss="hinge", negatives=1, cosine=False, temperature=1)
    model.users.weight.data = torch.tensor([[0.25], [-3.0]])
    model.items.weight.data = torch.tensor([[1.0], [0.0]])
    batches = Batches(training_examples(dataset, ""), dataset, 2, None, CPU)
    batch = next(batches.shuffled(np.random.default_rng(0)))
    loss = Objective(model.eval(), dataset, Log.of(dataset, CPU))(batch)
    assert loss.item() == pytest.approx((0.75 + 0) / 2)


@pytest.mark.parametrize("name", BASELINES)
def test_each_of_a_models_own_settings_changes_its_loss(name):
    dataset = small_log()

    def loss(**changes):
        # A pairwise loss sees each example's own time, and so TRec's trends.
        model = built(name, dataset, loss="bpr", negatives=4, **changes)
        batches = Batches(training_examples(dataset, ""), dataset, 64, model.causal_window, CPU)
        batch = next(batches.shuffled(np.random.default_rng(0)))
        return Objective(model, dataset, Log.of(dataset, CPU))(batch).item()

    for setting, value in asdict(built(name, dataset).settings).items():
        if not hasattr(Settings, setting):
            other = {bool: not value, int: 3 if value == 2 else 2, float: 0.85, str: "max"}
            assert loss(**{setting: other[type(value)]}) != loss(), setting
