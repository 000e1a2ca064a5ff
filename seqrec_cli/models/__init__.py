"""The models, by name."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from seqrec_cli.errors import unknown

if TYPE_CHECKING:  # Listing the names needs no PyTorch.
    from seqrec_cli.nn.model import Model

# Each lives in the module of its name.
BUILT_IN = (
    "flsie",
    "trec",
    "pop",
    "bpr",
    "fpmc",
    "adar",
    "gru4rec",
    "narm",
    "stamp",
    "shan",
    "sasrec",
    "caser",
    "attrec",
)

_registered: dict[str, type[Model]] = {}


def register(model: type[Model]) -> type[Model]:
    """Make a model of your own trainable, and its runs loadable, under `model.name`."""
    _registered[model.name] = model
    return model


def model_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_registered]))


def model_class(name: str) -> type[Model]:
    if name.lower() in BUILT_IN:
        name = name.lower()
        import_module(f"{__name__}.{name}")
    if name not in _registered:
        raise unknown("model", name, model_names())
    return _registered[name]
