"""The signals that a dot product cannot carry, for each of a query's candidates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import check_tensor
from seqrec_cli.nn.histories import Histories
from seqrec_cli.scoring.counts import BACKWARD_WEIGHT
from seqrec_cli.scoring.features_reference import features_reference
from seqrec_cli.scoring.signals import MATCH_WINDOW, REPEAT_WINDOW, Signals

_COUNTED_GROUPS = ("popularity", "transitions", "time")


@dataclass(frozen=True)
class Features:
    values: Tensor  # (features, queries, candidates); an empty place's mean nothing
    sizes: dict[str, int]  # of the named groups, in their order; `time` is last, if it is there

    @property
    def is_timed(self) -> bool:
        return "time" in self.sizes

    @property
    def untimed_count(self) -> int:
        return self.values.shape[0] - self.sizes.get("time", 0)

    @property
    def groups(self) -> dict[str, Tensor]:
        """Views of `values`."""
        return dict(zip(self.sizes, self.values.split([*self.sizes.values()]), strict=True))

    def first_stage_weights(self, transition_weight: float) -> Tensor:
        """The linear function of the features that gives about the first stage's scores."""
        weights = Features(self.values.new_zeros(len(self.values)), self.sizes)
        weights.groups["model"][0], weights.groups["transitions"][1] = 1, transition_weight
        return weights.values


def features_of(
    signals: Signals,
    histories: Histories,
    candidates: Tensor,
    queries: Tensor,
    vectors: Tensor,
    inverse_norms: Tensor,
) -> Features:
    """`candidates` has a row per history, in which -1 is an empty place."""
    times = histories.log.times if signals.calendar else None
    sizes = _group_sizes(signals, is_timed=times is not None)
    inputs = signals, histories, times, candidates, queries, vectors, inverse_norms
    if backend.has("features", vectors.device):
        features = Features(vectors.new_empty(sum(sizes.values()), *candidates.shape), sizes)
        _fill_natively(features, *inputs)
    else:
        features = Features(features_reference(*inputs), sizes)
    if signals.trained_count is not None:
        _average_for_new_items(features, candidates, signals.trained_count)
    return features


def _group_sizes(signals: Signals, is_timed: bool) -> dict[str, int]:
    sizes = {"model": 3, "popularity": 11, "nearest": 1, "transitions": 9, "similarity": 6}
    sizes |= {f"same {field.name}": 6 for field in signals.fields}
    if signals.with_repeats:
        sizes["repeats"] = 7
    if is_timed:
        sizes["time"] = 11 + 2 * len(signals.fields)
    return sizes


def _fill_natively(
    features: Features,
    signals: Signals,
    histories: Histories,
    times: Tensor | None,
    candidates: Tensor,
    queries: Tensor,
    vectors: Tensor,
    inverse_norms: Tensor,
) -> None:
    batch, count, device = len(histories), signals.item_count, signals.device
    check_tensor("candidates", candidates, (batch, None), torch.int64, device)
    check_tensor("vectors", vectors, (count, None), torch.float32, device)
    width = vectors.shape[1]
    check_tensor("queries", queries, (batch, width), torch.float32, device)
    check_tensor("inverse_norms", inverse_norms, (count,), torch.float32, device)
    attributes = signals.attributes
    backend.call(
        "features",
        device,
        *(*histories.native, count, *signals.transitions, BACKWARD_WEIGHT, signals.traits),
        *(*attributes, len(signals.fields), attributes.rarities.shape[0]),
        *(signals.calendar or (None,) * 4),
        *(signals.match_weights, MATCH_WINDOW),
        *(signals.repeat_weights if signals.with_repeats else None, REPEAT_WINDOW),
        *(times, candidates.contiguous(), candidates.shape[1], queries.contiguous()),
        *(vectors, inverse_norms, width, features.values, features.untimed_count),
    )


def _average_for_new_items(features: Features, candidates: Tensor, trained_count: int) -> None:
    """To the ranker, no events would mean that nobody wanted an item. For a new one it means
    that nobody knows yet, so it gets the counts of the average trained candidate.
    """
    is_new = candidates >= trained_count
    is_trained = (candidates >= 0) & ~is_new
    shares = is_trained / is_trained.sum(1, keepdim=True).clamp(min=1)
    for name, group in features.groups.items():
        if name in _COUNTED_GROUPS:
            group.copy_(torch.where(is_new, (group * shares).sum(2, keepdim=True), group))
