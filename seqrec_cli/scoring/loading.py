"""From a stored run to a scorer on a device."""

from collections.abc import Mapping
from typing import Literal

import torch

from seqrec_cli.data import splits, storage
from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.data.storage import Array, unnest
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.models import model_class
from seqrec_cli.nn.model import Model
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.ranker import Ranker
from seqrec_cli.scoring.scorer import Scorer, index_of
from seqrec_cli.scoring.signals import Signals

Stage = Literal["model", "transitions", "ranker"]

RANKER_NAMES = {False: "ranker.untimed", True: "ranker.timed"}


def repeat_policy(dataset: Dataset, asked: str | None, default: Repeats) -> Repeats:
    match asked:
        case None:
            return default
        case "allow":
            return "allow"
        case "exclude":
            return "exclude"
        case "auto":
            return splits.automatic_repeats(
                dataset.offsets, dataset.items, dataset.split.train_ends
            )
    raise unknown("repeat policy", asked, ["auto", "allow", "exclude"])


def build_model(run: Run) -> Model:
    """The run's network, with no weights loaded."""
    kind = model_class(run.record.model)
    return kind(run.dataset, kind.settings_class.parse(run.record.settings))


def load_weights(model: Model, weights: Mapping[str, Array], device: torch.device) -> Model:
    tensors = {name: torch.as_tensor(array) for name, array in weights.items()}
    model.load_state_dict(tensors, assign=True)
    return model.requires_grad_(False).to(device).eval()


def load_scorer(
    run: Run, device: torch.device, repeats: str | None = None, stage: Stage = "ranker"
) -> Scorer:
    """The run's scorer, with its parts up to and including `stage`."""
    record = run.record
    if not record.best_epoch and model_class(record.model).is_trained:
        raise InputError(
            f"The run {run.name} stopped before the end of its first epoch, so it has no model. "
            "Train it again."
        )
    with torch.random.fork_rng([]):
        model = build_model(run)
    try:
        load_weights(model, unnest("weights", run.arrays), device)
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise storage.damaged(run.folder, "its weights do not fit its settings") from error
    counts = unnest("counts", run.arrays)
    rankers = {
        timed: Ranker.of(arrays, device)
        for timed, name in RANKER_NAMES.items()
        if stage == "ranker" and (arrays := unnest(name, run.arrays))
    }
    return Scorer(
        model,
        index_of(model, run.dataset.item_count, device),
        repeat_policy(run.dataset, repeats, record.repeats),
        Signals(run.dataset, counts, device, record.repeats == "allow") if counts else None,
        0.0 if stage == "model" else record.transition_weight,
        rankers,
    )
