"""Fit the re-ranker by a softmax over each validation shortlist that holds its target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli import kernels
from seqrec_cli.errors import InputError
from seqrec_cli.evaluation.evaluate import HeldOut
from seqrec_cli.scoring.ranker import FOLDS, Ranker
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.training.optimizer import DenseAdam

HIDDEN_UNITS = 32
FEWEST_STEPS, MOST_STEPS, LISTS_PER_STEP, LEARNING_RATE = 60, 600, 128, 0.02
# The L2 penalty on the summed loss of all lists: it counts for more where they are few.
PENALTY = 10.0
_MOST_CANDIDATES_KEPT = 1_200_000


@dataclass
class Lists:
    """The shortlists that hold their validation target."""

    names: tuple[str, ...]
    features: Tensor  # (lists, candidates, features)
    is_empty: Tensor  # (lists, candidates)
    target_places: Tensor
    users: Tensor


@torch.no_grad()
def collect_lists(scorer: Scorer, held_out: HeldOut) -> Lists:
    parts = []
    kept = 0
    # In a shuffled order, so that stopping early still leaves a fair sample.
    order = torch.randperm(len(held_out.items), generator=torch.Generator().manual_seed(0))
    order = order.to(held_out.items.device)
    shuffled, targets = held_out.requests.take(order), held_out.items[order]
    for block in shuffled.blocks(len(scorer.index)):
        requests = shuffled.take(block)
        shortlist = scorer.shortlist(requests)
        found, places = (shortlist.candidates == targets[block, None]).nonzero().unbind(1)
        histories, candidates = requests.histories.take(found), shortlist.candidates[found]
        features = scorer.features(histories, shortlist.queries[found], candidates)
        values = features.values.masked_fill_(candidates < 0, 0)
        if not (is_finite := values.sum((1, 2)).isfinite()).all():
            raise InputError(
                f"The feature {features.names[int(is_finite.byte().argmin())]} is NaN or infinite "
                "for some candidates. Give a missing value as a number, such as 0."
            )
        parts.append((values.permute(1, 2, 0), candidates < 0, places, histories.users))
        kept += candidates.numel()
        if kept >= _MOST_CANDIDATES_KEPT:
            break
    return Lists(features.names, *(torch.cat(each) for each in zip(*parts, strict=True)))


def fit_ranker(
    lists: Lists, names: Sequence[str], start: Mapping[str, float], generator: torch.Generator
) -> Ranker:
    """A network per fold over the named features, each fitted on the other folds' users.

    It learns what to add to the linear function `start`, so with little to go on it adds little.
    """
    is_used = lists.features.new_tensor([name in names for name in lists.names])
    linear = lists.features.new_tensor([start.get(name, 0) for name in lists.names]) * is_used
    networks = [
        _fit_network(
            lists, (lists.users % FOLDS != fold).nonzero()[:, 0], is_used, linear, generator
        )
        for fold in range(FOLDS)
    ]
    weights, biases, outputs = (torch.stack(each) for each in zip(*networks, strict=True))
    used = is_used.nonzero()[:, 0]
    return Ranker(
        tuple(lists.names[at] for at in used.tolist()), weights[:, :, used], biases, outputs
    )


def _fit_network(
    lists: Lists, rows: Tensor, is_used: Tensor, linear: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    device, feature_count = lists.features.device, lists.features.shape[2]
    sample = rows[:1000]
    deviations, means = torch.std_mean(lists.features[sample][~lists.is_empty[sample]], 0)
    scales = torch.where(deviations > 1e-4, is_used / deviations, 0)
    start = functional.pad(linear[None], (0, 0, 0, HIDDEN_UNITS))

    def standardised(weights: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
        return weights * scales + start, biases - (weights * scales) @ means

    weights = torch.randn(1 + HIDDEN_UNITS, feature_count, generator=generator) / math.sqrt(
        feature_count
    )
    weights[0] = 0
    outputs = torch.randn(HIDDEN_UNITS, generator=generator) * 0.05
    parameters = [
        each.to(device).requires_grad_()
        for each in (weights, torch.zeros(1 + HIDDEN_UNITS), outputs)
    ]
    weights, biases, outputs = parameters
    optimizer = DenseAdam(
        {str(place): each for place, each in enumerate(parameters)},
        PENALTY / len(rows),
        decoupled=False,
    )
    steps = min(max(len(rows) // 5, FEWEST_STEPS), MOST_STEPS)
    draws = torch.randint(len(rows), (steps, LISTS_PER_STEP), generator=generator)
    for step, chosen in enumerate(rows[draws.to(device)]):
        # One fold of `Ranker`, as dense layers over a row per candidate, which train faster.
        first, first_biases = standardised(weights, biases)
        features = lists.features.index_select(0, chosen)
        hidden = kernels.linear(features, first[1:], first_biases[1:]).relu()
        scores = hidden @ outputs + features @ first[0] + first_biases[0]
        scores = scores.masked_fill(lists.is_empty[chosen], -torch.inf)
        functional.cross_entropy(scores, lists.target_places[chosen]).backward()
        optimizer.step(torch.tensor(LEARNING_RATE * (1 - step / steps), device=device))
    with torch.no_grad():
        return *standardised(weights, biases), outputs.detach()
