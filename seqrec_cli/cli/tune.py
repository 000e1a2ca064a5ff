from typing import Annotated

from typer import Argument, Option

from seqrec_cli.cli import options
from seqrec_cli.cli.output import note, print_json, print_table, say

_TRIALS_SHOWN = 5


def tune(
    model: Annotated[str, Argument(metavar="MODEL", help="Such as flsie; see `seqrec list`.")],
    trials: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Trials in all. Default: 20, or no limit with --minutes."),
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="M", help="Stop after this long; the first trial always ends.")
    ] = None,
    data: options.Data = None,
    gpu: options.Gpu = None,
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    preset: options.Preset = None,
    assignments: options.Set = None,
    repeats: options.Repeats = None,
    as_json: options.Json = False,
) -> None:
    """Search a model's settings on validation data, and print the command for the best.

    The first trial has the defaults. What --set names stays fixed. A stopped study resumes.

    Example: seqrec tune flsie --minutes 30
    """
    from seqrec_cli.cli.progress import training_bar
    from seqrec_cli.nn.settings import parse_assignments
    from seqrec_cli.training import tune as tuning

    try:
        with training_bar() as observer:
            outcome = tuning.tune(
                model,
                data,
                trials=trials,
                minutes=minutes,
                preset=preset,
                settings=parse_assignments(assignments, epochs=epochs),
                seed=seed,
                repeats=repeats,
                gpu=gpu,
                observer=observer,
            )
    except KeyboardInterrupt:
        note("Stopped. Finished trials and epochs are kept: run the same command to go on.")
        raise
    if as_json:
        print_json(outcome.as_json())
        return
    defaults, *others = outcome.trials
    complete = [trial for trial in others if trial.score is not None]
    leaders = sorted(complete, key=lambda trial: -(trial.score or 0))[: _TRIALS_SHOWN - 1]
    shown = [defaults, *leaders]
    say(f"Trials: {len(outcome.trials)}, of which {len(complete) + 1} ran to the end.")
    print_table(
        ["Trial", "1 (defaults)", *(str(trial.number) for trial in leaders)],
        [
            ["Validation NDCG@10", *(f"{trial.score:.4f}" for trial in shown)],
            *([name, *(trial.settings[name] for trial in shown)] for name in defaults.settings),
        ],
    )
    say(f"Trial {outcome.best.number} is the best. Train it with:\n{outcome.command}")
