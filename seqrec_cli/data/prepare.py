"""Turn a log into a stored Dataset."""

import logging
import re
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from seqrec_cli.data.assemble import Attributes, Histories, SplitChoice, assemble
from seqrec_cli.data.choices import Choices, Source, checked, instant
from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.demo import demo_shop
from seqrec_cli.data.sources.catalog import AS_PUBLISHED, BUILT_IN, BuiltIn, Paper, built_in
from seqrec_cli.data.splits import GivenParts, outsized_users
from seqrec_cli.data.summary import describe
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError, SeqrecError, unknown

if TYPE_CHECKING:
    from seqrec_cli.data.sources.load import Loaded

log = logging.getLogger(__name__)

_DEMO_CHOICES = {"name", "split", "valid_from", "test_from", "repeats"}
_SUFFIXES = re.compile(r"(\.[A-Za-z][A-Za-z0-9]{0,6})+$")


def prepare(
    source: Source, *, workspace: Workspace | None = None, **choices: Unpack[Choices]
) -> Dataset:
    """Read, filter, split and store a log, and make it the workspace's latest dataset.

    `source` is a built-in name, one or more files or folders, or a pandas, polars or Arrow table.
    The dataset's `summary` says what was kept, and what was dropped and why.
    """
    workspace = workspace or Workspace()
    choices = checked(choices)
    name = choices.setdefault("name", _default_name(source)) or ""
    workspace.folder("dataset", name)  # refuses a bad name before the work
    declared = built_in(source) if isinstance(source, str) else None
    if isinstance(source, str) and source.lower() == "demo":
        dataset = _demo(choices)
    elif declared:
        dataset = _built_in(str(source).lower(), declared, choices, workspace)
    else:
        dataset = _own(source, choices)
    _warn(dataset)
    try:
        workspace.save_dataset(dataset)
    except OSError as error:
        raise SeqrecError(
            f"{workspace.root} is full or cannot be written ({error.strerror or error}). Free some "
            "disk space, or set SEQREC_HOME to another folder. Earlier datasets are whole."
        ) from error
    return dataset


def _warn(dataset: Dataset) -> None:
    split = dataset.split
    if empty := [
        job for job, targets in (("validate", split.valid), ("test", split.test)) if not targets
    ]:
        cause = {
            "basket": "no user has three baskets. --split last holds out the end of a basket",
            "given": "no event of that file follows another of its user",
        }.get(split.kind, "the histories are too short")
        log.warning(f"The {split.kind} split leaves nothing to {' or '.join(empty)} on: {cause}.")
    for user in np.flatnonzero(outsized_users(dataset.offsets))[:5].tolist():
        share = (dataset.offsets[user + 1] - dataset.offsets[user]) / dataset.event_count
        log.info(
            f"The user {dataset.user_ids[user]!r} has {share:.0%} of all events. If that is a "
            "crawler or a shared account, --drop-users leaves it out."
        )


def _default_name(source: Source) -> str:
    if isinstance(source, list | tuple) and source:
        source = source[0]
    if not isinstance(source, str | PathLike):
        return "events"
    if isinstance(source, str) and (source.lower() == "demo" or built_in(source)):
        return source.lower()
    stem = _SUFFIXES.sub("", Path(source).absolute().name)
    return re.sub(r"[^\w.+-]+", "-", stem).strip(".+-")[:100] or "events"


def _demo(choices: Choices) -> Dataset:
    if extra := sorted(choices.keys() - _DEMO_CHOICES):
        flag = extra[0].removesuffix("_path").replace("_", "-")
        raise InputError(f"The demo is generated, so --{flag} does not apply. Leave it out.")
    return _dataset(choices, *demo_shop(), None, {"dropped": []})


def _own(source: Source, choices: Choices) -> Dataset:
    is_bare_name = isinstance(source, str) and re.fullmatch(r"[\w-]+", source)
    if is_bare_name and not Path(str(source)).exists():
        remedy = "Or give amazon-YEAR-CATEGORY, such as amazon-2023-all-beauty, or a file's path."
        raise unknown("dataset", str(source), ["demo", *BUILT_IN], remedy)
    if "from_path" in choices or choices.get("protocol", "raw") != "raw":
        raise InputError(
            "--from and --protocol go with a built-in name, as in `seqrec prepare beauty --from "
            "PATH`. For your own file, leave them out."
        )
    from seqrec_cli.data.sources.load import load

    return _from_loaded(choices, load(source, choices))


def _built_in(name: str, declared: BuiltIn, choices: Choices, workspace: Workspace) -> Dataset:
    from seqrec_cli.data.sources.download import downloaded, on_disk
    from seqrec_cli.data.sources.load import load

    protocol = choices.get("protocol", "published")
    paper = declared.paper if protocol == "paper" else None
    if protocol == "paper" and paper is None:
        raise InputError(f"Neither paper uses {name}. Leave out --protocol paper.")
    filters = paper.choices if paper else declared.filters if protocol == "published" else Choices()
    choices = AS_PUBLISHED | declared.reading | filters | choices
    log.info(f"{name} is {declared.about}. Terms: {declared.terms}. Cite: {declared.citation}.")
    if place := choices.get("from_path"):
        files: Any = nullcontext(on_disk(declared, Path(place).expanduser()))
    else:
        # Editions of Amazon's data share file names, so each dataset has its own folder.
        files = downloaded(name, declared, workspace.root / "downloads" / name)
    with files as (events, items):
        found = Choices(items=items) if items else Choices()
        loaded = load(events, found | choices, declared, paper)
    facts = loaded.facts | {"terms": declared.terms, "citation": declared.citation}
    dataset = _from_loaded(choices, replace(loaded, facts=facts))
    if paper is None:
        return dataset
    return replace(dataset, summary={**dataset.summary, "paper": _beside(paper, dataset)})


def _from_loaded(choices: Choices, loaded: "Loaded") -> Dataset:
    dataset = _dataset(
        choices, loaded.histories, loaded.items, loaded.users, loaded.facts, loaded.split
    )
    return replace(dataset, reading=loaded.reading)


def _dataset(
    choices: Choices,
    histories: Histories,
    items: Attributes,
    users: Attributes | None,
    facts: dict[str, Any],
    suited: SplitChoice = "auto",
) -> Dataset:
    chosen = choices.get("split") or "auto"
    dataset = assemble(
        choices["name"] or "",
        histories,
        items,
        users,
        split=suited if chosen == "auto" or isinstance(suited, GivenParts) else chosen,
        repeats=choices.get("repeats") or "auto",
        valid_from=instant(choices.get("valid_from")),
        test_from=instant(choices.get("test_from")),
    )
    return replace(dataset, summary=facts | describe(dataset))


def _beside(paper: Paper, dataset: Dataset) -> dict[str, Any]:
    sessions = dataset.summary.get("sessions")
    ours = {
        "users": dataset.user_count,
        "items": dataset.item_count,
        "sessions": sessions,
        "events per session": sessions and round(dataset.event_count / sessions, 2),
        "median events per user": dataset.summary["history_lengths"]["median"],
    }
    counts = {
        name: {"ours": count, "paper": paper.reported.get(name)}
        for name, count in ours.items()
        if name in paper.reported or name in ("users", "items")
    }
    return {"name": paper.name, "counts": counts, "caveat": paper.caveat}
