"""The feature groups' results as one matrix, whose rows have names."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from seqrec_cli.errors import InputError
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.part import FeatureGroup


class FeatureMatrix(NamedTuple):
    names: tuple[str, ...]  # each is `group.feature`
    values: Tensor  # (features, queries, candidates)
    is_empty: Tensor  # (queries, candidates): the places whose values are arbitrary


def feature_matrix(
    groups: Iterable[FeatureGroup], candidates: Candidates, trained_count: int
) -> FeatureMatrix:
    """Items from `trained_count` on were added after training."""
    shape, keys, blocks = candidates.items.shape, [], []
    has_new_items = trained_count < candidates.vectors.shape[0]
    for group in groups:
        if group.needs_times and candidates.usual_gap is None:
            continue
        for names, values in group.features(candidates).items():
            wanted = (1 if isinstance(names, str) else len(names), *shape)
            if not isinstance(values, Tensor):
                values = torch.as_tensor(values, device=candidates.items.device)
            if values.shape != wanted:
                values = _broadcast(values, wanted, group, names)
            if has_new_items and group.counts_events:
                values = _mean_for_new_items(values, candidates, trained_count)
            keys.append((group.name, names))
            blocks.append(values)
    return FeatureMatrix(
        _full_names(tuple(keys)),
        torch.cat(blocks or [candidates.cosines.new_empty(0, *shape)]).float(),
        candidates.is_empty,
    )


def _broadcast(
    values: Tensor, shape: tuple[int, ...], group: FeatureGroup, names: str | tuple[str, ...]
) -> Tensor:
    # One dimension could be meant for the queries or for the candidates.
    if values.dim() > 1:
        try:
            return values.expand(shape)
        except RuntimeError:
            pass
    raise InputError(
        f"The feature {names!r} of {group.name} has the shape {tuple(values.shape)}. It needs "
        f"{shape[1:]}, which is (queries, candidates), or {(shape[1], 1)} for one value per query."
    )


def _mean_for_new_items(values: Tensor, candidates: Candidates, trained_count: int) -> Tensor:
    is_new = candidates.items >= trained_count
    is_trained = (~(is_new | candidates.is_empty)).float()
    shares = is_trained / is_trained.sum(1, keepdim=True).clamp(min=1)
    return torch.where(is_new, (values * shares).sum(2, keepdim=True), values)


@cache
def _full_names(keys: tuple[tuple[str, str | tuple[str, ...]], ...]) -> tuple[str, ...]:
    return tuple(
        f"{group}.{name}"
        for group, names in keys
        for name in ((names,) if isinstance(names, str) else names)
    )
