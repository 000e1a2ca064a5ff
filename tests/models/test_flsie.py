from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from seqrec_cli.data.fields import categorical_field
from seqrec_cli.errors import InputError
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.models.flsie import Flsie, FlsieSettings
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from tests.logs import QUICK, dataset_of, quick_run, same_arrays, walks


def recur(layer, inputs, attention):
    """Equations 8 to 11, 13 and 14, one step at a time."""
    reset_weight, update_weight, candidate_weight = layer.weight.chunk(3)
    state, states = torch.zeros(len(reset_weight)), []
    for vector, gate in zip(inputs, attention, strict=True):
        reset, update, candidate = layer.inputs(vector).chunk(3)
        reset = torch.sigmoid(reset + reset_weight @ state)
        update = gate * torch.sigmoid(update + update_weight @ state)
        state = (1 - update) * state + update * torch.tanh(
            candidate + candidate_weight @ (reset * state)
        )
        states.append(state)
    return torch.stack(states)


def features_of(ids, fields, row):
    vectors = [ids.weight[row]]
    for field in fields.values():
        codes = field.codes[field.offsets[row] : field.offsets[row + 1]]
        vectors += [field.values.weight[codes].mean(0)] if len(codes) else []
    return torch.stack(vectors)


def attend(query, vectors):
    return (vectors @ query).softmax(0) @ vectors


@pytest.mark.parametrize("session_length", [None, 2])
@torch.no_grad()
def test_the_paper_preset_follows_the_equations(session_length):
    dataset = dataset_of(
        {"a": [3, 14, 15, 9, 26, 5, 35, 8, 9, 7, 1], "b": [2, 7, 18]}, attributes=True
    )
    dataset = replace(dataset, user_fields=(categorical_field("city", [["x"], ["y"]]),))
    if session_length:
        ages = np.concatenate([np.arange(11), np.arange(3)]) % session_length
        dataset = replace(dataset, session_ages=ages.astype(np.int32))
    settings = Flsie.resolve(DatasetStats.of(dataset), "paper", {"width": 6, "long_window": 3})
    torch.manual_seed(0)
    model = Flsie(dataset, settings).eval()
    for table in model.tables().values():
        table.weight.normal_()
    histories = Histories.before(dataset.split.test, dataset, Log.of(dataset, torch.device("cpu")))

    for row, query in enumerate(model.queries(histories)):
        user = model.user_projection(features_of(model.user_ids, model.user_fields, row).flatten())
        items = dataset.items[histories.starts[row] : histories.ends[row]]
        events = torch.stack([attend(user, features_of(model.ids, model.fields, i)) for i in items])
        cut = max(len(events) - (session_length or 5), 0)
        long_term = attend(user, events[max(cut - 3, 0) : cut])
        interests = recur(model.extractor, events[cut:], [1] * len(events[cut:]))
        guidance = (interests @ model.guide(long_term)).softmax(0)
        torch.testing.assert_close(query, recur(model.evolver, interests, guidance)[-1])
    expected = [features_of(model.ids, model.fields, item).mean(0) for item in range(4)]
    torch.testing.assert_close(model.keys(torch.arange(4)), torch.stack(expected))


@pytest.mark.parametrize("ablation", Flsie.ablations)
def test_each_ablation_still_learns(ablation):
    run = quick_run(
        dataset_of(walks(noise=0), attributes=True),
        {**Flsie.ablations[ablation], "epochs": 4, "ranker": "off"},
    )
    assert evaluate(run, stage="model").metrics["hr@10"] > 0.8  # chance is 0.19


CHANGES = {
    "width": 8, "loss": "bpr", "negatives": 5, "popularity_power": 0.1, "label_smoothing": 0.5,
    "cosine": False, "temperature": 0.5, "predict": "buy", "epochs": 2, "batch_size": 50,
    "optimizer": "adam", "learning_rate": 0.1, "schedule": "constant", "weight_decay": 2,
    "averaging": 0.5, "short_window": 2, "long_window": 1, "sessions": True, "dropout": 0.9,
    "id_dropout": 0.9, "history_dropout": 0.9, "user_vector": True, "residual": False,
    "attributes": False, "short_term": False, "long_term": False, "guidance": False,
    "aggregation": "concat", "profile": False, "last_gate": False, "times": False,
}  # fmt: skip


def test_each_setting_changes_the_weights():
    # These act after the network's epochs or between them, and are tested there.
    elsewhere = {"transitions", "ranker", "candidates", "ranker_without", "patience"}
    assert {*CHANGES, *elsewhere} == {*asdict(FlsieSettings())}
    dataset = dataset_of(walks(users=30, length=12), timed=True, attributes=True)
    events = np.arange(dataset.event_count)
    dataset = replace(
        dataset,
        session_ages=(events % 3).astype(np.int32),
        kinds=(events % 2).astype(np.int16),
        kind_names=("buy", "view"),
    )
    plain = {**QUICK, "epochs": 1, "ranker": "off", "transitions": False}
    base = quick_run(dataset, plain)
    assert same_arrays(base, quick_run(dataset, plain))
    idle = [
        name
        for name, value in CHANGES.items()
        if same_arrays(base, quick_run(dataset, plain | {name: value}))
    ]
    assert idle == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dropuot": 0.1}, "Did you mean 'dropout'"),
        ({"width": "1.5"}, "whole number from 1 to 1024"),
        ({"learning_rate": "nan"}, "a number from"),
        ({"learning_rate": "inf"}, "a number from"),
        ({"loss": "__import__('os')"}, "one of softmax, sampled"),
        ({"cosine": "maybe"}, "true or false"),
        ({"short_term": "off", "long_term": "no"}, "at least one"),
    ],
)
def test_a_bad_setting_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        FlsieSettings.parse(changes)


def test_settings_are_read_as_people_type_them():
    settings = FlsieSettings.parse(
        {"ranker": "False", "loss": "BPR", "cosine": "Yes", "dropout": "0"}
    )
    assert (settings.ranker, settings.loss, settings.cosine, settings.dropout) == (
        "off",
        "bpr",
        True,
        0,
    )


def test_the_number_of_negatives_follows_the_kind_of_loss():
    shape = DatasetStats.of(dataset_of(walks(users=5)))
    assert Flsie.resolve(shape, None, {"loss": "bpr"}).negatives == 1
    assert Flsie.resolve(shape, None, {"loss": "bpr", "negatives": 4}).negatives == 4
    assert Flsie.resolve(shape, "paper", {"loss": "sampled"}).negatives == 512


@torch.no_grad()
def test_attention_by_age_and_by_wait():
    dataset = dataset_of({"a": "ABCD"})
    model = Flsie(dataset, Flsie.resolve(DatasetStats.of(dataset), None, {})).eval()
    model.ids.initialise()
    model.shared_query.zero_()
    # The profile gives three times the weight to events that are 4 to 7 seconds old.
    model.waits[1, 3] = np.log(3) / 10
    log = Log(torch.arange(4, dtype=torch.int32), torch.tensor([2, 3, 6, 10]) * 10**6)
    history = Histories(log, *torch.tensor([[0], [0], [4]]))
    reading = model.read(history)
    assert reading.long_weights.tolist() == pytest.approx([3 / 25, 4 / 25, 6 / 25, 12 / 25])
    assert reading.profile_weights.tolist() == pytest.approx([1 / 8, 3 / 8, 3 / 8, 1 / 8])
    untimed = model.read(replace(history, log=Log(log.items)))
    assert untimed.profile_weights.tolist() == [1 / 4] * 4


def test_baskets_halve_the_epochs_and_keep_the_strong_dropout():
    shape = DatasetStats(
        4000, 4000, 400_000, has_sessions=False, has_attributes=False, has_baskets=False
    )
    plain, baskets = (Flsie.resolve(replace(shape, has_baskets=b), None, {}) for b in (False, True))
    assert (plain.epochs, plain.dropout, baskets.epochs, baskets.dropout) == (6, 0.25, 3, 0.4)


def test_orders_of_one_line_do_not_count_as_baskets():
    single = dataset_of(walks(), timed=True, split="basket")
    paired = replace(single, times=np.arange(single.event_count) // 2)
    assert [DatasetStats.of(each).has_baskets for each in (single, paired)] == [False, True]
