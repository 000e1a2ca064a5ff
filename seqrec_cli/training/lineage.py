"""Start from an earlier run on a newer log, without testing on what that run learned from."""

import hashlib
import logging
from collections.abc import Mapping

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.data.ragged import owners_of, ranges
from seqrec_cli.data.storage import Array, unnest
from seqrec_cli.nn.model import Model
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.loading import build_model

log = logging.getLogger(__name__)

_ALWAYS = np.iinfo(np.int64).max


def learned_by(run: Run) -> dict[str, Array]:
    """The (user, item) pairs that a run or its ancestors learned from: how often, and last when.

    Validation targets count, and so do their histories: they chose the epoch and fitted the ranker.
    """
    dataset, valid = run.dataset, run.dataset.split.valid
    ends = dataset.split.train_ends.copy()
    np.maximum.at(ends, valid.users, valid.events + 1)
    events = ranges(dataset.offsets[:-1], ends)
    pairs = _pairs(dataset)[events]
    times = np.full(len(events), _ALWAYS) if dataset.times is None else dataset.times[events]
    counts = _occurrences(pairs)
    if inherited := unnest("learned", run.arrays):
        pairs = np.concatenate([pairs, inherited["pairs"]])
        times = np.concatenate([times, inherited["times"]])
        counts = np.concatenate([counts, inherited["counts"]])
    order = np.argsort(pairs)
    distinct, starts = np.unique(pairs[order], return_index=True)
    return {
        "pairs": distinct,
        "times": np.maximum.reduceat(times[order], starts),
        "counts": np.maximum.reduceat(counts[order], starts),
    }


def fresh_events(dataset: Dataset, learned: Mapping[str, Array]) -> Array:
    """Per event: whether it may be a target. In doubt, it may not."""
    pairs = _pairs(dataset)
    places = np.searchsorted(learned["pairs"], pairs).clip(max=len(learned["pairs"]) - 1)
    is_fresh = learned["pairs"][places] != pairs
    if dataset.times is not None:
        # A later time alone may be the same event, exported in another zone or precision.
        is_later = dataset.times > learned["times"][places]
        is_fresh |= is_later & (_occurrences(pairs) > learned["counts"][places])
        if dataset.split.kind == "time":
            is_fresh &= dataset.times > learned["times"].max()
    return is_fresh


def _occurrences(pairs: Array) -> Array:
    """[a, b, a] -> [1, 1, 2]"""
    order = np.argsort(pairs, kind="stable")
    numbers = np.empty(len(pairs), np.int64)
    numbers[order] = np.arange(1, len(pairs) + 1) - np.searchsorted(pairs[order], pairs[order])
    return numbers


def copy_weights(parent: Run, model: Model) -> None:
    """Give the model the parent's weights. Rows are matched by id, and new ids start afresh."""
    old_keys = {
        f"{name}.weight": table.keys for name, table in build_model(parent).tables().items()
    }
    new_keys = {f"{name}.weight": table.keys for name, table in model.tables().items()}
    old_weights = unnest("weights", parent.arrays)
    for name, weight in model.state_dict().items():
        old = torch.as_tensor(old_weights.get(name, np.zeros(0)))
        if name in new_keys and name in old_keys and old.shape[1:] == weight.shape[1:]:
            row_of = {key: row for row, key in enumerate(old_keys[name].tolist())}
            rows = torch.tensor([row_of.get(key, -1) for key in new_keys[name].tolist()])
            weight[rows >= 0] = old[rows[rows >= 0]]
        elif old.shape == weight.shape:
            weight.copy_(old)
        else:
            log.warning(f"{parent.name} has no weights that fit {name}, so those start afresh.")


def _pairs(dataset: Dataset) -> Array:
    """Per event: a hash of its two ids. A collision could only hold back one more target."""
    users = _hashes(dataset.user_ids, b"user")[owners_of(np.diff(dataset.offsets))]
    return users ^ _hashes(dataset.item_ids, b"item")[dataset.items]


def _hashes(ids: Texts, salt: bytes) -> Array:
    digests = (
        hashlib.blake2b(each.encode(), digest_size=8, salt=salt).digest() for each in ids.tolist()
    )
    return np.frombuffer(b"".join(digests), "<u8")
