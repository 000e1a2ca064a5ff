import pytest
import torch

from seqrec_cli.data.dataset import Texts
from seqrec_cli.nn.layers import Table
from seqrec_cli.nn.model import Model
from seqrec_cli.nn.settings import Settings
from seqrec_cli.training.optimizer import Optimizer

TOUCHED = [[0, 1, 1], [2], [0], [0], [1, 3], [0]]


def stepped(settings):
    """A table and a dense weight after some steps, with the weights and gradients of each."""
    torch.manual_seed(0)
    model = Model(None, settings)
    model.table = Table(Texts.of("abcde"), 3, deviation=1)
    model.table.initialise()
    model.dense = torch.nn.Parameter(torch.randn(3))
    optimizer = Optimizer(model, len(TOUCHED), lambda ids, gradients: (ids, gradients))
    trail, gradients = [{name: each.clone() for name, each in model.state_dict().items()}], []
    for ids in map(torch.tensor, TOUCHED):
        pulls = torch.randn(len(ids), 3)
        ((model.table(ids) + model.dense) * pulls).sum().backward()
        optimizer.step()
        trail.append({name: each.clone() for name, each in model.state_dict().items()})
        gradients.append(torch.zeros(5, 3).index_add(0, ids, pulls))
    return optimizer.snapshot(), trail, gradients


@pytest.mark.parametrize(
    ("name", "reference"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_dense_steps_are_torchs(name, reference):
    final, trail, gradients = stepped(Settings(optimizer=name, learning_rate=0.1, weight_decay=0.3))
    weight = trail[0]["table.weight"]
    optimizer = reference([weight], lr=0.1, weight_decay=0.3)
    for weight.grad in gradients:
        optimizer.step()
    torch.testing.assert_close(final["table.weight"], weight)


def test_touching_few_rows_equals_stepping_all_of_them():
    settings = Settings(optimizer="rows", learning_rate=0.1, weight_decay=0.3, schedule="linear")
    final, trail, gradients = stepped(settings)
    weight, second = trail[0]["table.weight"], torch.zeros(5, 1)
    for step, gradient in enumerate(gradients):
        rate = torch.tensor(0.1 * (1 - step / len(gradients)))
        second = 0.999 * second + 0.001 * gradient.square().mean(1, keepdim=True)
        change = gradient / ((second / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8)
        weight = weight * (-0.3 * rate).exp() - rate * change
    torch.testing.assert_close(final["table.weight"], weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["rows", "adamw"])
def test_the_average_weighs_every_step(name):
    final, trail, _ = stepped(Settings(optimizer=name, learning_rate=0.1, averaging=0.8))
    shares = 0.8 ** torch.arange(len(trail)).flip(0)
    for key, averaged in final.items():
        expected = sum(share * weights[key] for share, weights in zip(shares, trail, strict=True))
        torch.testing.assert_close(averaged, expected / shares.sum())
