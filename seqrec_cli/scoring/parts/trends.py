from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from seqrec_cli.data.dataset import MICROSECONDS_PER_DAY, Dataset, Repeats
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.part import FeatureGroup, Features
from seqrec_cli.scoring.registry import register
from seqrec_cli.scoring.stored import Rows
from seqrec_cli.scoring.time_scales import period

SPAN_DAYS = (3, 14, 90)
FRESH_DAYS = 21
COUNTS = ("events", *(f"events_in_{days}_days" for days in SPAN_DAYS))


@register
class Trends(FeatureGroup):
    """The item's events before the user's last, and at the end of training; the user's last gap."""

    name = "time"
    needs_times = True
    counts_events = True

    @classmethod
    def applies(cls, dataset: Dataset, repeats: Repeats) -> bool:
        return dataset.times is not None

    @classmethod
    def count(cls, dataset: Dataset) -> Mapping[str, Any]:
        times, items = dataset.times, dataset.items
        assert times is not None
        first, last = period(dataset)
        # A log shorter than a year gets days that are shorter in proportion.
        day = min(max((last - first) // 365, 1), MICROSECONDS_PER_DAY)
        freshness = np.exp((times - last).clip(max=0) / (FRESH_DAYS * day))
        return {
            "times": Rows(offsets_of(dataset.training_counts), times[np.lexsort((times, items))]),
            "day": day,
            "last": last,
            "fresh": np.log1p(np.bincount(items, freshness, dataset.item_count)),
        }

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(dataset, stored, device)
        self.spans = torch.tensor([0, *SPAN_DAYS], device=device) * stored["day"]

    def features(self, candidates: Candidates) -> Features:
        histories, latest = candidates.histories, candidates.last_times
        assert histories.log.times is not None
        cuts = latest.clamp(max=self.stored["last"] + 1)[:, None] - self.spans
        counts = self.stored["times"].count_below(candidates.items, cuts)
        torch.sub(counts[0], counts[1:], out=counts[1:])
        gaps = latest - histories.log.times[torch.maximum(histories.ends - 2, histories.starts)]
        return {
            COUNTS: counts.add_(1).log_(),
            "fresh": self.stored["fresh"].take(candidates.items),
            "last_gap": candidates.in_tenth_gaps(gaps).log1p_()[:, None],
        }
