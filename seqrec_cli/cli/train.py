import os
from typing import Annotated

from typer import Argument, Option

from seqrec_cli.cli import options
from seqrec_cli.cli.output import print_json, say


def train(
    model: Annotated[str, Argument(metavar="MODEL", help="Such as flsie; see `seqrec list`.")],
    data: options.Data = None,
    gpu: options.Gpu = None,
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    preset: options.Preset = None,
    assignments: options.Set = None,
    repeats: options.Repeats = None,
    predict: Annotated[
        str | None,
        Option(metavar="KIND,...", help="Predict only these kinds of event, such as purchase."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Resume from the checkpoint that has the same options.")
    ] = False,
    refit: Annotated[
        bool,
        Option("--refit", help="Then train on all events, for the epochs that validation chose."),
    ] = False,
    from_run: Annotated[
        str | None,
        Option(metavar="RUN", help="Warm-start from this run, and train on all events."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train a model, and keep the epoch that is best on validation.

    Example: seqrec train flsie --set width=64 --seed 1
    """
    from seqrec_cli.cli.progress import training_bar
    from seqrec_cli.nn.settings import parse_assignments
    from seqrec_cli.training import train as training

    with training_bar() as observer:
        run = training.train(
            model,
            data,
            preset=preset,
            settings=parse_assignments(assignments, epochs=epochs, predict=predict),
            seed=seed,
            repeats=repeats,
            gpu=gpu,
            resume=resume,
            refit=refit,
            from_run=from_run,
            observer=observer,
        )
    record = run.record
    if record.world_size > 1 and os.environ.get("RANK", "0") != "0":
        return
    if as_json:
        epoch_seconds = [figures["seconds"] for figures in record.curve]
        print_json({"run": run.name, "epoch_seconds": epoch_seconds, **vars(record)})
        return
    kept = f"; kept epoch {record.best_epoch} of {record.epochs_done}" if record.curve else ""
    say(f"Trained the run {run.name} in {record.seconds:.1f} s{kept}.")
    labels = {
        "model": "model alone",
        "transitions": f"with transitions (weight {record.transition_weight:g})",
        "ranker": f"with the re-ranker (cross-fitted{'' if record.has_ranker else ', not kept'})",
    }
    if record.stages:
        figures = (f"{score:.4f} {labels[stage]}" for stage, score in record.stages.items())
        say(f"Validation NDCG@10: {', '.join(figures)}.")
    say(f"Next: {'' if record.no_holdout else 'seqrec eval, or '}seqrec recommend --user ID")
