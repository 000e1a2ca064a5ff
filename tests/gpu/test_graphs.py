"""A replayed step must train exactly as a direct one does, for every model and loss."""

import numpy as np
import pytest
import torch

from seqrec_cli.errors import SeqrecError
from seqrec_cli.models import BUILT_IN, model_class
from seqrec_cli.nn.histories import Log
from seqrec_cli.nn.model import DatasetStats
from seqrec_cli.training.batches import Batch, Batches, training_examples
from seqrec_cli.training.graphs import ReplayedStep
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.optimizer import Optimizer
from seqrec_cli.training.steps import make_step
from seqrec_cli.training.world import World
from tests.logs import dataset_of, walks

TRAINED = [name for name in BUILT_IN if model_class(name).is_trained]
CASES = [(name, preset, {}) for name in TRAINED for preset in (None, "paper")]
CASES += [
    (name, None, changes) for name in TRAINED for changes in model_class(name).ablations.values()
]
CASES.append(("flsie", None, {"loss": "softmax", "averaging": 0.9}))


@pytest.fixture(scope="module")
def dataset():
    # Histories of uneven lengths, so that no two batches hold the same number of events.
    histories = {user: walk[: 4 + user % 6] for user, walk in walks(14, 25, length=9).items()}
    return dataset_of(histories, timed=True, attributes=True)


def train_two_epochs(dataset, device, name, preset, changes):
    kind = model_class(name)
    small = {"width": 8, "batch_size": 20, "negatives": 4, "hidden": 8, "window": 6}
    small |= {"long_window": 4, **changes}
    known = {key: value for key, value in small.items() if hasattr(kind.settings_class, key)}
    torch.manual_seed(0)
    model = kind(dataset, kind.resolve(DatasetStats.of(dataset), preset, known))
    for table in model.tables().values():
        table.initialise()
    model.to(device).train()
    world = World(device)
    batches = Batches(training_examples(dataset, ""), dataset, 20, model.causal_window, device)
    optimizer = Optimizer(model, 2 * len(batches), world.exchange_rows)
    step = make_step(Objective(model, dataset, Log.of(dataset, device)), optimizer, world)
    losses = []
    for epoch in range(2):
        torch.manual_seed(epoch)
        losses += map(step, batches.shuffled(np.random.default_rng(epoch)))
    assert optimizer.state["steps"] == len(losses)
    return step, torch.stack(losses).cpu(), {n: t.cpu() for n, t in optimizer.tensors().items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, filter(None, case))))
def test_replay_trains_like_direct_steps(gpu, dataset, case, monkeypatch, request):
    replayed, losses, tensors = train_two_epochs(dataset, gpu, *case)
    assert replayed.can_capture
    assert len(replayed.recordings) == 2  # The last batch of an epoch is smaller.

    monkeypatch.setenv("SEQREC_GRAPHS", "off")
    direct, direct_losses, direct_tensors = train_two_epochs(dataset, gpu, *case)
    assert not isinstance(direct, ReplayedStep)
    # A real GPU adds gradients in any order, and Adam magnifies those that should cancel.
    torch.testing.assert_close(losses, direct_losses, rtol=5e-3, atol=1e-4)
    if "pretend" in request.fixturenames:
        torch.testing.assert_close(tensors, direct_tensors, rtol=0, atol=0)


def batch_of(number, gpu):
    return Batch(torch.full((5, 3), number, device=gpu), 0)


WAITS = {
    "a value": lambda values: values.sum().item(),
    "a size": lambda values: values[values > 0],
    "distinct values": torch.unique,
    "a copy from the host": lambda values: torch.tensor([1, 2], device=values.device),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_step_that_waits_for_the_gpu_runs_directly(gpu, wait, notes):
    def step(batch):
        WAITS[wait](batch.columns)
        return batch.columns.sum()

    replayed = ReplayedStep(step)
    assert [int(replayed(batch_of(number, gpu))) for number in range(4)] == [0, 15, 30, 45]
    assert not replayed.recordings
    assert notes.text.count("cannot be replayed") == 1


def test_a_replay_runs_no_python_and_follows_the_seed(gpu):
    calls = []

    def step(batch):
        calls.append(batch)
        return torch.rand(4, device=gpu) + batch.columns[0, 0]

    replayed = ReplayedStep(step)
    draws = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append([replayed(batch_of(number, gpu)).tolist() for number in (0, 0, 7)])
    assert len(calls) == 2
    assert draws[0] == draws[2] != draws[1]
    assert draws[0][0] != draws[0][1]
    assert min(draws[0][2]) >= 7


@pytest.mark.parametrize(
    ("failure", "reported", "message"),
    [
        (RuntimeError("not permitted"), SeqrecError, r"not permitted\n.*SEQREC_GRAPHS=off"),
        (torch.OutOfMemoryError("no room"), torch.OutOfMemoryError, "no room"),
    ],
)
def test_a_failed_capture_is_explained(pretend, failure, reported, message):
    def step(batch):
        if pretend.capturing:
            raise failure
        return batch.columns.sum()

    replayed = ReplayedStep(step)
    replayed(batch_of(0, "cuda"))
    with pytest.raises(reported, match=message):
        replayed(batch_of(1, "cuda"))


def test_several_processes_step_directly(monkeypatch):
    monkeypatch.setattr(World, "replicate", lambda world, module: module)
    step = make_step(None, None, World(torch.device("cuda", 0), rank=0, size=2))
    assert not isinstance(step, ReplayedStep)
