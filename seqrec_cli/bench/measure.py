"""Carry out a plan: train what the workspace lacks, score every line, and test the differences."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from seqrec_cli.bench.plan import Entry, Line, Plan, Split
from seqrec_cli.bench.report import Report, Row, Section, Slice
from seqrec_cli.bench.worker import train_apart
from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.storage import Array
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError, SeqrecError
from seqrec_cli.evaluation import metrics
from seqrec_cli.evaluation.evaluate import DEFAULT_KS, Evaluation, evaluate
from seqrec_cli.evaluation.significance import paired_test
from seqrec_cli.kernels.devices import choose_device, short_of_memory
from seqrec_cli.models import BUILT_IN
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.runs.run import Record, Run
from seqrec_cli.scoring.loading import Stage, load_scorer
from seqrec_cli.scoring.registry import all_parts, is_built_in
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.training import holdout
from seqrec_cli.training.jobs import Job, execute, find_run
from seqrec_cli.training.trainer import Observer
from seqrec_cli.training.world import World

log = logging.getLogger(__name__)

_SLICE_QUANTILES = (0, 0.2, 0.4, 0.6, 0.8, 0.95)


@dataclass(frozen=True)
class _Scored:
    """One run, up to one stage."""

    record: Record
    evaluation: Evaluation
    metrics: dict[str, float]


@dataclass
class _Failures:
    errors: dict[str, SeqrecError] = field(default_factory=dict)

    @contextmanager
    def of(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            # Whatever the cause, the other models' results still stand.
            error = cause if isinstance(cause, SeqrecError) else SeqrecError(repr(cause))
            self.errors[entry.label] = error
            log.warning(f"{entry.label} is left out. {error}")


def measure(
    plan: Plan,
    *,
    split: Split | None = None,
    seeds: int = 1,
    ks: Sequence[int] = (),
    repeats: str | None = None,
    gpu: int | None = None,
    workspace: Workspace | None = None,
    observer: Observer | None = None,
) -> Report:
    """`ks` add to 10 and 20. An entry that fails with any seed is left out, and named."""
    workspace = workspace or Workspace()
    split = split or plan.default_split
    ks = sorted({*DEFAULT_KS, *ks})
    device = choose_device(gpu)
    if split not in ("test", "valid") or seeds < 1 or ks[0] < 1:
        raise InputError("The split is test or valid, and seeds and each k must be at least 1.")
    dataset = holdout.predicting(plan.dataset, plan.entries[0].settings(plan.dataset).predict)
    if not len(getattr(dataset.split, split)):
        raise InputError(
            f"The dataset {dataset.name} has no {split} targets, so there is nothing to compare "
            "on. Prepare a log in which users have at least 3 events."
        )
    log.info(f"{plan.title} ({device}).")
    failures = _Failures()
    # All training comes first: on Linux, a new process starts from its parent's peak of memory.
    runs = _train(plan, seeds, repeats, device, workspace, observer or Observer(), failures)

    scored: dict[tuple[str, Stage], list[_Scored]] = {}
    for line in itertools.chain(*plan.groups.values()):
        key = (line.entry.label, line.stage)
        if line.entry.label not in failures.errors and key not in scored:
            with failures.of(line.entry):
                opened = (Run.open(name, workspace) for name in runs[line.entry.label])
                scored[key] = [_score(run, line.stage, split, ks, device) for run in opened]
    if len(failures.errors) == len(plan.entries):
        error = next(iter(failures.errors.values()))
        raise type(error)("No model could be measured, for the reasons above.")

    sample = next(iter(scored.values()))[0].evaluation
    masks = _slices(dataset, sample)
    sections = []
    for title, lines in plan.groups.items():
        kept = [line for line in lines if line.entry.label not in failures.errors]
        results = [(line, scored[line.entry.label, line.stage]) for line in kept]
        sections.append(_section(title, results, masks, has_reference=lines[0] in kept))
    # Each row names its own scorer.
    shared = {
        name: value
        for name, value in sample.protocol.items()
        if name not in ("transitions", "ranker", "cross_fitted")
    }
    plain = replace(sample, protocol={**shared, "transitions": False, "ranker": False})
    return Report(
        title=plan.title,
        protocol={**shared, "fingerprint": plan.dataset.fingerprint},
        protocol_text=plain.describe_protocol().replace(", no re-ranker", ""),
        ks=ks,
        seeds=seeds,
        targets=len(sample.targets),
        users=len(np.unique(sample.targets.users)),
        sections=sections,
        failures={label: str(error) for label, error in failures.errors.items()},
    )


def _train(
    plan: Plan,
    seeds: int,
    repeats: str | None,
    device: torch.device,
    workspace: Workspace,
    observer: Observer,
    failures: _Failures,
) -> dict[str, list[str]]:
    """The names of each entry's runs."""
    jobs = {}
    for entry in plan.entries:
        with failures.of(entry):
            jobs[entry.label] = Job.of(
                entry.model,
                plan.dataset,
                preset=entry.preset,
                changes=entry.changes,
                repeats=repeats,
            )
    entries = [entry for entry in plan.entries if entry.label in jobs]
    runs: dict[str, list[str]] = {label: [] for label in jobs}
    for number, (seed, entry) in enumerate(itertools.product(range(seeds), entries), 1):
        if entry.label in failures.errors:
            continue
        job = replace(jobs[entry.label], seed=seed)
        name = find_run(workspace, job.dataset.name, job.key(device), finished=True)
        doing = f"using the run {name}" if name else "training"
        log.info(f"[{number}/{seeds * len(entries)}] {entry.label}, seed {seed}: {doing}.")
        with failures.of(entry):
            runs[entry.label].append(name or _finish(job, entry, device, workspace, observer))
    return runs


def _finish(
    job: Job, entry: Entry, device: torch.device, workspace: Workspace, observer: Observer
) -> str:
    if job.model.name in BUILT_IN and all(map(is_built_in, all_parts().values())):
        return train_apart(job, entry.changes, workspace, device.index, observer)
    # A model or part that the caller registered exists in this process alone.
    return execute(job, workspace, World(device), reuse=True, observer=observer).name


@short_of_memory()
def _score(
    run: Run, stage: Stage, split: Split, ks: Sequence[int], device: torch.device
) -> _Scored:
    evaluation = evaluate(run, split=split, ks=ks, stage=stage, gpu=device.index)
    dataset, targets = run.dataset, evaluation.targets
    scorer = load_scorer(run, device, stage=stage)
    # The targets of a basket share their list.
    _, distinct = np.unique(targets.history_ends, return_index=True)
    histories = Histories.before(targets.take(distinct), dataset, Log.of(dataset, device))
    places = np.full(dataset.item_count, np.inf)
    requests = Requests(histories, [Constraints(run.record.repeats == "allow")])
    for block in requests.blocks(dataset.item_count, min(max(ks), dataset.item_count)):
        _, lists = scorer.top(requests.take(block), max(ks), cross_fitted=split == "valid")
        np.minimum(places, metrics.best_places(lists.cpu().numpy(), len(places)), out=places)
    figures = evaluation.metrics
    for k in ks:
        figures[f"recall@{k}"] = metrics.recall(evaluation.ranks, targets.users, k)
        figures[f"coverage@{k}"] = metrics.coverage(places, k)
    return _Scored(run.record, evaluation, figures)


def _section(
    title: str,
    results: Sequence[tuple[Line, Sequence[_Scored]]],
    masks: Mapping[str, Mapping[str, Array]],
    has_reference: bool,
) -> Section:
    rows: list[Row] = []
    reference: dict[str, Array] = {}
    for line, seeds in results:
        values = _per_target([each.evaluation for each in seeds])
        slices = {
            kind: [_slice(name, mask, values) for name, mask in parts.items() if mask.any()]
            for kind, parts in masks.items()
        }
        records = {each.evaluation.run: each.record for each in seeds}
        row = Row(line, records, [each.metrics for each in seeds], slices)
        users = seeds[0].evaluation.targets.users
        for name, others in reference.items():
            if difference := paired_test(values[name] - others, users, len(results) - 1):
                row.differences[name] = difference
        if has_reference and not rows:
            reference = values
        rows.append(row)
    return Section(title, rows, rows[0] if has_reference else None)


def _per_target(seeds: Sequence[Evaluation]) -> dict[str, Array]:
    """Each metric, as an array (seeds, targets)."""
    return {
        f"{name}@{k}": np.stack([metric(each.ranks, k) for each in seeds])
        for k in seeds[0].ks
        for name, metric in metrics.PER_TARGET.items()
    }


def _slice(name: str, mask: Array, values: Mapping[str, Array]) -> Slice:
    means = {metric: float(each[:, mask].mean()) for metric, each in values.items()}
    return Slice(name, int(mask.sum()), means)


def _slices(dataset: Dataset, evaluation: Evaluation) -> dict[str, dict[str, Array]]:
    targets, repeated = evaluation.targets, evaluation.are_repeats
    return {
        "history_length": bands(targets.history_ends - dataset.offsets[targets.users]),
        "item_popularity": bands(dataset.training_counts[dataset.items[targets.events]]),
        "repetition": {"new": ~repeated, "repeated": repeated},
    }


def bands(counts: Array) -> dict[str, Array]:
    """Masks of about a fifth of the counts each, with the highest twentieth apart."""
    starts = np.unique(np.quantile(counts, _SLICE_QUANTILES, method="higher")).tolist()
    ends = [start - 1 for start in starts[1:]] + [int(counts.max())]
    return {
        f"{start}" if start == end else f"{start}-{end}": (start <= counts) & (counts <= end)
        for start, end in zip(starts, ends, strict=True)
    }
