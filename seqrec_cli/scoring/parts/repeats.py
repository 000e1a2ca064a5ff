"""What a user has had before: as candidates, and as features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.data.ragged import owners_of
from seqrec_cli.kernels import SparseMatrix, SparseRows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.scoring.candidates import Candidates, decay_table
from seqrec_cli.scoring.part import CandidateSource, FeatureGroup, Features
from seqrec_cli.scoring.parts.popularity import PRIOR_EVENTS
from seqrec_cli.scoring.registry import register

WINDOW = 500
# Each count of the user's events with the candidate, by its decay per step.
COUNTS = {"last": 0.0, "slow": 0.9, "slower": 0.99, "all": 1.0}


@register
class OwnItems(CandidateSource):
    """The items that the user has had most often and most lately."""

    name = "history"
    share = 0.5
    repeats_only = True

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        self.identity = SparseMatrix.identity(dataset.item_count)
        self.weights = decay_table((COUNTS["slower"],), WINDOW, device)

    def scores(self, histories: Histories) -> SparseRows:
        windows = histories.recent(WINDOW)
        weights = windows.by_age(self.weights)
        return self.identity.sum_rows(histories.items(windows), windows.offsets, weights)


@register
class RepeatCounts(FeatureGroup):
    """Whether, how often and how lately the user had the item; and each one's repeat rate."""

    name = "repeats"

    @classmethod
    def applies(cls, dataset: Dataset, repeats: Repeats) -> bool:
        return repeats == "allow"

    @classmethod
    def count(cls, dataset: Dataset) -> Mapping[str, Any]:
        pairs = np.sort(owners_of(np.diff(dataset.offsets)) << 32 | dataset.items)
        repeated = pairs[1:][pairs[1:] == pairs[:-1]] & 0xFFFFFFFF
        repeats = np.bincount(repeated, minlength=dataset.item_count)
        return {"rate": repeats / (dataset.training_counts + PRIOR_EVENTS)}

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        self.rates = stored["rate"]
        self.identity = SparseMatrix.identity(dataset.item_count)
        self.weights = decay_table(tuple(COUNTS.values()), WINDOW, device)

    def features(self, candidates: Candidates) -> Features:
        windows = candidates.histories.recent(WINDOW)
        past = candidates.histories.items(windows), windows.offsets
        weights = windows.by_age(self.weights)
        counts = self.identity.sum_rows_at(*past, weights, candidates.items)[0]
        different_items = self.identity.sum_rows(*past).offsets.diff().float()
        return {
            "seen": counts[-1].sign(),
            tuple(COUNTS): counts.add_(1).log_(),
            "user_rate": (1 - different_items / windows.lengths)[:, None],
            "item_rate": self.rates.take(candidates.items),
        }
