"""The two lists that need no history: popular items, and items like another."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.kernels import ItemIndex
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.serving.audience import visitor


@dataclass(frozen=True)
class ItemSearches:
    """Each index is made on first use."""

    scorer: Scorer
    dataset: Dataset

    def popular(self, k: int, constraints: Constraints) -> tuple[Tensor, Tensor]:
        """The items with the most training events, scored as log(1 + events)."""
        return self._request(constraints).best_of(self._log_counts, k)

    def similar(self, item: int, k: int, constraints: Constraints) -> tuple[Tensor, Tensor]:
        others = replace(constraints, excluded=(*constraints.excluded, item))
        return self._request(others).best_of(self._directions, k, self._directions.items[item])

    def _request(self, constraints: Constraints) -> Requests:
        return Requests(visitor(np.zeros(0), self.scorer.index.items.device), [constraints])

    @cached_property
    def _log_counts(self) -> ItemIndex:
        log_counts = np.zeros((len(self.scorer.index), 1), np.float32)
        log_counts[: self.dataset.item_count, 0] = np.log1p(self.dataset.training_counts)
        return ItemIndex(torch.as_tensor(log_counts, device=self.scorer.index.items.device))

    @cached_property
    def _directions(self) -> ItemIndex:
        index, directions = self.scorer.index, self.scorer.directions
        return index if directions is index.items else ItemIndex(directions)
