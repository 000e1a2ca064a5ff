"""Training settings and starting weights that the baselines have in common."""

from typing import Any

from torch import nn

from seqrec_cli.nn.model import DatasetStats, Values
from seqrec_cli.nn.settings import Between, Settings

SEARCH_SPACE: dict[str, Between | tuple[Any, ...]] = {
    "learning_rate": Between(1e-3, 3e-2, log=True),
    "weight_decay": Between(0.01, 1.0, log=True),
    "dropout": Between(0.0, 0.7),
    "temperature": Between(0.05, 0.3, log=True),
    "label_smoothing": Between(0.0, 0.3),
    "width": (64, 128, 256),
}

_LARGEST_WHOLE_SOFTMAX = 25_000


def short_recipe(stats: DatasetStats, **changes: object) -> Values:
    """A sampled softmax over cosines, with a learning rate that falls to zero in a few epochs."""
    return {
        "width": 128,
        "loss": "sampled",
        "negatives": 512,
        "popularity_power": 0.5,
        "label_smoothing": 0.1,
        "cosine": True,
        "temperature": 0.07,
        "epochs": 6,
        # No early stopping: as the learning rate decays, the last epochs gain most.
        "patience": 0,
        "batch_size": stats.batch_size,
        "optimizer": "rows",
        "learning_rate": 0.01,
        "schedule": "linear",
        "weight_decay": 0.3,
        **changes,
    }


def network_recipe(stats: DatasetStats, **changes: object) -> Values:
    """For deeper models: a lower learning rate, and the full softmax on a small catalogue."""
    values: dict[str, object] = {"learning_rate": 0.005, "label_smoothing": 0.2}
    if stats.items <= _LARGEST_WHOLE_SOFTMAX:
        values |= {"loss": "softmax", "optimizer": "adamw"}
    return short_recipe(stats, **values | changes)


def paper_preset(**changes: object) -> dict[str, Values]:
    """Plain dot products, Adam and early stopping, with a paper's loss and sizes."""
    training = {"optimizer": "adam", "batch_size": 256, "epochs": 200, "patience": 10}
    return {"paper": {**vars(Settings()), **training, **changes}}


def pass_through(*layers: nn.Linear, part: int = 0, parts: int = 1) -> None:
    """Initialise each layer, or one of its equal parts, as the identity.

    With tied input and output embeddings, the untrained query is then near the recent items.
    From random layers, a network takes many epochs to learn that similar items follow.
    """
    for layer in layers:
        nn.init.eye_(layer.weight.detach().chunk(parts)[part])
        if layer.bias is not None:
            nn.init.zeros_(layer.bias.detach().chunk(parts)[part])
