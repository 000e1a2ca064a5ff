"""A run's network, built from its settings and given its weights."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from seqrec_cli.data import storage
from seqrec_cli.data.dataset import Field
from seqrec_cli.data.storage import Array, unnest
from seqrec_cli.errors import InputError
from seqrec_cli.models import model_class
from seqrec_cli.nn.layers import unfilled_tables
from seqrec_cli.nn.model import Model
from seqrec_cli.runs.run import Run


def build_model(run: Run) -> Model:
    """The run's network, with no weights loaded."""
    kind = model_class(run.record.model)
    return kind(run.dataset, kind.settings_class.parse(run.record.settings))


def with_weights(run: Run, weights: Mapping[str, Array], device: torch.device) -> Model:
    """The run's network with these weights, ready to score."""
    with torch.random.fork_rng([]), unfilled_tables():
        model = build_model(run)
    tensors = {name: torch.as_tensor(array) for name, array in weights.items()}
    try:
        model.load_state_dict(tensors, assign=True)
    except RuntimeError as error:
        raise storage.damaged(run.folder, "its weights do not fit its settings") from error
    with torch.no_grad():
        model.requires_grad_(False).to(device).eval().prepare_for_scoring()
    return model


def load_network(run: Run, device: torch.device, item_fields: tuple[Field, ...]) -> Model:
    """The run's best checkpoint. `item_fields` may describe more items than it was trained on."""
    if not run.record.best_epoch and model_class(run.record.model).is_trained:
        raise InputError(
            f"The run {run.name} stopped before the end of its first epoch, so it has no model. "
            "Train it again."
        )
    described = replace(run, dataset=replace(run.dataset, item_fields=item_fields))
    return with_weights(described, unnest("weights", run.arrays), device)
