"""Search a model's settings with Optuna, on validation targets alone.

A study stores only its finished trials. They and the seed determine the next proposal, so a stopped
study proposes its unfinished trial again, and that trial resumes from its checkpoint.
"""

import hashlib
import logging
import math
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from seqrec_cli.data import storage
from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError, SeqrecError
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.kernels.devices import choose_device
from seqrec_cli.nn.model import Values
from seqrec_cli.nn.settings import Between
from seqrec_cli.runs.run import Record
from seqrec_cli.training import holdout, jobs
from seqrec_cli.training.jobs import Job, execute
from seqrec_cli.training.trainer import Observer
from seqrec_cli.training.world import World

log = logging.getLogger(__name__)

DEFAULT_TRIALS = 20
METRIC = "ndcg@10"
_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 3
_FIRST_PRUNED_EPOCH = 2
_MOST_REPEATS_IN_A_ROW = 20

Space = Mapping[str, Between | tuple[Any, ...]]


@dataclass(frozen=True)
class Trial:
    number: int  # from 1, which has the defaults
    settings: dict[str, Any]  # those searched
    state: Literal["complete", "pruned", "failed"]
    score: float | None  # validation NDCG@10 with the whole scorer, where complete
    curve: list[float]  # validation NDCG@10 of the model alone, per epoch


@dataclass(frozen=True)
class Tuning:
    study: Path
    trials: Sequence[Trial]
    best: Trial
    command: str  # trains the best trial

    def as_json(self) -> dict[str, Any]:
        return {
            "study": self.study.name,
            "split": "valid",
            "metric": METRIC,
            "best": asdict(self.best),
            "command": self.command,
            "trials": [asdict(trial) for trial in self.trials],
        }


def tune(
    model: str,
    data: Dataset | str | None = None,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    preset: str | None = None,
    settings: Values | None = None,
    seed: int = 0,
    repeats: str | None = None,
    gpu: int | None = None,
    workspace: Workspace | None = None,
    observer: Observer | None = None,
) -> Tuning:
    """Search until the study holds `trials` trials or this call has taken `minutes`.

    `settings` stay fixed. The first trial always ends, however long it takes.
    """
    if (trials is not None and trials < 1) or (minutes is not None and not 0 < minutes < math.inf):
        raise InputError("--trials and --minutes take a number above 0.")
    deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
    wanted = trials or (DEFAULT_TRIALS if minutes is None else math.inf)
    workspace, fixed = workspace or Workspace(), dict(settings or {})
    world = World(choose_device(gpu))
    dataset = data if isinstance(data, Dataset) else workspace.load_dataset(data)
    base = Job.of(model, dataset, preset=preset, changes=fixed, seed=seed, repeats=repeats)
    space = _space(base, fixed)
    digest = hashlib.sha256(f"{base.key(world.device)}{space}".encode()).hexdigest()[:12]
    folder = workspace.root / "studies" / f"{base.model.name}-{dataset.name[:60]}-{digest}"
    log.info(f"Tuning {', '.join(space)} of {base.model.name} on the dataset {dataset.name}.")

    with _locked(folder):
        done = _read_trials(folder)
        if done:
            log.info(f"The study {folder.name} has {len(done)} trials already.")
        while len(done) < wanted and (not done or time.monotonic() < deadline):
            if _is_exhausted(done):
                log.info("The search finds no settings that it has not tried, so it ends here.")
                break
            proposal, values = _propose(base, space, done)
            watcher = _Watcher(proposal, deadline if done else math.inf, observer or Observer())
            try:
                done.append(_attempt(base, fixed, values, done, watcher, folder, world))
            except _OutOfTime:
                log.info(f"Time is up. Run the same command to go on with trial {len(done) + 1}.")
                break
            storage.save(folder, {"trials": [asdict(trial) for trial in done]}, {})
            shutil.rmtree(folder / "runs", ignore_errors=True)

    best = max(done, key=lambda trial: -1 if trial.score is None else trial.score)
    changes = {name: getattr(base.settings, name) for name in fixed}
    changes |= {n: value for n, value in best.settings.items() if value != done[0].settings[n]}
    flags = {"data": dataset.name, "preset": preset, "seed": seed or None}
    flags |= {"repeats": repeats, "gpu": gpu}
    return Tuning(folder, done, best, _command(base.model.name, flags, changes))


def _space(base: Job, fixed: Values) -> Space:
    declared = base.model.search_space
    if not declared:
        raise InputError(f"{base.model.name} has no settings to tune. Choose another model.")
    if declared.keys() <= fixed.keys():
        raise InputError(f"--set fixes all that tune could vary ({', '.join(declared)}). Free one.")
    if not len(holdout.predicting(base.dataset, base.settings.predict).split.valid):
        raise InputError(
            f"The dataset {base.dataset.name} has no validation targets to choose settings on. "
            "Prepare a log in which users have at least 3 events."
        )
    return {name: span for name, span in declared.items() if name not in fixed}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the study, and hide the notes that name a trial's temporary run."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise SeqrecError("Another command is running this study. Wait for it to end.") from None

    def is_useful(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("The run ")

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.WARNING)
    jobs.log.addFilter(is_useful)
    try:
        with held:
            yield
    finally:
        jobs.log.removeFilter(is_useful)
        optuna.logging.set_verbosity(verbosity)


def _read_trials(folder: Path) -> list[Trial]:
    if not storage.exists(folder):
        return []
    try:
        return [Trial(**each) for each in storage.read_manifest(folder)["trials"]]
    except (InputError, KeyError, TypeError) as error:
        raise InputError(f"The study {folder} is damaged. Delete it to start afresh.") from error


def _is_exhausted(done: Sequence[Trial]) -> bool:
    earlier = [trial.settings for trial in done[:-_MOST_REPEATS_IN_A_ROW]]
    latest = done[-_MOST_REPEATS_IN_A_ROW:]
    return bool(earlier) and all(trial.settings in earlier for trial in latest)


def _propose(base: Job, space: Space, done: Sequence[Trial]) -> tuple[optuna.Trial, dict[str, Any]]:
    defaults = {name: getattr(base.settings, name) for name in space}
    distributions = {name: _distribution(span, defaults[name]) for name, span in space.items()}
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=(base.seed * 100_003 + len(done)) % 2**32
        ),
        pruner=optuna.pruners.MedianPruner(
            n_startup_trials=_TRIALS_BEFORE_PRUNING, n_warmup_steps=_FIRST_PRUNED_EPOCH
        ),
    )
    for trial in done:
        # A default may lie outside the space.
        known = {n: value for n, value in trial.settings.items() if _contains(space[n], value)}
        study.add_trial(
            optuna.trial.create_trial(
                # A failed trial counts as pruned, so that the sampler avoids its settings.
                state=TrialState.PRUNED if trial.score is None else TrialState.COMPLETE,
                value=trial.score,
                params=known,
                distributions={name: distributions[name] for name in known},
                intermediate_values=dict(enumerate(trial.curve, 1)),
            )
        )
    proposal = study.ask(distributions)
    if not done:
        return proposal, defaults
    # Round to three digits, so that the printed command has exactly the values that were tried.
    return proposal, {
        name: float(f"{value:.3g}") if isinstance(value, float) else value
        for name, value in proposal.params.items()
    }


def _distribution(span: Between | tuple[Any, ...], default: object) -> BaseDistribution:
    if not isinstance(span, Between):
        return CategoricalDistribution(span)
    if isinstance(default, int):
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _contains(span: Between | tuple[Any, ...], value: Any) -> bool:
    return span.low <= value <= span.high if isinstance(span, Between) else value in span


class _OutOfTime(Exception):
    pass


class _Watcher(Observer):
    def __init__(self, proposal: optuna.Trial, deadline: float, inner: Observer) -> None:
        self.proposal, self.deadline, self.inner = proposal, deadline, inner
        self.curve: list[float] = []

    def on_step(self, done: int, total: int) -> None:
        self.inner.on_step(done, total)
        if time.monotonic() > self.deadline:
            raise _OutOfTime

    def on_epoch(self, figures: Mapping[str, float]) -> None:
        self.inner.on_epoch(figures)
        self.judge(figures)

    def judge(self, figures: Mapping[str, float]) -> None:
        self.curve.append(figures[METRIC])
        self.proposal.report(figures[METRIC], len(self.curve))
        if self.proposal.should_prune():
            raise optuna.TrialPruned


def _attempt(
    base: Job,
    fixed: Values,
    values: dict[str, Any],
    done: Sequence[Trial],
    watcher: _Watcher,
    folder: Path,
    world: World,
) -> Trial:
    number, scratch = len(done) + 1, Workspace(folder)
    log.info(f"Trial {number}: {', '.join(f'{name}={value}' for name, value in values.items())}.")
    if duplicate := next((trial for trial in done if trial.settings == values), None):
        log.info(f"Trial {number} repeats trial {duplicate.number}.")
        return Trial(number, values, duplicate.state, duplicate.score, duplicate.curve)
    try:
        job = Job.of(
            base.model.name,
            base.dataset,
            preset=base.preset,
            changes={**fixed, **values},
            seed=base.seed,
            repeats=base.repeats,
        )
        if stopped := jobs.find_run(scratch, job.dataset.name, job.key(world.device)):
            for figures in Record.read(scratch.folder("run", stopped)).curve:
                watcher.judge(figures)
        run = execute(job, scratch, world, reuse=True, observer=watcher)
        score = evaluate(run, split="valid", ks=[10], gpu=world.device.index).metrics[METRIC]
    except optuna.TrialPruned:
        log.info(f"Trial {number} is pruned after epoch {len(watcher.curve)}.")
        return Trial(number, values, "pruned", None, watcher.curve)
    except SeqrecError as error:
        if not done:
            raise
        log.warning(f"Trial {number} failed. {error}")
        return Trial(number, values, "failed", None, watcher.curve)
    log.info(f"Trial {number}: validation NDCG@10 {score:.4f}.")
    return Trial(number, values, "complete", score, watcher.curve)


def _command(model: str, flags: Values, changes: Values) -> str:
    words = ["seqrec", "train", model]
    for name, value in flags.items():
        words += [] if value is None else [f"--{name}", str(value)]
    for name, value in changes.items():
        words += ["--set", f"{name}={value}"]
    return shlex.join(words)
