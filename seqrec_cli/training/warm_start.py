"""`--from-run`: what a run takes over from its parent, and when it cannot."""

import logging
from dataclasses import asdict

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Repeats, Texts
from seqrec_cli.data.ids import twin
from seqrec_cli.data.ragged import owners_of
from seqrec_cli.data.storage import Array, unnest
from seqrec_cli.errors import InputError
from seqrec_cli.nn.model import Model, Values
from seqrec_cli.nn.settings import SCORER_SETTINGS, Settings
from seqrec_cli.runs.networks import build_model
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.registry import parts_named

log = logging.getLogger(__name__)


def inherited_settings(parent: Run, model: type[Model], preset: str | None) -> Values:
    """The parent's settings, unless a preset replaces them, with the epochs that it kept."""
    record = parent.record
    if record.model != model.name or not record.finished:
        raise InputError(
            f"--from-run needs a finished {model.name} run, and {parent.name} is not one. "
            "`seqrec list` shows the runs."
        )
    settings = record.settings if preset is None else {}
    if model.is_trained:
        return {**settings, "epochs": record.best_epoch}
    return {name: value for name, value in settings.items() if name in SCORER_SETTINGS}


def check(parent: Run, dataset: Dataset, settings: Settings, repeats: Repeats) -> None:
    """Refuse a warm start that would leave a run with less than its parent has."""
    old, new = parent.record.settings, asdict(settings)
    if new["width"] != old["width"]:
        raise InputError(
            f"The weights of {parent.name} have width {old['width']}. "
            "Keep that width, or train without --from-run."
        )
    users, events = _shares_kept(parent.dataset, dataset)
    if min(users, events) < 0.5:
        raise InputError(
            f"The dataset {dataset.name} holds only {users:.0%} of the users and {events:.0%} of "
            f"the events of {parent.name}, and the new run would forget the rest. Prepare the old "
            f"and new files together (`seqrec prepare OLD NEW --name {dataset.name}`), or train "
            "without --from-run."
        )
    # A warm start holds out no events, so it can copy a second stage but cannot fit one.
    for name, off in (("transitions", False), ("ranker", "off")):
        if old[name] == off != new[name]:
            raise InputError(
                f"{parent.name} was trained with {name}={off}, and --from-run can only copy its "
                f"second stage. Add --set {name}={off}, or train with --refit instead."
            )
    if parent.record.has_ranker and settings.ranker != "off":
        parts_named(parent.record.parts, parent.name)  # refuses one that is not registered
        before = _ranker_inputs(parent.dataset, parent.record.repeats, old.get("ranker_without"))
        if before != (now := _ranker_inputs(dataset, repeats, settings.ranker_without)):
            raise InputError(
                f"The re-ranker of {parent.name} was fitted with {before}, and this run has {now}. "
                "Train with --refit instead of --from-run, or drop it with --set ranker=off."
            )


def _ranker_inputs(dataset: Dataset, repeats: Repeats, without: str | None) -> str:
    times = "no times" if dataset.times is None else "times"
    attributes = [field.name for field in dataset.item_fields]
    return f"the attributes {attributes}, {times} and --repeats {repeats}" + (
        f", without {without}" if without else ""
    )


def _shares_kept(old: Dataset, new: Dataset) -> tuple[float, float]:
    """The shares of the old log's users and events that the new one holds.

    Events are matched by user and item, since exports differ in time zone and precision.
    """
    new_users = _rows_of(old.user_ids, new.user_ids)
    lengths = np.diff(old.offsets)
    owners = owners_of(lengths)
    # An id that is gone has the row -1, which makes its pairs negative.
    pairs = new_users[owners] << 32 | _rows_of(old.item_ids, new.item_ids)[old.items]
    new_pairs = np.sort(owners_of(np.diff(new.offsets)) << 32 | new.items)
    distinct, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    found = np.searchsorted(new_pairs, distinct, "right") - np.searchsorted(new_pairs, distinct)
    kept = np.bincount(owners[firsts], np.minimum(counts, found), old.user_count)
    counted = np.ones(old.user_count, bool)
    if old.anonymous is not None and not old.anonymous.all():
        counted = ~old.anonymous
    kept, lengths = kept[counted], lengths[counted]
    # The mean over users keeps one dropped crawler from deciding.
    events = max(kept.sum() / lengths.sum(), (kept / lengths).mean())
    return float((new_users[counted] >= 0).mean()), float(events)


def copy_weights(parent: Run, model: Model) -> None:
    """Give the model the parent's weights. Embeddings are matched by id; new ids start afresh."""
    old_keys, new_keys = (
        {f"{name}.weight": table.keys for name, table in each.tables().items()}
        for each in (build_model(parent), model)
    )
    old_weights = unnest("weights", parent.arrays)
    for name, weight in model.state_dict().items():
        old = torch.as_tensor(old_weights.get(name, np.zeros(0)))
        if name in new_keys and name in old_keys and old.shape[1:] == weight.shape[1:]:
            rows = torch.as_tensor(_rows_of(new_keys[name], old_keys[name]))
            weight[rows >= 0] = old[rows[rows >= 0]]
        elif old.shape == weight.shape:
            weight.copy_(old)
        else:
            log.info(f"The weights {name} are not in {parent.name}, so they start afresh.")


def _rows_of(ids: Texts, among: Texts) -> Array:
    """Each id's row among the others, or -1. `12350` also finds `12350.0`."""
    rows: dict[str | None, int] = {text: row for row, text in enumerate(among.tolist())}
    found = (rows[each] if each in rows else rows.get(twin(each), -1) for each in ids.tolist())
    return np.fromiter(found, np.int64, len(ids))
