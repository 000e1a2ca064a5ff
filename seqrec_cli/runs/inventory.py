"""What a workspace holds, read from manifests alone; and what a model can be told."""

import inspect
import logging
import operator
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from seqrec_cli.data import storage
from seqrec_cli.data.workspace import Kind, Workspace
from seqrec_cli.errors import InputError
from seqrec_cli.models import model_class, model_names
from seqrec_cli.runs.run import Record

log = logging.getLogger(__name__)


def of_workspace(workspace: Workspace) -> dict[str, Any]:
    """A dataset or run that cannot be read is reported and passed over."""
    facts: dict[str, Any] = {"workspace": str(workspace.root.absolute())}
    for kind, describe in _DESCRIBERS.items():
        entries = facts[f"{kind}s"] = []
        latest = workspace.latest(kind)
        for name in sorted(workspace.names(kind), key=_numbered_last):
            try:
                folder = workspace.folder(kind, name)
                entries.append({kind: name, **describe(folder), "default": name == latest})
            except (InputError, OSError) as error:
                log.warning(str(error))
            except (LookupError, TypeError, AttributeError):
                log.warning(str(storage.damaged(folder, f"{storage.MANIFEST} is incomplete")))
    return facts | {"models": model_names()}


def of_model(name: str, workspace: Workspace, data: str | None = None) -> dict[str, Any]:
    """Defaults follow the data, so these are for a dataset: by default the one prepared last."""
    from seqrec_cli.nn.model import DatasetStats
    from seqrec_cli.nn.settings import SCORER_SETTINGS

    model = model_class(name)
    dataset = workspace.load_dataset(data) if data or workspace.latest("dataset") else None
    middling = DatasetStats(
        20_000, 10_000, 200_000, has_sessions=False, has_attributes=True, has_baskets=False
    )
    stats = middling if dataset is None else DatasetStats.of(dataset)
    defaults = model.resolve(stats, None, {})
    settings = {
        each.name: {
            "default": getattr(defaults, each.name),
            "about": each.metadata.get("about", ""),
            "choices": list(get_args(each.type)),
        }
        for each in fields(defaults)
        if model.is_trained or each.name in SCORER_SETTINGS
    }
    presets = {}
    for preset in model.presets(stats):
        values = vars(model.resolve(stats, preset, {}))
        presets[preset] = {key: values[key] for key in values if values[key] != vars(defaults)[key]}
    return {
        "model": model.name,
        "about": inspect.cleandoc(model.__doc__ or "").partition("\n")[0],
        "dataset": dataset and dataset.name,
        "settings": settings,
        "presets": presets,
        "ablations": {label: dict(changes) for label, changes in model.ablations.items()},
    }


def _dataset(folder: Path) -> dict[str, Any]:
    manifest = storage.read_manifest(folder)
    return {name: operator.index(manifest[name]) for name in ("users", "items", "events")}


def _run(folder: Path) -> dict[str, Any]:
    record = Record.read(folder)
    # Validation NDCG@10 of the last stage that the run kept, or else of its best epoch.
    scores = [
        epoch["ndcg@10"]
        for epoch in record.curve
        if epoch["epoch"] == record.best_epoch and "ndcg@10" in epoch
    ]
    scores += [
        score for stage, score in record.stages.items() if stage != "ranker" or record.has_ranker
    ]
    return {
        "model": record.model,
        "dataset": record.dataset,
        "preset": record.preset,
        "epochs_done": record.epochs_done,
        "best_epoch": record.best_epoch,
        "finished": record.finished,
        "has_holdout": not record.no_holdout,
        "valid_ndcg@10": scores[-1] if scores else None,
    }


def _numbered_last(name: str) -> tuple[str, int, str]:
    """Puts run 2 before run 10."""
    stem, _, number = name.rpartition("-")
    return (stem, len(number), number) if number.isdigit() else (name, 0, "")


_DESCRIBERS: dict[Kind, Callable[[Path], dict[str, Any]]] = {"dataset": _dataset, "run": _run}
