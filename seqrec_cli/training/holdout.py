"""Changes that a run makes to its dataset's split."""

from dataclasses import replace

import numpy as np

from seqrec_cli.data import splits
from seqrec_cli.data.dataset import Dataset, Split, Targets
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError, unknown


def predicted_events(dataset: Dataset, predict: str) -> Array:
    """Per event: whether its kind is one of those named."""
    if dataset.kinds is None:
        raise InputError(
            f"The dataset {dataset.name} has no kinds of event to predict. Name their column with "
            "`seqrec prepare --kind-col`, or predict all events with --set predict="
        )
    names = [name.strip() for name in predict.split(",")]
    for name in names:
        if name not in dataset.kind_names:
            raise unknown("kind of event", name, dataset.kind_names)
    return np.isin(dataset.kinds, [dataset.kind_names.index(name) for name in names])


def predicting(dataset: Dataset, predict: str) -> Dataset:
    """The dataset with targets of these kinds only. Events of every kind stay in the histories."""
    if not predict:
        return dataset
    wanted, split = predicted_events(dataset, predict), dataset.split
    details = {**split.details, "predict": predict}
    if split.has_fixed_cuts:
        valid, test = (each.take(wanted[each.events]) for each in (split.valid, split.test))
        return replace(dataset, split=replace(split, valid=valid, test=test, details=details))

    # The events of these kinds are split as a log of their own would be.
    if dataset.anonymous is not None and not dataset.anonymous[split.test.users].any():
        wanted &= np.repeat(~dataset.anonymous, np.diff(dataset.offsets))
    positions = np.flatnonzero(wanted)
    bounds = offsets_of(wanted)[dataset.offsets]
    users = np.flatnonzero(np.diff(bounds))
    offsets = np.append(bounds[users], len(positions))
    own, ends = splits.split_last(offsets), positions
    if (keys := dataset.basket_keys) is not None and len(positions):
        own_keys = keys[positions]
        if split.kind == "basket" or splits.ends_in_baskets(offsets, own_keys):
            own, ends = splits.split_basket(offsets, own_keys), basket_starts(keys)[positions]
    valid, test = (
        Targets(users[each.users], ends[each.history_ends], positions[each.events])
        for each in (own.valid, own.test)
    )
    split = replace(split, kind=own.kind, details=details)
    return replace(dataset, split=_training_up_to(dataset, split, valid, test))


def basket_starts(times: Array) -> Array:
    """Per event: the first position of its run of equal times, which may be an earlier user's."""
    opens_basket = np.diff(times, prepend=times[0] - 1) != 0
    return np.maximum.accumulate(np.where(opens_basket, np.arange(len(times)), 0))


def without_holdout(dataset: Dataset) -> Dataset:
    """The dataset with every event in training."""
    nothing = dataset.split.valid.take(slice(0))
    return replace(dataset, split=_training_up_to(dataset, dataset.split, nothing, nothing))


def _training_up_to(dataset: Dataset, split: Split, valid: Targets, test: Targets) -> Split:
    train_ends = dataset.offsets[1:].copy()
    for targets in (valid, test):
        np.minimum.at(train_ends, targets.users, targets.history_ends)
    return replace(split, train_ends=train_ends, valid=valid, test=test)
