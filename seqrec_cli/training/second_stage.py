"""Fit what lies on top of a trained network: the transition term's weight, and the ranker.

Both learn from validation targets. The network and the counts have seen the training targets, so
on those they look better than they are.
"""

import logging
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.data.storage import nest, unnest
from seqrec_cli.evaluation import metrics
from seqrec_cli.evaluation.evaluate import HeldOut
from seqrec_cli.nn.histories import Log
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring import counts
from seqrec_cli.scoring.loading import RANKER_NAMES, load_scorer
from seqrec_cli.scoring.ranker import FOLDS, Ranker
from seqrec_cli.scoring.scorer import Scorer, blocks
from seqrec_cli.training.optimizer import DenseAdam
from seqrec_cli.training.trainer import sample_targets

log = logging.getLogger(__name__)

TRANSITION_WEIGHTS = (1.0, 2.0, 4.0, 8.0, 16.0)
HIDDEN_UNITS = 32
FEWEST_STEPS, MOST_STEPS, LISTS_PER_STEP, LEARNING_RATE = 60, 600, 128, 0.02
# The L2 penalty on the summed loss of all lists: it counts for more where they are few.
PENALTY = 10.0
FEWEST_LISTS_PER_FOLD = 20
_MOST_TARGETS = 40_000
_MOST_CANDIDATES_KEPT = 1_200_000


@dataclass
class Lists:
    """The shortlists that hold their validation target."""

    features: Tensor  # (lists, candidates, features); those that need times come last
    untimed_count: int
    first_stage: Tensor  # the weights of features that give the first stage's scores
    is_empty: Tensor  # (lists, candidates)
    target_places: Tensor
    users: Tensor


def fit_second_stage(run: Run, device: torch.device) -> None:
    """Set the run's transition weight and rankers. Its arrays must hold weights and counts."""
    record, dataset = run.record, run.dataset
    run.arrays |= nest("counts", counts.count(dataset))
    scorer = load_scorer(run, device)
    settings = scorer.model.settings
    targets = sample_targets(dataset.split.valid, _MOST_TARGETS)
    if not len(targets):
        log.warning("With no validation targets, there is no transition term and no ranker.")
        return
    held_out = HeldOut.of(targets, dataset, Log.of(dataset, device))

    def quality(candidate: Scorer) -> float:
        return float(metrics.ndcg(held_out.ranks(candidate, 10, cross_fitted=True), 10).mean())

    best = record.stages["model"] = quality(scorer)
    if settings.transitions:
        for weight in TRANSITION_WEIGHTS:
            trial = replace(scorer, transition_weight=weight)
            if (score := quality(trial)) < best:
                break
            if score > best:
                scorer, best = trial, score
        record.transition_weight, record.stages["transitions"] = scorer.transition_weight, best
    if settings.ranker == "off":
        return

    lists = collect_lists(scorer, held_out)
    if (lists.users % FOLDS).bincount(minlength=FOLDS).min() < FEWEST_LISTS_PER_FOLD:
        log.warning("There are too few validation targets to fit a ranker, so this run has none.")
        return
    generator = torch.Generator().manual_seed(record.seed)
    rankers = {dataset.times is not None: fit_ranker(lists, generator)}
    record.stages["ranker"] = quality(replace(scorer, rankers=rankers))
    if settings.ranker == "auto" and record.stages["ranker"] <= best:
        log.info("The ranker gains nothing on validation, so this run has none.")
        return
    if False not in rankers:
        untimed = replace(lists, features=lists.features[..., : lists.untimed_count])
        rankers[False] = fit_ranker(untimed, generator)
    record.has_ranker = True
    for timed, ranker in rankers.items():
        run.arrays |= nest(RANKER_NAMES[timed], ranker.arrays())


def copy_second_stage(source: Run, run: Run) -> None:
    """Give the run the source's transition weight and rankers, as far as they apply to it."""
    run.arrays |= nest("counts", counts.count(run.dataset))
    settings = run.record.settings
    run.record.transition_weight = source.record.transition_weight * settings["transitions"]
    if not source.record.has_ranker or settings["ranker"] == "off":
        return
    old, new = (
        (
            [field.name for field in each.dataset.item_fields],
            each.dataset.times is None,
            each.record.repeats,
        )
        for each in (source, run)
    )
    if old != new:
        log.warning(
            f"The ranker of {source.name} was fitted with other attributes, times or --repeats, "
            "so this run has none. Train without --from-run to fit one."
        )
        return
    run.arrays |= nest("ranker", unnest("ranker", source.arrays))
    run.record.has_ranker = True


@torch.no_grad()
def collect_lists(scorer: Scorer, held_out: HeldOut) -> Lists:
    parts = []
    kept = 0
    # In a shuffled order, so that stopping early still leaves a fair sample.
    order = torch.randperm(len(held_out.items), generator=torch.Generator().manual_seed(0))
    for block in blocks(held_out.histories):
        rows = order[block].to(held_out.items.device)
        histories = held_out.histories.take(rows)
        shortlist = scorer.shortlist(histories)
        found, places = (shortlist.candidates == held_out.items[rows, None]).nonzero().unbind(1)
        candidates = shortlist.candidates[found]
        named = scorer.features(histories.take(found), shortlist.queries[found], candidates)
        features = named.values.permute(1, 2, 0)
        parts.append((features, candidates < 0, places, histories.users[found]))
        kept += candidates.numel()
        if kept >= _MOST_CANDIDATES_KEPT:
            break
    features, is_empty, places, users = (torch.cat(each) for each in zip(*parts, strict=True))
    first_stage = named.first_stage_weights(scorer.transition_weight)
    return Lists(features, named.untimed_count, first_stage, is_empty, places, users)


def fit_ranker(lists: Lists, generator: torch.Generator) -> Ranker:
    """One network per fold, each by a softmax over the candidates of the other folds' users."""
    networks = [
        _fit_network(lists, (lists.users % FOLDS != fold).nonzero()[:, 0], generator)
        for fold in range(FOLDS)
    ]
    return Ranker(*(torch.stack(each) for each in zip(*networks, strict=True)))


def _fit_network(
    lists: Lists, rows: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    device, feature_count = lists.features.device, lists.features.shape[2]
    sample = rows[:1000]
    deviations, means = torch.std_mean(lists.features[sample][~lists.is_empty[sample]], 0)
    scales = torch.where(deviations > 1e-4, 1 / deviations, 0)

    # The network learns what to add to the first stage, so with little to go on it adds little.
    start = functional.pad(lists.first_stage[None, :feature_count], (0, 0, 0, HIDDEN_UNITS))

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
        network = Ranker(*(each[None] for each in (*standardised(weights, biases), outputs)))
        scores = network(lists.features.index_select(0, chosen).permute(2, 0, 1))
        scores = scores.masked_fill(lists.is_empty[chosen], -torch.inf)
        functional.cross_entropy(scores, lists.target_places[chosen]).backward()
        optimizer.step(torch.tensor(LEARNING_RATE * (1 - step / steps), device=device))
    with torch.no_grad():
        return *standardised(weights, biases), outputs.detach()
