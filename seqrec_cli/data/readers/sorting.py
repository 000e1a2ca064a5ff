"""Fetch a query's rows as arrays, grouped by its column `owner` and ordered within each owner."""

from collections.abc import Mapping, Sequence

import numpy as np

from seqrec_cli.data.ragged import offsets_of, owners_of
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.splits import user_blocks
from seqrec_cli.data.storage import Array

Sorted = tuple[Array, dict[str, Array]]  # offsets per owner, and the columns


def sorted_by_duckdb(
    database: Database,
    query: str,
    order: Sequence[str],
    types: Mapping[str, type],
    count: int,
    owner_count: int,
) -> Sorted:
    """By any expressions, then by `row`. Only the result is held; the sort can spill to disk."""
    arrays: dict[str, Array] = {name: np.empty(count, kind) for name, kind in types.items()}
    lengths, done = np.zeros(owner_count, np.int64), 0
    for batch in database.batches(f"{query} ORDER BY {', '.join(['owner', *order, 'row'])}"):
        owners = np.from_dlpack(batch["owner"])
        lengths[owners[0] : owners[-1] + 1] += np.bincount(owners - owners[0])
        for name, array in arrays.items():
            array[done : done + len(owners)] = batch[name].to_numpy(zero_copy_only=False)
        done += len(owners)
    return offsets_of(lengths), arrays


def sorted_by_numpy(
    database: Database, query: str, types: Mapping[str, type], row_count: int, owner_count: int
) -> Sorted:
    """By the column `times` if there is one, then by `row`, which is under `row_count`."""
    arrays: dict[str, Array] = {name: np.empty(row_count, kind) for name, kind in types.items()}
    keys = np.full(row_count, owner_count << 32, np.int64)  # rows that the query omits sort last
    for batch in database.batches(query):
        rows: Array = np.from_dlpack(batch["row"])
        keys[rows] = (np.from_dlpack(batch["owner"]).astype(np.int64) << 32) | rows
        for name, array in arrays.items():
            array[rows] = batch[name].to_numpy(zero_copy_only=False)
    keys.sort()
    offsets = np.searchsorted(keys, np.arange(owner_count + 1, dtype=np.int64) << 32)
    keys &= (1 << 32) - 1
    for name in arrays:  # one at a time, so that only one is ever held twice
        arrays[name] = arrays[name][keys[: offsets[-1]]]
    for owners in user_blocks(offsets) if "times" in arrays and offsets[-1] else ():
        bounds = offsets[owners.start : owners.stop + 1]
        span, codes = slice(bounds[0], bounds[-1]), owners_of(np.diff(bounds))
        times = arrays["times"][span]
        if np.any((times[1:] < times[:-1]) & (codes[1:] == codes[:-1])):
            order = np.lexsort((times, codes))
            for array in arrays.values():
                array[span] = array[span][order]
    return offsets, arrays
