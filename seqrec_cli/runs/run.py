"""A trained model on disk: its record, its arrays and its own copy of the dataset."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from seqrec_cli.data import storage
from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.data.storage import Array
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError
from seqrec_cli.runs import migrations

log = logging.getLogger(__name__)

DATASET_FOLDER = "dataset"


@dataclass
class Record:
    """How a run was made and how it went."""

    model: str
    dataset: str
    fingerprint: str  # of the dataset as it was prepared
    settings: dict[str, Any]
    preset: str | None
    seed: int
    repeats: Repeats
    # Equal for runs that do the same work. Up to its dash, equal for runs with the same network.
    key: str
    versions: dict[str, str]
    device: str
    world_size: int = 1
    parent: str | None = None  # the run whose weights this one started from
    # If training used the held-out events: the reason that `eval` gives for refusing the run.
    no_holdout: str | None = None

    finished: bool = False
    best_epoch: int = 0
    resumed_from_epoch: int = 0
    # Per epoch: "epoch", "loss", "seconds" of training alone, and "hr@10" and "ndcg@10" of the
    # model alone on validation, where there is any.
    curve: list[dict[str, float]] = field(default_factory=list)
    network_seconds: float = 0.0
    seconds: float = 0.0  # with the transition term and the re-ranker
    peak_memory: int = 0  # bytes, of the whole process that trained it
    transition_weight: float = 0.0
    has_ranker: bool = False
    # Per re-ranker, "timed" or "untimed": the names of the features that its weights are for.
    features: dict[str, list[str]] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)  # the candidate sources
    usual_gap: int | None = None  # microseconds between a user's events, where they have times
    # Validation NDCG@10 by stage: "model", "transitions", "ranker" (cross-fitted).
    stages: dict[str, float] = field(default_factory=dict)

    @property
    def epochs_done(self) -> int:
        return len(self.curve)

    @property
    def groups(self) -> set[str]:
        """The feature groups that its re-rankers read."""
        return {name.partition(".")[0] for own in self.features.values() for name in own}

    @property
    def parts(self) -> set[str]:
        return self.groups | {*self.sources} if self.has_ranker else set()

    @classmethod
    def of(cls, manifest: Mapping[str, Any], folder: Path) -> Self:
        try:
            return cls(**{each.name: manifest[each.name] for each in fields(cls)})
        except KeyError as error:
            raise storage.damaged(folder, f"{error} is missing") from error

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.of(migrations.upgraded_facts(storage.read_manifest(folder)), folder)

    @classmethod
    def all(cls, workspace: Workspace) -> dict[str, Self]:
        """The workspace's runs by name. One that cannot be read is reported and passed over."""
        records = {}
        for name in workspace.names("run"):
            try:
                records[name] = cls.read(workspace.folder("run", name))
            except InputError as error:
                log.warning(str(error))
        return records


@dataclass
class Run:
    """The arrays are `weights.*`, and where they apply `parts.*`, `ranker.*` and `resume.*`."""

    folder: Path
    record: Record
    dataset: Dataset
    arrays: dict[str, Array] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.folder.name

    @classmethod
    def open(cls, name: str | None = None, workspace: Workspace | None = None) -> Self:
        folder = (workspace or Workspace()).find("run", name)
        dataset = Dataset.load(folder / DATASET_FOLDER)
        facts, arrays = migrations.upgraded(*storage.load(folder), dataset)
        return cls(folder, Record.of(facts, folder), dataset, arrays)

    def save(self) -> None:
        if not storage.exists(self.folder / DATASET_FOLDER):
            self.dataset.save(self.folder / DATASET_FOLDER)
        storage.save(self.folder, asdict(self.record), self.arrays)
