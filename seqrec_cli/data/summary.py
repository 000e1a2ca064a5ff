"""The facts about a dataset that a person checks before training on it."""

from typing import Any

import numpy as np

from seqrec_cli.data.dataset import Dataset, Field
from seqrec_cli.data.repeats import repeat_share
from seqrec_cli.data.splits import are_dates, date_text


def describe(dataset: Dataset) -> dict[str, Any]:
    lengths, split = np.diff(dataset.offsets), dataset.split
    facts: dict[str, Any] = {
        "history_lengths": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "mean": float(lengths.mean()),
            "max": int(lengths.max()),
        },
        "repeats": dataset.repeats,
        "repeat_share": repeat_share(dataset.offsets, dataset.items, split.train_ends),
        "split": {
            "kind": split.kind,
            "train": int((split.train_ends - dataset.offsets[:-1]).sum()),
            "valid": len(split.valid),
            "test": len(split.test),
            **split.details,
        },
        "item_fields": [_describe_field(each) for each in dataset.item_fields],
        "user_fields": [_describe_field(each) for each in dataset.user_fields],
    }
    if (times := dataset.times) is not None:
        is_tied = times[1:] == times[:-1]
        is_tied[dataset.offsets[1:-1] - 1] = False
        text = date_text if are_dates(times) else _seconds_text
        facts["times"] = {
            "first": text(times.min()),
            "last": text(times.max()),
            "tied_share": int(np.count_nonzero(is_tied)) / len(times),
        }
    if dataset.anonymous is not None:
        facts["anonymous"] = {
            "histories": int(np.count_nonzero(dataset.anonymous)),
            "events": int(lengths[dataset.anonymous].sum()),
        }
    if dataset.session_ages is not None:
        facts["sessions"] = int(np.count_nonzero(dataset.session_ages == 0))
    if dataset.kinds is not None:
        facts["kinds"] = {
            name: int(np.count_nonzero(dataset.kinds == code))
            for code, name in enumerate(dataset.kind_names)
        }
    if dataset.item_names is not None:
        facts["named_items"] = int(np.count_nonzero(np.diff(dataset.item_names.offsets)))
    return facts


def _seconds_text(time: int) -> str:
    """A time that is no date, as the number that the file had."""
    return f"{time / 1e6:,.15g}"


def _describe_field(field: Field) -> dict[str, Any]:
    sizes = np.diff(field.offsets)
    kind = "multi-valued" if sizes.max() > 1 else "categorical"
    return {
        "name": field.name,
        "kind": kind if field.bin_edges is None else "numeric",
        "values": len(field.values),
        "coverage": int(np.count_nonzero(sizes)) / len(sizes),
    }
