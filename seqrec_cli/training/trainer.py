"""The epochs of one network: train, validate, keep the best, stop early."""

import logging
import math
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset, Targets
from seqrec_cli.data.ragged import ranges
from seqrec_cli.data.storage import Array, nest, unnest
from seqrec_cli.errors import SeqrecError
from seqrec_cli.evaluation import metrics
from seqrec_cli.evaluation.evaluate import HeldOut
from seqrec_cli.nn.histories import Log
from seqrec_cli.nn.model import Model, without_outliers
from seqrec_cli.runs.networks import build_model, with_weights
from seqrec_cli.runs.run import Record, Run
from seqrec_cli.scoring.requests import Constraints
from seqrec_cli.scoring.scorer import Scorer, index_of
from seqrec_cli.training.batches import Batches, training_examples
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.optimizer import Optimizer
from seqrec_cli.training.steps import Step, make_step
from seqrec_cli.training.world import World

log = logging.getLogger(__name__)

_STEPS_BETWEEN_CHECKS = 64
# Scoring this many items per training example costs a small part of an epoch.
_VALIDATION_ITEMS_PER_EXAMPLE = 1000
_VALIDATION_SIZES = (5000, 20_000)


class Observer:
    """Told how training goes. Override what you need; an exception from here ends the run."""

    def on_step(self, done: int, total: int) -> None:
        pass

    def on_epoch(self, figures: Mapping[str, float]) -> None:
        pass


def sample_targets(targets: Targets, size: int) -> Targets:
    """The same sample for every model and seed, in which no user has an outsized share."""
    counts = np.bincount(targets.users)
    ends = counts.cumsum()
    targets = targets.take(ranges(ends - without_outliers(counts), ends))
    if len(targets) <= size:
        return targets
    return targets.take(np.sort(np.random.default_rng(0).choice(len(targets), size, replace=False)))


def fit_network(
    run: Run,
    world: World,
    observer: Observer,
    last_epoch: int | None = None,
    start_from: Callable[[Model], None] | None = None,
) -> None:
    """Train from where the run stands, and store a checkpoint after each epoch.

    `last_epoch` ends training early without shortening the learning rate schedule.
    """
    record, dataset = run.record, run.dataset
    started = time.perf_counter() - record.network_seconds
    _seed(record.seed, epoch=0, rank=0)
    model = build_model(run)
    settings = model.settings
    last_epoch = last_epoch or settings.epochs
    if not model.is_trained or _is_over(record, last_epoch, settings.patience):
        return
    if model.note:
        log.warning(model.note)
    for table in model.tables().values():
        table.initialise()
    if start_from is not None:
        start_from(model)
    model.to(world.device).train()

    events = Log.of(dataset, world.device)
    examples = training_examples(dataset, settings.predict, not model.reads_history)
    by_time = model.items_change and not settings.is_pairwise
    batches = Batches(
        examples, dataset, settings.batch_size, model.causal_window, world.device, by_time
    )
    del examples
    optimizer = Optimizer(model, len(batches) * settings.epochs, world.exchange_rows)
    if record.curve:
        optimizer.restore({n: torch.as_tensor(a) for n, a in unnest("resume", run.arrays).items()})
    step = make_step(Objective(model, dataset, events), optimizer, world)
    validation = _validation_sample(dataset, batches.count)
    own_share = validation.take(slice(world.rank, None, world.size))
    held_out = HeldOut.of(own_share, dataset, events, Constraints(record.repeats == "allow"))

    while not _is_over(record, last_epoch, settings.patience):
        epoch = record.epochs_done + 1
        began = time.perf_counter()
        loss = _train_epoch(step, batches, record.seed, epoch, last_epoch, world, observer)
        figures = {"epoch": epoch, "loss": loss, "seconds": time.perf_counter() - began}
        weights = _arrays(optimizer.snapshot())
        if not math.isfinite(loss + sum(float(each.sum()) for each in weights.values())):
            raise SeqrecError(
                f"The loss is no longer a number in epoch {epoch}. Lower the learning rate, for "
                f"example with --set learning_rate={settings.learning_rate / 10:g}."
            )
        if len(validation):
            figures |= _validate(run, weights, held_out, len(validation), world)

        score = figures.get("ndcg@10", 0)
        if not settings.patience or all(
            score >= earlier.get("ndcg@10", 0) for earlier in record.curve
        ):
            record.best_epoch = epoch
        else:
            weights = unnest("weights", run.arrays)
        record.curve.append(figures)
        record.network_seconds = time.perf_counter() - started
        run.arrays = nest("weights", weights)
        if not _is_over(record, last_epoch, settings.patience):
            run.arrays |= nest("resume", _arrays(optimizer.tensors()))
        if world.writes:
            run.save()
            log.info(_describe(figures))
        observer.on_epoch(figures)


def _seed(seed: int, epoch: int, rank: int) -> None:
    """Each epoch's randomness follows from its number, so a resumed run needs no stored state."""
    torch.manual_seed(int(np.random.SeedSequence([seed, epoch, rank]).generate_state(1)[0]))


def _is_over(record: Record, last_epoch: int, patience: int) -> bool:
    scores = [figures["ndcg@10"] for figures in record.curve if "ndcg@10" in figures]
    idle_epochs = len(scores) - 1 - int(np.argmax(scores)) if scores else 0
    return record.epochs_done >= last_epoch or 0 < patience <= idle_epochs


def _train_epoch(
    step: Step,
    batches: Batches,
    seed: int,
    epoch: int,
    last_epoch: int,
    world: World,
    observer: Observer,
) -> float:
    """The mean loss. An epoch ends at once when the loss is not a number."""
    _seed(seed, epoch, world.rank)
    shuffled = batches.shuffled(np.random.default_rng([seed, epoch]), world.rank, world.size)
    total = torch.zeros((), device=world.device)
    for done, batch in enumerate(shuffled, 1):
        total += step(batch)
        observer.on_step((epoch - 1) * len(batches) + done, last_epoch * len(batches))
        if done % _STEPS_BETWEEN_CHECKS == 0 and not world.total(total).isfinite():
            break
    return float(world.total(total)) / world.size / len(batches)


def _validation_sample(dataset: Dataset, example_count: int) -> Targets:
    affordable = example_count * _VALIDATION_ITEMS_PER_EXAMPLE // dataset.item_count
    return sample_targets(dataset.split.valid, int(np.clip(affordable, *_VALIDATION_SIZES)))


def _validate(
    run: Run, weights: Mapping[str, Array], held_out: HeldOut, size: int, world: World
) -> dict[str, float]:
    model = with_weights(run, weights, world.device)
    index = index_of(model, run.dataset.item_count, world.device)
    ranks = held_out.ranks(Scorer(model, index))
    sums = torch.tensor([metrics.hits(ranks, 10).sum(), metrics.ndcg(ranks, 10).sum()])
    return dict(zip(("hr@10", "ndcg@10"), (world.total(sums) / size).tolist(), strict=True))


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def _describe(figures: Mapping[str, float]) -> str:
    text = f"Epoch {figures['epoch']}: loss {figures['loss']:.4f}, {figures['seconds']:.1f} s"
    if "ndcg@10" in figures:
        text += f", validation HR@10 {figures['hr@10']:.4f}, NDCG@10 {figures['ndcg@10']:.4f}"
    return text
