"""What parts count, as a run's flat arrays and back."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.data.storage import Array, nest, unnest
from seqrec_cli.errors import InputError
from seqrec_cli.kernels import SortedRows, SparseMatrix
from seqrec_cli.scoring.part import Part
from seqrec_cli.scoring.registry import SAFE_NAME


class Rows(NamedTuple):
    """A ragged row per item: loaded as a `SparseMatrix`, or with no columns as `SortedRows`."""

    offsets: Array
    values: Array
    columns: Array | None = None
    column_count: int | None = None


def count_parts(parts: Iterable[type[Part]], dataset: Dataset) -> dict[str, Array]:
    """The arrays `parts.PART.KEY`. No part is shown a held-out event."""
    training = training_only(dataset)
    arrays: dict[str, Array] = {}
    for part in parts:
        for key, value in part.count(training).items():
            if not SAFE_NAME.fullmatch(key):
                raise InputError(f"{part.name} cannot store {key!r}. Use letters, digits, _ and -.")
            arrays |= _flattened(part.name, key, value, dataset.item_count)
    return arrays


def training_only(dataset: Dataset) -> Dataset:
    """The same users and items, with the training events alone. A history may be empty."""
    events, nothing = dataset.training_events(), dataset.split.test.take(slice(0))
    offsets = offsets_of(dataset.split.train_ends - dataset.offsets[:-1])
    per_event: Any = {
        name: column[events]
        for name in ("items", "times", "session_ages", "kinds", "baskets")
        if (column := getattr(dataset, name)) is not None
    }
    split = replace(dataset.split, train_ends=offsets[1:], valid=nothing, test=nothing)
    return replace(dataset, offsets=offsets, split=split, **per_event)


def load_part(
    part: type[Part],
    arrays: Mapping[str, Array],
    dataset: Dataset,
    trained_count: int,
    device: torch.device,
) -> Part:
    """Items from `trained_count` on are new: their sparse rows are empty, and others the mean."""
    own, added = unnest(f"parts.{part.name}", arrays), dataset.item_count - trained_count
    stored: dict[str, Any] = {}
    for key in {name.partition(".")[0] for name in own}:
        if key not in own:
            stored[key] = _loaded_rows(unnest(key, own), trained_count, added, device)
        elif not own[key].ndim:
            stored[key] = own[key].item()
        else:
            padding = [(0, added)] + [(0, 0)] * (own[key].ndim - 1)
            array = np.pad(own[key], padding, "mean") if added else own[key]
            stored[key] = torch.as_tensor(array, device=device)
    return part(dataset, stored, device)


def _flattened(part: str, key: str, value: Any, item_count: int) -> dict[str, Array]:
    name, label = f"parts.{part}.{key}", f"{key!r}, from the `count` of {part},"
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        columns, values = matrix.indices.astype(np.int32), matrix.data.astype(np.float32)
        value = Rows(matrix.indptr.astype(np.int64), values, columns, matrix.shape[1])
    if isinstance(value, Rows):
        row_count = len(value.offsets) - 1
        given = {key: np.asarray(each) for key, each in value._asdict().items() if each is not None}
        arrays = nest(name, given)
    else:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{label} must hold numbers, and holds {array.dtype}.")
        is_float = array.dtype.kind == "f" and array.ndim
        row_count = len(array) if array.ndim else item_count
        arrays = {name: array.astype(np.float32) if is_float else array}
    if row_count != item_count:
        raise InputError(f"{label} has {row_count:,} rows. It needs one per item: {item_count:,}.")
    return arrays


def _loaded_rows(
    rows: Mapping[str, Array], trained_count: int, added: int, device: torch.device
) -> SparseMatrix | SortedRows:
    offsets = np.pad(rows["offsets"], (0, added), "edge")
    if "columns" not in rows:
        return SortedRows(*(torch.as_tensor(a, device=device) for a in (offsets, rows["values"])))
    column_count = int(rows["column_count"])
    column_count += added * (column_count == trained_count)
    return SparseMatrix.of(offsets, rows["columns"], rows["values"], column_count, device)
