"""The results of a bench, as numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from seqrec_cli.bench.plan import Line
from seqrec_cli.evaluation.significance import CONFIDENCE, Difference
from seqrec_cli.runs.run import Record

HEADLINE = "ndcg@10"


@dataclass(frozen=True)
class Slice:
    """The mean metrics of some of the targets."""

    name: str
    targets: int
    metrics: dict[str, float]


@dataclass
class Row:
    line: Line
    records: dict[str, Record]  # by run, one per seed
    by_seed: list[dict[str, float]]
    slices: dict[str, list[Slice]]  # by "history_length", "item_popularity" and "repetition"
    differences: dict[str, Difference] = field(default_factory=dict)  # from the reference

    @property
    def label(self) -> str:
        return self.line.label

    @property
    def record(self) -> Record:
        return next(iter(self.records.values()))

    @property
    def metrics(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self._samples().items()}

    @property
    def deviations(self) -> dict[str, float]:
        """Sample standard deviations over seeds; empty with one seed."""
        if len(self.by_seed) == 1:
            return {}
        return {name: float(np.std(values, ddof=1)) for name, values in self._samples().items()}

    @property
    def costs(self) -> dict[str, float]:
        """Means over seeds, and the highest peak of memory in bytes."""
        records = self.records.values()
        epochs = [figures["seconds"] for record in records for figures in record.curve]
        network_seconds = float(np.mean([record.network_seconds for record in records]))
        all_seconds = float(np.mean([record.seconds for record in records]))
        return {
            "seconds": network_seconds if self.line.stage == "model" else all_seconds,
            "network_seconds": network_seconds,
            "seconds_per_epoch": float(np.mean(epochs)) if epochs else 0.0,
            "epochs": len(epochs) / len(records),
            "best_epoch": float(np.mean([record.best_epoch for record in records])),
            "peak_memory": max(record.peak_memory for record in records),
        }

    @property
    def scorer(self) -> dict[str, list[Any]]:
        """The transition weight, and whether a re-ranker was kept. Both can differ by seed."""
        stage, records = self.line.stage, self.records.values()
        return {
            "transition_weights": [each.transition_weight * (stage != "model") for each in records],
            "rankers": [each.has_ranker and stage == "ranker" for each in records],
        }

    def as_json(self) -> dict[str, Any]:
        entry = self.line.entry
        return {
            "model": entry.model,
            "preset": entry.preset,
            "stage": self.line.stage,
            "metrics": self.metrics,
            "deviations": self.deviations,
            "by_seed": self.by_seed,
            **self.costs,
            "differences": {name: asdict(each) for name, each in self.differences.items()},
            **{f"by_{name}": [*map(asdict, parts)] for name, parts in self.slices.items()},
            **self.scorer,
            "settings": self.record.settings,
            "runs": list(self.records),
            "curves": [record.curve for record in self.records.values()],
        }

    def _samples(self) -> dict[str, list[float]]:
        return {name: [seed[name] for seed in self.by_seed] for name in self.by_seed[0]}


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[Row]
    reference: Row | None  # None where it failed to train

    @property
    def improvements(self) -> dict[str, float]:
        """The reference's relative gain over the best other model, as FLSIE's paper gives it."""
        if self.reference is None or self.reference.line.entry.point:
            return {}
        model = self.reference.line.entry.model
        others = [row.metrics for row in self.rows if row.line.entry.model != model]
        return {
            name: value / best - 1
            for name, value in self.reference.metrics.items()
            if (best := max((metrics[name] for metrics in others), default=0))
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "reference": self.reference and self.reference.label,
            "comparisons": sum(bool(row.differences) for row in self.rows),
            "models": {row.label: row.as_json() for row in self.rows},
            "improvements": self.improvements,
        }


@dataclass(frozen=True)
class Report:
    title: str
    protocol: dict[str, Any]
    protocol_text: str
    ks: Sequence[int]
    seeds: int
    targets: int
    users: int
    sections: Sequence[Section]
    failures: Mapping[str, str]  # the cause, by label

    @property
    def trained(self) -> list[Row]:
        """A row per entry, with all its stages."""
        rows = (row for section in self.sections for row in section.rows)
        return list({row.label: row for row in rows if row.line.stage == "ranker"}.values())

    def as_json(self) -> dict[str, Any]:
        """The first table's fields stand at the top, and any others under "other_tables"."""
        first, *others = (section.as_json() for section in self.sections)
        return {
            **first,
            "other_tables": others,
            "failures": self.failures,
            "protocol": self.protocol,
            "seeds": self.seeds,
            "targets": self.targets,
            "users": self.users,
            "confidence": CONFIDENCE,
        }
