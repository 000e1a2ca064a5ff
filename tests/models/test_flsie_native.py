from dataclasses import replace

import numpy as np
import pytest
import torch

from seqrec_cli.data.dataset import Texts
from seqrec_cli.data.fields import categorical_field
from seqrec_cli.kernels import backend
from seqrec_cli.models.flsie import Flsie
from seqrec_cli.models.flsie_native import NativeFlsie
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import DatasetStats
from tests.logs import dataset_of, walks


@pytest.fixture(params=backend.instruction_sets())
def native(request, monkeypatch, use_threads):
    monkeypatch.setenv("SEQREC_KERNELS", request.param)
    use_threads(3)


def random_model(changes, is_rich=True, new_items=0):
    """With histories of every length from 1 to 39. Its last items may be known by attributes."""
    dataset = dataset_of(walks(users=130, length=40), attributes=is_rich)
    if is_rich:
        cities = categorical_field("city", [["x", "y"][: user % 3] for user in range(130)])
        kinds = (np.arange(dataset.event_count) % 3).astype(np.int16)
        dataset = replace(dataset, user_fields=(cities,), kinds=kinds, kind_names=("a", "b", "c"))
        # From no wait at all to centuries, with many on the edge of a class.
        gaps = 500_000 * 2 ** np.random.default_rng(0).integers(34, size=(130, 40)) // 10**6 * 10**6
        dataset = replace(dataset, times=gaps.cumsum(1).flatten())
    settings = Flsie.resolve(
        DatasetStats.of(dataset), None, {"width": 8, "long_window": 20, **changes}
    )
    trained = Texts.of(dataset.item_ids.tolist()[: dataset.item_count - new_items])
    model = Flsie(replace(dataset, item_ids=trained), settings).requires_grad_(False).eval()
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.normal_(std=0.2)
    log, starts = Log.of(dataset, torch.device("cpu")), torch.as_tensor(dataset.offsets[:-1])
    return model, Histories(log, torch.arange(130), starts, starts + 1 + torch.arange(130) % 39)


@pytest.mark.parametrize(
    ("changes", "is_rich", "new_items"),
    [
        ({"width": 1, "short_window": 1, "long_window": 1}, False, 0),
        ({"width": 37}, True, 9),
        ({"width": 128, "short_window": 30}, False, 0),
        ({"profile": False, "last_gate": False, "cosine": False, "temperature": 1}, True, 0),
        ({"user_vector": True, "attributes": False, "times": False}, True, 0),
    ],
)
def test_native_queries_equal_the_models(changes, is_rich, new_items, native):
    model, histories = random_model(changes, is_rich, new_items)
    frozen = model.frozen_queries()
    assert isinstance(frozen, NativeFlsie)
    as_visitors = replace(histories, log=Log(histories.log.items))
    for each in (histories, as_visitors):
        torch.testing.assert_close(frozen(each), model.queries(each), atol=2e-4, rtol=1e-4)
    singles = [frozen(histories.take(slice(row, row + 1))) for row in range(len(histories))]
    if not model.settings.user_vector:
        assert torch.equal(torch.cat(singles), frozen(histories))
    assert frozen(histories.take(slice(0))).shape == (0, model.settings.width)


@pytest.mark.parametrize(
    "changes", [*Flsie.ablations.values(), {"residual": False}, {"sessions": True}]
)
def test_every_other_form_scores_as_it_trains(changes):
    model, histories = random_model(changes)
    ages = torch.arange(len(histories.log.items), dtype=torch.int32) % 2
    histories = replace(histories, log=replace(histories.log, session_ages=ages))
    expected = model.queries(histories)
    torch.testing.assert_close(model.frozen_queries()(histories), expected, atol=2e-4, rtol=1e-4)


def test_unknown_items_and_kinds_are_refused(native):
    model, histories = random_model({})
    log = histories.log
    for wrong in (replace(log, items=log.items + 1), replace(log, kinds=log.kinds + 1)):
        with pytest.raises(ValueError, match="a history holds"):
            model.frozen_queries()(replace(histories, log=wrong))
