"""Rank each held-out event against the whole catalogue, on the path that `recommend` uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Targets
from seqrec_cli.data.storage import Array
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError
from seqrec_cli.evaluation.metrics import summarise
from seqrec_cli.kernels.devices import choose_device, short_of_memory
from seqrec_cli.kernels.sparse import owners_of
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.loading import Stage
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.scoring.scorer import MISS, Scorer
from seqrec_cli.serving.recommender import Recommender
from seqrec_cli.serving.request import Request

DEFAULT_KS = (10, 20)


@dataclass(frozen=True)
class HeldOut:
    """Targets on a device: a request per target, and the item that came next."""

    requests: Requests
    items: torch.Tensor

    @classmethod
    def of(cls, targets: Targets, dataset: Dataset, log: Log, constraints: Constraints) -> Self:
        items = torch.as_tensor(dataset.items[targets.events], device=log.items.device).long()
        return cls(Requests(Histories.before(targets, dataset, log), [constraints]), items)

    def ranks(self, scorer: Scorer, depth: int = MISS, cross_fitted: bool = False) -> Array:
        return scorer.ranks(self.requests, self.items, depth, cross_fitted).cpu().numpy()

    def are_repeats(self, item_count: int) -> Array:
        """Whether each target's item is already in its history."""
        found = torch.zeros_like(self.items, dtype=torch.bool)
        for block in self.requests.blocks(item_count):
            seen, offsets = self.requests.histories.take(block).seen()
            owners = owners_of(offsets)
            found[block].index_fill_(0, owners[seen == self.items[block][owners]], True)
        return found.cpu().numpy()


@dataclass(frozen=True)
class Evaluation:
    run: str
    protocol: dict[str, Any]
    ks: tuple[int, ...]
    targets: Targets
    ranks: Array  # per target; MISS where it is not among the best max(ks)
    are_repeats: Array

    @property
    def metrics(self) -> dict[str, float]:
        return summarise(self.ranks, self.ks)

    def describe_protocol(self) -> str:
        protocol = self.protocol
        holdout = {
            "last": "leave-one-out",
            "basket": "held-out baskets",
            "time": "split by time",
            "given": "given split",
        }
        parts = [holdout[protocol["holdout"]], "whole catalogue"]
        parts.append("repeats allowed" if protocol["repeats"] == "allow" else "seen items excluded")
        parts += [f"predicting {protocol['predict']}"] if "predict" in protocol else []
        parts += [f"events new since {protocol['new_since']}"] if "new_since" in protocol else []
        parts += ["with transitions"] if protocol["transitions"] else []
        parts.append("with the re-ranker" if protocol["ranker"] else "no re-ranker")
        parts += ["cross-fitted"] if "cross_fitted" in protocol else []
        split = "Test" if protocol["split"] == "test" else "Validation"
        return f"{split} targets of {protocol['dataset']}: {', '.join(parts)}."

    def as_json(self) -> dict[str, Any]:
        result = {
            "run": self.run,
            "metrics": self.metrics,
            "protocol": self.protocol,
            "targets": len(self.ranks),
            "repeated_targets": int(np.count_nonzero(self.are_repeats)),
        }
        if self.protocol["repeats"] == "allow":
            result["new"] = summarise(self.ranks[~self.are_repeats], self.ks)
            result["repeated"] = summarise(self.ranks[self.are_repeats], self.ks)
        return result


@short_of_memory()
def evaluate(
    run: Run | str | None = None,
    *,
    split: Literal["test", "valid"] = "test",
    ks: Sequence[int] = DEFAULT_KS,
    repeats: str | None = None,
    stage: Stage = "ranker",
    gpu: int | None = None,
    workspace: Workspace | None = None,
) -> Evaluation:
    """Evaluate a run, by default the one that `train` finished last."""
    choose_device(gpu)
    if split not in ("test", "valid"):
        raise InputError(f"The split is test or valid, not {split!r}.")
    if not ks or min(ks) < 1:
        raise InputError("Each k must be at least 1.")
    if not isinstance(run, Run):
        run = Run.open(run, workspace)
    if run.record.no_holdout:
        raise InputError(f"The run {run.name} cannot be evaluated: {run.record.no_holdout}")
    dataset = run.dataset
    targets: Targets = getattr(dataset.split, split)
    if not len(targets):
        details = dataset.split.details
        needs = {
            "last": "3 events",
            "basket": "3 baskets",
            "given": "a held-out event that follows another",
            "time": "events before and after the cut",
        }
        kinds = f" of the kind {details['predict']}" if "predict" in details else ""
        since = f", new since {details['new_since']}" if "new_since" in details else ""
        raise InputError(
            f"The run {run.name} has no {split} targets: no user of {dataset.name} has "
            f"{needs[dataset.split.kind]}{kinds}{since}. Prepare a longer log, and train on it."
        )
    recommender = Recommender.load(run, gpu, stage=stage)
    scorer, constraints = (
        recommender.scorer,
        recommender.filters.constraints(Request(repeats=repeats)),
    )
    held_out = HeldOut.of(targets, dataset, recommender.audience.stored.histories.log, constraints)
    protocol = {
        "split": split,
        "repeats": "allow" if constraints.allows_repeats else "exclude",
        "dataset": dataset.name,
        "holdout": dataset.split.kind,
        "ranking": "whole catalogue",
        "transitions": bool(scorer.transition_weight),
        "ranker": bool(scorer.rankers),
        **({"cross_fitted": True} if scorer.rankers and split == "valid" else {}),
        **dataset.split.details,
    }
    ranks = held_out.ranks(scorer, max(ks), cross_fitted=split == "valid")
    return Evaluation(
        run.name,
        protocol,
        tuple(sorted({*ks})),
        targets,
        ranks,
        held_out.are_repeats(dataset.item_count),
    )
