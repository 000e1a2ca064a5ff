"""Ranking metrics for one relevant item per list, from that item's rank (1 is best)."""

from collections.abc import Iterable

import numpy as np

from seqrec_cli.data.storage import Array
from seqrec_cli.scoring.scorer import MISS


def hits(ranks: Array, k: int) -> Array:
    return (ranks <= min(k, MISS - 1)).astype(np.float64)


def ndcg(ranks: Array, k: int) -> Array:
    return hits(ranks, k) / np.log2(ranks + 1.0)


def reciprocal_ranks(ranks: Array, k: int) -> Array:
    return hits(ranks, k) / ranks


PER_TARGET = {"hr": hits, "ndcg": ndcg, "mrr": reciprocal_ranks}


def summarise(ranks: Array, ks: Iterable[int]) -> dict[str, float]:
    """The mean of each metric at each k; empty when there are no targets."""
    if not len(ranks):
        return {}
    return {
        f"{name}@{k}": float(metric(ranks, k).mean())
        for k in ks
        for name, metric in PER_TARGET.items()
    }


def recall(ranks: Array, users: Array, k: int) -> float:
    """The share of a user's targets in the top k, as a mean over users."""
    _, owners, counts = np.unique(users, return_inverse=True, return_counts=True)
    return float((np.bincount(owners, hits(ranks, k)) / counts).mean())


def best_places(lists: Array, item_count: int) -> Array:
    """Per item: its best rank in any list (a row of items, -1 in empty places); inf if in none."""
    places = np.full(item_count + 1, np.inf)
    for place in reversed(range(lists.shape[1])):
        places[lists[:, place]] = place + 1
    return places[:-1]


def coverage(places: Array, k: int) -> float:
    """The share of the catalogue that is in somebody's top k, from `best_places`."""
    return float(hits(places, k).mean())
