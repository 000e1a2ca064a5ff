"""A job says what to train. Executing it creates or resumes a run, and trains it to the end."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial

import torch

from seqrec_cli import kernels, versions
from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.data.storage import nest, unnest
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import SeqrecError
from seqrec_cli.failures import memory_errors
from seqrec_cli.kernels.devices import short_of_memory
from seqrec_cli.models import model_class
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.settings import SECOND_STAGE_SETTINGS, Settings
from seqrec_cli.runs.run import Record, Run
from seqrec_cli.scoring.loading import repeat_policy
from seqrec_cli.scoring.registry import is_built_in, parts_for
from seqrec_cli.scoring.stored import count_parts
from seqrec_cli.scoring.trial import try_features
from seqrec_cli.training import holdout, memory, warm_start
from seqrec_cli.training.batches import training_examples
from seqrec_cli.training.code_digest import code_digest, preset_weights
from seqrec_cli.training.second_stage import copy_second_stage, fit_second_stage
from seqrec_cli.training.trainer import Observer, fit_network
from seqrec_cli.training.world import World

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    model: type[Model]
    dataset: Dataset  # as prepared
    settings: Settings
    preset: str | None
    seed: int
    repeats: Repeats
    code: str  # the digest of the model's code
    parts_code: str  # and that of the user's own feature groups and candidate sources, if any
    parent: Run | None = None  # the run to warm-start from
    refits: Run | None = None  # the validated run to repeat on all events

    @classmethod
    def of(
        cls,
        model: str,
        dataset: Dataset,
        *,
        preset: str | None = None,
        changes: Values | None = None,
        seed: int = 0,
        repeats: str | None = None,
        parent: Run | None = None,
    ) -> "Job":
        """Check every choice, so that a mistake is reported before anything is written."""
        kind, changes = model_class(model), changes or {}
        if parent is not None:
            changes = {**warm_start.inherited_settings(parent, kind, preset), **changes}
            preset = preset or parent.record.preset
        settings = kind.resolve(DatasetStats.of(dataset), preset, changes)
        policy = repeat_policy(dataset, repeats, (parent.record if parent else dataset).repeats)
        if parent is not None:
            warm_start.check(parent, dataset, settings, policy)
        split = holdout.predicting(dataset, settings.predict)
        with torch.random.fork_rng([]):
            kind(split, settings)
            is_own = not kind.__module__.startswith("seqrec_cli.")
            pretrained = preset_weights(partial(kind, split, settings)) if is_own else None
        code = code_digest([kind], pretrained)
        if kind.is_trained:
            training_examples(split, settings.predict, not kind.reads_history)
        parts_code = _try_own_parts(split, settings, policy, parent)
        return cls(kind, dataset, settings, preset, seed, policy, code, parts_code, parent)

    def key(self, device: torch.device) -> str:
        """Equal for jobs that do the same work; up to its dash, for those with the same network."""
        network = asdict(self.settings)
        second_stage = [network.pop(name) for name in SECOND_STAGE_SETTINGS]
        # Built-in parts are in the model's digest. Leaving out what is empty keeps 0.1.0's keys.
        second_stage = [each for each in (*second_stage, self.parts_code) if each != ""]
        sources = [run and run.record.key for run in (self.parent, self.refits)]
        work = [self.model.name, self.dataset.fingerprint, network, self.seed, self.repeats]
        work += [sources, device.type, self.code]
        digests = (hashlib.sha256(json.dumps(part).encode()) for part in (work, second_stage))
        return "-".join(digest.hexdigest()[:16] for digest in digests)


def _try_own_parts(
    dataset: Dataset, settings: Settings, repeats: Repeats, parent: Run | None
) -> str:
    """Check the user's parts that the run will have, and return a digest of them."""
    parts = parts_for(dataset, repeats, settings.ranker_without)
    own = [
        part
        for part in parts
        if not is_built_in(part) and (parent is None or part.name in parent.record.parts)
    ]
    if settings.ranker == "off" or not own:
        return ""
    arrays = count_parts(own, dataset)
    digest = code_digest(own, arrays)
    try_features(own, arrays, dataset, settings.width)
    return digest


def execute(
    job: Job,
    workspace: Workspace,
    world: World,
    *,
    reuse: bool = False,
    observer: Observer | None = None,
) -> Run:
    """Train the job. With `reuse`, work that the workspace already holds is not done again."""
    key = job.key(world.device)
    with _claim(job, workspace, world, key if reuse else None) as (name, is_new):
        if is_new:
            run = _new_run(job, workspace, name, world)
            if reuse:
                _adopt_network(run, workspace)
        else:
            run = Run.open(name, workspace)
            if run.record.finished:
                log.info(f"The run {name} has done this work already.")
                return run
            run.record.resumed_from_epoch = run.record.epochs_done
            log.info(f"Resuming the run {name} after epoch {run.record.epochs_done}.")
        run.record.world_size = world.size
        # A barrier: every process must read the checkpoint before process 0 replaces it.
        world.agree(0)
        if world.writes:
            run.save()
        remedy = f"Try a smaller batch: --set batch_size={max(job.settings.batch_size // 2, 1)}."
        devices = [world.device] if world.device.type == "cuda" else []
        try:
            with (
                memory_errors(f"{remedy} A lower width or less data also needs less."),
                short_of_memory(remedy),
                torch.random.fork_rng(devices),
            ):
                _train(job, run, world, observer or Observer())
        except (KeyboardInterrupt, SeqrecError, OSError) as error:
            if world.writes and (stored := Record.read(run.folder)).best_epoch:
                hint = " Add --resume to go on." if isinstance(error, KeyboardInterrupt) else ""
                log.warning(
                    f"The run {name} keeps its best model, of epoch {stored.best_epoch}.{hint}"
                )
            raise
    return run


def find_run(
    workspace: Workspace, dataset: str, key_start: str, finished: bool = False
) -> str | None:
    """Of this dataset's runs whose key has this prefix, the one that has trained longest."""
    matching = [
        (record.finished, record.epochs_done, name)
        for name, record in Record.all(workspace).items()
        if record.dataset == dataset
        and record.key.startswith(key_start)
        and record.finished >= finished
    ]
    return max(matching)[2] if matching else None


@contextmanager
def _claim(
    job: Job, workspace: Workspace, world: World, key: str | None
) -> Iterator[tuple[str, bool]]:
    """Lock the run with this key, or else a new one. Yield its name, and whether it is new."""
    stem = f"{job.model.name}-{job.dataset.name[:60]}"
    name = find_run(workspace, job.dataset.name, key) if key else None
    is_new = name is None
    if name is None:
        name = f"{stem}-{world.agree(workspace.reserve_number(stem) if world.writes else 0)}"
    with workspace.writing("run", name, wait=False) if world.writes else nullcontext():
        yield name, is_new


def _new_run(job: Job, workspace: Workspace, name: str, world: World) -> Run:
    dataset = holdout.predicting(job.dataset, job.settings.predict)
    record = Record(
        model=job.model.name,
        dataset=dataset.name,
        fingerprint=job.dataset.fingerprint,
        settings=asdict(job.settings),
        preset=job.preset,
        seed=job.seed,
        repeats=job.repeats,
        key=job.key(world.device),
        versions=versions.installed(),
        device=torch.cuda.get_device_name() if world.device.type == "cuda" else "cpu",
    )
    if job.parent is not None:
        record.parent = job.parent.name
        record.no_holdout = (
            "--from-run trained it on all events, so none is left to test on. "
            "Train without --from-run to measure accuracy."
        )
    if job.refits is not None:
        record.no_holdout = (
            "--refit trained it on all events, so none is left to test on. "
            f"Evaluate {job.refits.name}, which has the same settings."
        )
    if record.no_holdout:
        dataset = holdout.without_holdout(dataset)
    return Run(workspace.folder("run", name), record, dataset)


def _adopt_network(run: Run, workspace: Workspace) -> None:
    """Take the network of a finished run that differs in its second stage only."""
    name = find_run(workspace, run.record.dataset, run.record.key.partition("-")[0], finished=True)
    if name is not None:
        donor = Run.open(name, workspace)
        run.arrays |= nest("weights", unnest("weights", donor.arrays))
        kept = ("curve", "best_epoch", "network_seconds", "peak_memory")
        run.record = replace(run.record, **{each: getattr(donor.record, each) for each in kept})
        log.info(f"Using the network of the run {name}.")


def _train(job: Job, run: Run, world: World, observer: Observer) -> None:
    record, settings = run.record, job.settings
    if world.device.type == "cpu" and kernels.active()["cpu"] is None:
        log.warning(
            "The native kernels are not in use, so training is slower. To build them, install "
            "seqrec again with a C++ compiler on the PATH, and leave SEQREC_KERNELS unset."
        )
    last_epoch = job.refits.record.best_epoch if job.refits else None
    start_from = partial(warm_start.copy_weights, job.parent) if job.parent else None
    fit_network(run, world, observer, last_epoch, start_from)

    began = time.perf_counter()
    if world.writes and (settings.transitions or settings.ranker != "off"):
        # A run on all events has no validation targets to fit a second stage on.
        if source := job.refits or job.parent:
            copy_second_stage(source, run)
        else:
            fit_second_stage(run, world.device)
    record.finished = True
    record.seconds = record.network_seconds + time.perf_counter() - began
    record.peak_memory = max(record.peak_memory, memory.peak_bytes())
    if world.writes:
        run.save()
    world.agree(0)
