from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from seqrec_cli.cli import options
from seqrec_cli.cli.output import note, print_json, print_table, say
from seqrec_cli.errors import InputError, SeqrecError

if TYPE_CHECKING:
    from seqrec_cli.bench.document import Document, ResultTable


def bench(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Such as caser, or caser:paper for a preset."),
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Compare the models that follow with flsie.")
    ] = False,
    ablate: Annotated[
        bool, Option("--ablate", help="Take each part out of a model. Default: flsie.")
    ] = False,
    sweeps: Annotated[
        list[str] | None,
        Option("--sweep", metavar="KEY=A,B,C", help="Try each value; repeat it for a grid."),
    ] = None,
    kernels: Annotated[bool, Option("--kernels", help="Time the kernels beside PyTorch.")] = False,
    same_scorer: Annotated[
        bool, Option("--same-scorer", help="Give all models flsie's transition term and re-ranker.")
    ] = False,
    same_recipe: Annotated[
        bool, Option("--same-recipe", help="Give all models flsie's width, trainer and scorer.")
    ] = False,
    data: options.Data = None,
    gpu: options.Gpu = None,
    seeds: Annotated[
        int, Option("--seeds", metavar="N", min=1, max=100, help="Train with seeds 0 to N - 1.")
    ] = 1,
    epochs: options.Epochs = None,
    preset: options.Preset = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="[MODEL.]KEY=VALUE",
            help="Change a setting of one model, or of all that have it; may be repeated.",
        ),
    ] = None,
    repeats: options.Repeats = None,
    split: Annotated[
        Literal["test", "valid"] | None,
        Option(help="Which held-out events. Default: valid for --sweep, else test."),
    ] = None,
    ks: Annotated[
        list[int] | None,
        Option("-k", metavar="N", min=1, help="Measure at this list length besides 10 and 20."),
    ] = None,
    outs: Annotated[
        list[Path] | None,
        Option("--out", metavar="FILE", help="Write .md, .csv, .tex, .json or .html; repeatable."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare models, ablations or settings. Finished runs are reused, and stopped ones resume.

    Example: seqrec bench --compare gru4rec caser --seeds 3 --out results.html
    """
    names = [name for each in models or () for name in each.replace(",", " ").split()]
    if sum([compare or bool(sweeps), ablate, kernels]) != 1:
        raise InputError(
            "Choose one of --compare MODEL..., --ablate, --sweep KEY=A,B,C and --kernels."
        )
    if (same_scorer or same_recipe) and (sweeps or not compare):
        raise InputError("--same-scorer and --same-recipe go with --compare alone.")
    if ablate and len(names) > 1:
        raise InputError("--ablate takes one model. Run it once for each.")
    training_options = (names, data, seeds > 1, epochs, preset, assignments, repeats, split, ks)
    if kernels and any(training_options):
        raise InputError("--kernels trains nothing. It takes only --gpu, --out and --json.")

    from seqrec_cli.bench import document, export, plan
    from seqrec_cli.bench.measure import measure
    from seqrec_cli.cli.progress import training_bar
    from seqrec_cli.data.workspace import Workspace
    from seqrec_cli.nn.settings import parse_assignments

    paths = [path.expanduser() for path in outs or ()]
    for path in paths:
        export.check_destination(path)
    if kernels:
        _publish(document.of_kernels(gpu), paths, as_json)
        return

    dataset, changes = Workspace().load_dataset(data), parse_assignments(assignments, epochs=epochs)
    if sweeps:
        names = [plan.REFERENCE, *names] if compare or not names else names
        chosen = plan.sweep(dataset, plan.parse_grid(sweeps), names, preset=preset, changes=changes)
    elif ablate:
        chosen = plan.ablate(dataset, *names, preset=preset, changes=changes, repeats=repeats)
    else:
        chosen = plan.compare(
            dataset,
            names,
            preset=preset,
            changes=changes,
            same_scorer=same_scorer,
            same_recipe=same_recipe,
        )
    try:
        with training_bar() as observer:
            report = measure(
                chosen,
                split=split,
                seeds=seeds,
                ks=ks or (),
                repeats=repeats,
                gpu=gpu,
                observer=observer,
            )
    except KeyboardInterrupt:
        note("Stopped. Finished epochs are kept: run the same command to go on.")
        raise
    _publish(document.of_report(report), paths, as_json)
    if report.failures:
        raise SeqrecError(f"The results lack {', '.join(report.failures)}, for the reasons above.")


def _publish(document: "Document", paths: list[Path], as_json: bool) -> None:
    from seqrec_cli.bench import export

    # Print first, in case the disk is full, and write the files even if printing fails.
    try:
        if as_json:
            print_json(document.as_json())
        else:
            say(f"{document.title}. {document.summary}")
            for table in document.tables:
                _print(table)
            say("\n".join(["", *document.notes]))
    finally:
        for path in paths:
            export.write(document, path)
            note(f"Wrote {path}.")


def _print(table: "ResultTable") -> None:
    say(f"\n{table.title}")
    if table.is_prose:
        for label, *cells in table.rows:
            named = zip(table.header[1:], cells, strict=True)
            say("\n  ".join([label, *(f"{name}: {cell}" for name, cell in named)]))
        return
    labels, *columns = zip(*table.rows, strict=True)
    print_table(table.header, zip(labels, *map(_aligned, columns, table.header[1:]), strict=True))


def _aligned(column: tuple[str, ...], heading: str) -> list[str]:
    """Right-aligned, with the significance star moved to the front so that digits line up."""
    cells = [f"*{cell[:-1]}" if cell.endswith("*") else cell for cell in column]
    width = max(map(len, [heading, *cells]))
    return [cell.rjust(width) for cell in cells]
