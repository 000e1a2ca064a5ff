"""`train`, as the command line and the Python API call it."""

import logging
from dataclasses import replace

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.models import BUILT_IN
from seqrec_cli.nn.model import Values
from seqrec_cli.runs.run import Record, Run
from seqrec_cli.training.jobs import Job, execute, find_run
from seqrec_cli.training.trainer import Observer
from seqrec_cli.training.world import World, join

log = logging.getLogger(__name__)


def train(
    model: str,
    data: Dataset | str | None = None,
    *,
    preset: str | None = None,
    settings: Values | None = None,
    seed: int = 0,
    repeats: str | None = None,
    gpu: int | None = None,
    resume: bool = False,
    refit: bool = False,
    from_run: Run | str | None = None,
    workspace: Workspace | None = None,
    observer: Observer | None = None,
) -> Run:
    """Train a model on a dataset, by default the one prepared last, and store the run."""
    workspace = workspace or Workspace()
    with join(gpu) as world:
        if not world.writes:
            logging.getLogger("seqrec_cli").setLevel(logging.ERROR)
            observer = None
        dataset = data if isinstance(data, Dataset) else workspace.load_dataset(data)
        parent = Run.open(from_run, workspace) if isinstance(from_run, str) else from_run
        job = Job.of(
            model,
            dataset,
            preset=preset,
            changes=settings,
            seed=seed,
            repeats=repeats,
            parent=parent,
        )
        log.info(f"Training {job.model.name} on the dataset {dataset.name} ({world.device}).")
        first = _resumable(job, workspace, world) if resume else job
        earlier = (
            find_run(workspace, dataset.name, first.key(world.device), finished=not resume)
            if resume or refit
            else None
        )
        if resume and earlier is None:
            log.info("No checkpoint has this data, settings and code, so training starts afresh.")

        def finish(job: Job, reuse: bool) -> Run:
            run = execute(job, workspace, world, reuse=reuse, observer=observer)
            if world.writes:
                workspace.mark_latest("run", run.name)
            return run

        run = finish(first, reuse=earlier is not None)
        if refit and not run.record.no_holdout:
            log.info(f"Training again on all events, as the run {run.name} was trained.")
            run = finish(replace(job, refits=run), reuse=resume)
    return run


def _resumable(job: Job, workspace: Workspace, world: World) -> Job:
    """The job, keyed as release 0.1.0 keyed it if that release left it unfinished.

    That release stored its version in place of a code digest, which identifies the code of a
    built-in model only. The run keeps that key, so nothing reuses it once it has finished.
    """
    if job.model.name in BUILT_IN and job.parent is None:
        released = replace(job, code="0.1.0")
        name = find_run(workspace, job.dataset.name, released.key(world.device))
        if name and not Record.read(workspace.folder("run", name)).finished:
            return released
    return job
