"""Fit what lies on top of a trained network: the transition term's weight, and the re-ranker.

Both learn from validation targets. The network and the counts have seen the training targets, so
on those they look better than they are.
"""

import logging
from dataclasses import replace

import torch

from seqrec_cli.data.storage import nest, unnest
from seqrec_cli.evaluation import metrics
from seqrec_cli.evaluation.evaluate import HeldOut
from seqrec_cli.nn.histories import Log
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring import time_scales
from seqrec_cli.scoring.loading import load_scorer, with_parts
from seqrec_cli.scoring.part import CandidateSource, FeatureGroup
from seqrec_cli.scoring.parts.transitions import Transitions
from seqrec_cli.scoring.ranker import FOLDS
from seqrec_cli.scoring.registry import parts_for, parts_named
from seqrec_cli.scoring.requests import Constraints
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.scoring.stored import count_parts
from seqrec_cli.training.ranker_fit import collect_lists, fit_ranker
from seqrec_cli.training.trainer import sample_targets

log = logging.getLogger(__name__)

TRANSITION_WEIGHTS = (1.0, 2.0, 4.0, 8.0, 16.0)
FEWEST_LISTS_PER_FOLD = 20
_MOST_TARGETS = 40_000


def fit_second_stage(run: Run, device: torch.device) -> None:
    """Set the run's transition weight and re-rankers. Its network must be trained."""
    record, dataset = run.record, run.dataset
    scorer = load_scorer(run, device)
    settings = scorer.model.settings
    targets = sample_targets(dataset.split.valid, _MOST_TARGETS)
    if not len(targets):
        log.warning("With no validation targets, there is no transition term and no re-ranker.")
        return
    constraints = Constraints(record.repeats == "allow")
    held_out = HeldOut.of(targets, dataset, Log.of(dataset, device), constraints)
    held_out = replace(held_out, requests=scorer.encoded(held_out.requests))

    parts = []
    if settings.ranker != "off":
        parts = parts_for(dataset, record.repeats, settings.ranker_without)
    groups = [part.name for part in parts if issubclass(part, FeatureGroup)]
    record.sources = [part.name for part in parts if issubclass(part, CandidateSource)]
    run.arrays |= count_parts({*parts, *[Transitions] * settings.transitions}, dataset)
    scorer = with_parts(scorer, run, groups, record.sources, settings.transitions, dataset)

    best = record.stages["model"] = _quality(scorer, held_out)
    if settings.transitions:
        for weight in TRANSITION_WEIGHTS:
            trial = replace(scorer, transition_weight=weight)
            if (score := _quality(trial, held_out)) < best:
                break
            if score > best:
                scorer, best = trial, score
        record.transition_weight, record.stages["transitions"] = scorer.transition_weight, best
    if groups:
        record.usual_gap = time_scales.usual_gap(dataset)
        _fit_rankers(run, replace(scorer, usual_gap=record.usual_gap), held_out, best)
    used = tuple(f"parts.{name}." for name in _used_parts(run))
    run.arrays = {
        name: array
        for name, array in run.arrays.items()
        if name.startswith(used) or not name.startswith("parts.")
    }


def copy_second_stage(source: Run, run: Run) -> None:
    """Give the run the source's transition weight and re-rankers, with counts of its own events."""
    record, settings = run.record, run.record.settings
    record.transition_weight = source.record.transition_weight * settings["transitions"]
    if source.record.has_ranker and settings["ranker"] != "off":
        record.has_ranker, record.features = True, source.record.features
        record.sources, record.usual_gap = source.record.sources, source.record.usual_gap
        run.arrays |= nest("ranker", unnest("ranker", source.arrays))
    run.arrays |= count_parts(parts_named(_used_parts(run), source.name), run.dataset)


def _fit_rankers(run: Run, scorer: Scorer, held_out: HeldOut, score_to_beat: float) -> None:
    record, lists = run.record, collect_lists(scorer, held_out)
    if (lists.users % FOLDS).bincount(minlength=FOLDS).min() < FEWEST_LISTS_PER_FOLD:
        log.warning("There are too few validation targets for a re-ranker, so this run has none.")
        return
    generator = torch.Generator().manual_seed(record.seed)
    # About the first stage's score, as a function of the features.
    start = {"model.score": 1, "transitions.both.fast": scorer.transition_weight}
    name = "untimed" if scorer.usual_gap is None else "timed"
    rankers = {name: fit_ranker(lists, lists.names, start, generator)}
    record.stages["ranker"] = _quality(replace(scorer, rankers=rankers), held_out)
    if scorer.model.settings.ranker == "auto" and record.stages["ranker"] <= score_to_beat:
        log.info("The re-ranker gains nothing on validation, so this run has none.")
        return
    if name == "timed":
        one = replace(held_out, requests=held_out.requests.take(slice(1)), items=held_out.items[:1])
        untimed = collect_lists(replace(scorer, usual_gap=None), one).names
        rankers["untimed"] = fit_ranker(lists, untimed, start, generator)
    record.has_ranker = True
    for name, ranker in rankers.items():
        record.features[name] = list(ranker.features)
        run.arrays |= nest(f"ranker.{name}", ranker.arrays())


def _quality(scorer: Scorer, held_out: HeldOut) -> float:
    return float(metrics.ndcg(held_out.ranks(scorer, 10, cross_fitted=True), 10).mean())


def _used_parts(run: Run) -> set[str]:
    return run.record.parts | ({Transitions.name} if run.record.transition_weight else set())
