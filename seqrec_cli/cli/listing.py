from typing import Annotated, Any

from typer import Argument

from seqrec_cli.cli import options
from seqrec_cli.cli.output import note, print_json, print_table, say


def listing(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="Show this model's settings instead.")
    ] = None,
    data: options.Data = None,
    as_json: options.Json = False,
) -> None:
    """Show the datasets, runs and models; or one model's settings, presets and ablations.

    Examples: seqrec list; seqrec list flsie
    """
    from seqrec_cli.data.workspace import Workspace
    from seqrec_cli.runs import inventory

    workspace = Workspace()
    if model is None:
        facts, show = inventory.of_workspace(workspace), _print_workspace
    else:
        facts, show = inventory.of_model(model, workspace, data), _print_model
    (print_json if as_json else show)(facts)


def _print_workspace(facts: dict[str, Any]) -> None:
    say(f"Workspace {facts['workspace']}\n")
    datasets = [
        [_marked(each, "dataset"), *(f"{each[name]:,}" for name in ("users", "items", "events"))]
        for each in facts["datasets"]
    ]
    if datasets:
        print_table(["Dataset", "Users", "Items", "Events"], datasets)
    else:
        say("No datasets yet. Try: seqrec prepare demo")
    say("")
    if facts["runs"]:
        header = ["Run", "Model", "Dataset", "Epochs", "Valid NDCG@10", "State"]
        print_table(header, map(_run_row, facts["runs"]))
    else:
        say("No runs yet. Try: seqrec train flsie")
    say(f"\nModels: {', '.join(facts['models'])}")
    note("* is used when no name is given. `seqrec list MODEL` shows a model's settings.")


def _marked(entry: dict[str, Any], kind: str) -> str:
    return entry[kind] + (" *" if entry["default"] else "")


def _run_row(run: dict[str, Any]) -> list[object]:
    score = "-" if run["valid_ndcg@10"] is None else f"{run['valid_ndcg@10']:.4f}"
    state = "finished" if run["finished"] else "unfinished"
    state += f", preset {run['preset']}" if run["preset"] else ""
    state += "" if run["has_holdout"] else ", on all events"
    return [_marked(run, "run"), run["model"], run["dataset"], run["epochs_done"], score, state]


def _print_model(facts: dict[str, Any]) -> None:
    say(f"{facts['model']}: {facts['about']}")
    data = f"the dataset {facts['dataset']}" if facts["dataset"] else "a medium-sized dataset"
    say(f"Defaults for {data}. Change one with: seqrec train {facts['model']} --set KEY=VALUE\n")
    rows = []
    for name, each in facts["settings"].items():
        choices = f" ({', '.join(each['choices'])})" if each["choices"] else ""
        rows.append([name, _as_typed(each["default"]), each["about"] + choices])
    print_table(["Setting", "Default", "Meaning"], rows)
    for title, groups in (("Preset", facts["presets"]), ("Ablation", facts["ablations"])):
        if groups:
            say("")
            print_table([title, "Changes"], [[name, _changes(groups[name])] for name in groups])


def _changes(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={_as_typed(value)}" for name, value in values.items())


def _as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
