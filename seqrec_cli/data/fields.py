"""Attribute values to coded fields."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np

from seqrec_cli.data.dataset import Field, Texts
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.data.storage import Array

NUMERIC_BINS = 10


def categorical_field(
    name: str, rows: Sequence[Iterable[str]], values: Texts | None = None
) -> Field:
    """A field from each row's values. Given `values`, any others are left out."""
    known = sorted(set(chain.from_iterable(rows))) if values is None else values.tolist()
    code_of = {value: code for code, value in enumerate(known)}
    coded = [sorted({code_of[value] for value in row if value in code_of}) for row in rows]
    offsets = offsets_of(np.fromiter(map(len, coded), np.int64, len(coded)))
    return Field(name, Texts.of(known), offsets, np.fromiter(chain.from_iterable(coded), np.int32))


def numeric_field(name: str, numbers: Array, edges: Sequence[float] | None = None) -> Field:
    """A field of quantile bins, or of the bins between `edges`. NaN is a missing value."""
    is_known = np.isfinite(numbers)
    known = numbers[is_known]
    edges = _quantile_edges(known) if edges is None else edges
    labels = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    labels = [f"under {edges[0]:g}", *labels, f"{edges[-1]:g} or more"] if edges else ["any"]
    codes = np.searchsorted(edges, known, side="right").astype(np.int32)
    return Field(name, Texts.of(labels), offsets_of(is_known), codes, tuple(edges))


def _quantile_edges(numbers: Array) -> list[float]:
    edges = distinct = np.unique(numbers)
    if len(distinct) > NUMERIC_BINS:
        shares = np.arange(1, NUMERIC_BINS) / NUMERIC_BINS
        # If most values are the lowest, every quantile equals it; the next value is then an edge.
        edges = np.unique(np.quantile(numbers, shares, method="higher").clip(distinct[1]))
    return [float(edge) for edge in edges if edge > distinct[0]]
