from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.ragged import owners_of
from seqrec_cli.data.storage import Array
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.part import FeatureGroup, Features
from seqrec_cli.scoring.registry import register

TRAITS = ("era", "audience", "lateness", "popularity", "popularity_of_late", "popularity_by_user")
# A mean over an item's events is shrunk towards zero, as if it had this many more.
PRIOR_EVENTS = 3
_ERA_ROUNDS = 15


@register
class Popularity(FeatureGroup):
    """How often an item occurs, how late in histories, and in how long ones.

    Its *era* estimates when it sold from the order of events alone, so it needs no times.
    """

    name = "popularity"
    counts_events = True

    @classmethod
    def count(cls, dataset: Dataset) -> Mapping[str, Any]:
        items, counts = dataset.items, dataset.training_counts
        users, lengths = owners_of(np.diff(dataset.offsets)), np.diff(dataset.offsets).clip(min=1)
        ages = dataset.offsets[1:][users] - 1 - np.arange(len(items))
        lateness = 0.5 - (ages + 0.5) / lengths[users]
        log_lengths = np.log(lengths)[users]

        def total(per_event: Array) -> Array:
            return np.bincount(items, per_event, dataset.item_count)

        # An item's era is that of the histories that hold it, plus how late it comes in them.
        eras = np.zeros(dataset.item_count)
        for _ in range(_ERA_ROUNDS):
            user_eras = np.bincount(users, eras[items], len(lengths)) / lengths
            eras = total(user_eras[users] + lateness) / (counts + 1)
        return {
            "era": eras,
            "audience": total(log_lengths - log_lengths.mean()) / (counts + PRIOR_EVENTS),
            "lateness": total(lateness) / (counts + PRIOR_EVENTS),
            "popularity": np.log1p(counts),
            "popularity_of_late": np.log1p(total(0.6**ages)),
            "popularity_by_user": np.log(total(1 / lengths[users]) + 0.1),
        }

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        self.eras = stored["era"][:, None]
        self.traits = torch.stack([stored[name] for name in TRAITS])

    def features(self, candidates: Candidates) -> Features:
        traits = self.traits.gather(1, candidates.items.view(1, -1).expand(len(TRAITS), -1))
        traits = traits.view(len(TRAITS), *candidates.items.shape)
        eras, audiences = traits[0], traits[1]
        own_eras = candidates.means(self.eras.index_select(0, candidates.recent_items))
        later = eras - own_eras[::2]  # the weightings "last" and "slow"
        return {
            TRAITS: traits,
            ("later.last", "later.slow"): later,
            ("distance.last", "distance.slow"): later.abs(),
            "audience_by_length": audiences * candidates.log_lengths,
        }
